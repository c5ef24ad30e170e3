package appmaster

import (
	"context"
	"sync"

	"google.golang.org/grpc"

	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/wire"
)

// These bound a master's memory, whatever the number of nodes and grants. A node
// that is away holds only its own few turns, and so does not hold up the others.
const (
	maxLaunches        = 256
	maxLaunchesPerNode = 16
	maxIdleNodes       = 64
)

// nodes holds the connections to NodeManagers.
type nodes struct {
	ca    string
	turns chan struct{}

	mu   sync.Mutex
	byID map[string]*node
	idle int
}

type node struct {
	// conn is nil until the first turn.
	conn  *grpc.ClientConn
	turns chan struct{}
	users int
}

func newNodes(ca string) *nodes {
	return &nodes{ca: ca, turns: make(chan struct{}, maxLaunches), byID: map[string]*node{}}
}

// use waits for a turn to call a node.
func (ns *nodes) use(ctx context.Context, id string) (service heddlerpc.ContainerServiceClient, done func(), err error) {
	n := ns.hold(id)
	var held []chan struct{}
	done = func() {
		for _, turns := range held {
			<-turns
		}
		ns.release(id, n)
	}
	for _, turns := range []chan struct{}{n.turns, ns.turns} {
		select {
		case turns <- struct{}{}:
			held = append(held, turns)
		case <-ctx.Done():
			done()
			return nil, nil, ctx.Err()
		}
	}
	ns.mu.Lock()
	if n.conn == nil {
		n.conn, err = wire.Dial([]string{id}, auth.ClientTLS(ns.ca, auth.Node(id), nil))
	}
	service = heddlerpc.NewContainerServiceClient(n.conn)
	ns.mu.Unlock()
	if err != nil {
		done()
	}
	return service, done, err
}

func (ns *nodes) hold(id string) *node {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	n := ns.byID[id]
	if n == nil {
		n = &node{turns: make(chan struct{}, maxLaunchesPerNode)}
		ns.byID[id] = n
	} else if n.users == 0 {
		ns.idle--
	}
	n.users++
	return n
}

func (ns *nodes) release(id string, n *node) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	switch n.users--; {
	case n.users > 0:
	case ns.idle < maxIdleNodes:
		ns.idle++
	default:
		n.close()
		delete(ns.byID, id)
	}
}

func (n *node) close() {
	if n.conn != nil {
		n.conn.Close()
	}
}

// close comes after every use is done.
func (ns *nodes) close() {
	for _, n := range ns.byID {
		n.close()
	}
}
