// Package rm is the ResourceManager: the one loop that gives the pure core its
// clock, store and network, and the gRPC services around that loop.
package rm

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/ids"
	"heddle/internal/logs"
	"heddle/internal/store"
)

// Options are the parts that a Server is made from.
type Options struct {
	Settings
	Store   store.Store
	DataDir string
	// Queues is the file given at start-up, if one was.
	Queues   *heddlev1.QueueFile
	WebURL   string
	Log      *zap.Logger
	Registry prometheus.Registerer
}

// Hooks are the parts that this package cannot import. Each may be nil.
// They are set between Open and serving.
type Hooks struct {
	Hadoop Hadoop
	// CheckLaunch refuses at submission a master's spec that every node would refuse.
	CheckLaunch func(*heddlev1.LaunchSpec) error
	SignInLink  func(auth.Identity) string
	// JoinTokenChanged is called when removing a node has replaced the join token.
	JoinTokenChanged func(auth.JoinToken) error
}

// Hadoop is what the ResourceManager needs from the Hadoop gateway.
type Hadoop interface {
	ClientFiles(auth.Identity) (*heddlev1.HadoopClientFiles, error)
	// NodeConf returns the configuration files that containers get.
	NodeConf() map[string][]byte
	// PrepareMaster adds what Hadoop's libraries expect to a copy of a master's launch spec.
	PrepareMaster(attempt ids.Attempt, spec *heddlev1.LaunchSpec)
}

// Server is one leadership of a cluster. Its service methods take the caller
// from the context and do all authorization, so the web UI and the Hadoop
// gateway call them directly. What they return is shared, and must not be changed.
type Server struct {
	heddlerpc.UnimplementedClientServiceServer
	heddlerpc.UnimplementedMasterServiceServer
	heddlerpc.UnimplementedNodeServiceServer

	Hooks Hooks

	opts      Options
	log       *zap.Logger
	metrics   *metrics
	authority *auth.Authority
	clusterID int64
	epoch     int32
	startedAt time.Time
	// startupDigest is that of the queue file last given at a start.
	startupDigest []byte
	// ctx ends when the server stops.
	ctx        context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup

	loop
	apps           snapshot[cluster.Apps]
	nodes          snapshot[cluster.Nodes]
	summary        snapshot[cluster.Summary]
	containerReads pacer

	joinSecret atomic.Pointer[string]
	peers      atomic.Pointer[[]store.Peer]
	tokens     tokens
	watchers   watchers
	// listers holds the *lister of each user that has listed, by name.
	listers sync.Map

	logs *logs.Store
}

var errStopping = status.Error(codes.Unavailable, "the ResourceManager is stopping")

// Open recovers the stored state, or founds a cluster, and starts the loop.
// The caller closes the Server, and then the store.
func Open(ctx context.Context, opts Options) (*Server, error) {
	s := &Server{opts: opts, log: opts.Log, metrics: newMetrics(opts.Registry)}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	err := s.openLogStore(ctx)
	if err == nil {
		err = s.recover(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.initSnapshots()
	s.startLoop()
	s.maintainLogStore()
	if opts.Store.Kind() == "etcd" {
		s.refreshPeers()
		s.background.Go(func() { s.every(time.Second, s.refreshPeers) })
	}
	return s, nil
}

// Close stops the server. Containers and masters carry on, and find the next one.
func (s *Server) Close() {
	s.stop(errStopping)
	s.background.Wait()
	if s.logs != nil {
		s.saveReports()
		s.logs.Close()
	}
}

// Authority returns the cluster's certificate authority.
func (s *Server) Authority() *auth.Authority { return s.authority }

// Addresses lists every ResourceManager of a cluster that has several.
func (s *Server) Addresses() (addresses []string) {
	for _, peer := range s.Peers() {
		addresses = append(addresses, peer.Address)
	}
	return addresses
}

// Peers is Addresses, with each ResourceManager's other ports.
func (s *Server) Peers() []store.Peer {
	if peers := s.peers.Load(); peers != nil {
		return *peers
	}
	return nil
}

func (s *Server) refreshPeers() {
	peers, err := s.opts.Store.Peers(s.ctx)
	if err != nil {
		s.log.Debug("cannot list the ResourceManagers", zap.Error(err))
		return
	}
	if old := s.peers.Swap(&peers); old != nil && !slices.Equal(*old, peers) {
		// Nodes learn the list from their welcome, so they reconnect for a new one.
		s.post(func() {
			for _, session := range s.sessions {
				session.end(status.Error(codes.Unavailable, "the set of ResourceManagers has changed"))
			}
		})
	}
}

// every calls work at each interval until the server stops.
func (s *Server) every(interval time.Duration, work func()) {
	for s.pause(s.ctx, interval) == nil {
		work()
	}
}

// pause waits for d, unless ctx ends or the server stops first.
func (s *Server) pause(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-s.ctx.Done():
		return errStopping
	case <-ctx.Done():
		return ended(ctx)
	}
}
