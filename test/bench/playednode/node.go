// Package playednode plays NodeManagers against a real ResourceManager, for benchmarks.
// Each has a TLS connection of its own, sends heartbeats with usage as a real one does, and starts no process.
package playednode

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/wire"
	"heddle/test/testcluster"
)

// Node is one played NodeManager.
type Node struct {
	Info *heddlev1.NodeInfo

	rm heddlerpc.NodeServiceClient
	// first is the command that welcomed it.
	first *heddlev1.NodeCommand

	mu      sync.Mutex
	stream  heddlerpc.NodeService_ConnectClient
	running map[string]*heddlev1.ContainerClaims
}

// Join gets certificates for some nodes. Their addresses are on loopback, where nothing listens.
func Join(t testing.TB, c *testcluster.Cluster, count int, capacity *heddlev1.Resource) (nodes []*Node) {
	text, err := os.ReadFile(c.JoinTokenPath())
	require.NoError(t, err)
	token, err := auth.ParseJoinToken(string(text))
	require.NoError(t, err)
	dial := func(own auth.CertificateSource) heddlerpc.NodeServiceClient {
		conn, err := wire.Dial([]string{c.RM.Address}, auth.ClientTLS(token.CA, auth.ResourceManager, own))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return heddlerpc.NewNodeServiceClient(conn)
	}
	key, err := auth.NewKey()
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	newcomer := dial(nil)
	for i := range count {
		id := fmt.Sprintf("127.1.%d.%d:1", i/250, i%250+1)
		joined, err := newcomer.Join(t.Context(), &heddlev1.JoinRequest{Secret: token.Secret, NodeId: id, PublicKey: public})
		require.NoError(t, err)
		nodes = append(nodes, &Node{
			Info: &heddlev1.NodeInfo{Id: id, Capacity: capacity}, running: map[string]*heddlev1.ContainerClaims{},
			rm: dial(func() (*tls.Certificate, error) {
				return &tls.Certificate{Certificate: joined.Chain, PrivateKey: key}, nil
			}),
		})
	}
	return nodes
}

// Connect opens a stream that lasts as long as ctx, reports what runs, and waits for the welcome.
func (n *Node) Connect(ctx context.Context) error {
	stream, err := n.rm.Connect(ctx, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	n.send(func() *heddlev1.NodeUpdate {
		n.stream = stream
		return &heddlev1.NodeUpdate{Hello: n.Info, Started: slices.Collect(maps.Values(n.running))}
	})
	n.first, err = stream.Recv()
	return err
}

// Serve sends heartbeats, starts the masters that it is told to, and answers each stop with an exit, until the stream fails.
func (n *Node) Serve() error {
	go n.beatUntil(n.stream.Context().Done(), time.Duration(n.first.Welcome.HeartbeatMs)*time.Millisecond)
	for command := n.first; ; {
		err := n.obey(command)
		if err == nil {
			command, err = n.stream.Recv()
		}
		if err != nil {
			return fmt.Errorf("node %s: %w", n.Info.Id, err)
		}
	}
}

func (n *Node) obey(command *heddlev1.NodeCommand) error {
	var started []*heddlev1.ContainerClaims
	for _, launch := range command.Launches {
		claims, err := auth.VerifyContainer(n.first.Welcome.NodeKey, launch.Token)
		if err != nil {
			return err
		}
		started = append(started, claims)
	}
	if len(started) > 0 {
		n.Start(started...)
	}
	if len(command.Stops) > 0 {
		n.send(func() *heddlev1.NodeUpdate {
			for _, stop := range command.Stops {
				delete(n.running, stop.ContainerId)
			}
			return &heddlev1.NodeUpdate{Exits: command.Stops}
		})
	}
	return nil
}

// Start reports containers as running, as when a master has launched them.
func (n *Node) Start(started ...*heddlev1.ContainerClaims) {
	n.send(func() *heddlev1.NodeUpdate {
		for _, claims := range started {
			n.running[claims.ContainerId] = claims
		}
		return &heddlev1.NodeUpdate{Started: started}
	})
}

// Ping sends one heartbeat and waits for the next command. It takes the place of Serve.
func (n *Node) Ping() error {
	n.send(n.heartbeat)
	_, err := n.stream.Recv()
	return err
}

func (n *Node) beatUntil(done <-chan struct{}, interval time.Duration) {
	// Real nodes do not beat in step.
	for next := time.After(rand.N(interval)); ; next = time.After(interval) {
		select {
		case <-done:
			return
		case <-next:
			n.send(n.heartbeat)
		}
	}
}

func (n *Node) heartbeat() *heddlev1.NodeUpdate {
	used := &heddlev1.Usage{MemoryBytes: rand.Int64N(1 << 30), PeakMemoryBytes: 1 << 30, CpuMs: time.Now().UnixMilli() % 1e8, Millicores: rand.Int64N(1000)}
	usage := make(map[string]*heddlev1.Usage, len(n.running))
	for id := range n.running {
		usage[id] = used
	}
	return &heddlev1.NodeUpdate{Usage: usage}
}

// send makes and sends an update under the lock. A failure shows in the next receive.
func (n *Node) send(update func() *heddlev1.NodeUpdate) {
	n.mu.Lock()
	defer n.mu.Unlock()
	message := update()
	_ = n.stream.Send(message)
}
