// Package rm is the ResourceManager: the one loop that gives the pure core its clock, store and
// network, and the services around that loop. Changes go through the loop. Reads go to the read
// model, package view. Who may do either is decided in access.go, and nowhere else.
package rm

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/retry"
	"heddle/internal/store"
	"heddle/internal/view"
)

// closePatience is how long a stopping server tries to save the containers that ended last.
const closePatience = 2 * time.Second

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

// Server is one leadership of a cluster, put together from a service for each job. Their
// methods take the caller from the context and check it, so the web UI and the Hadoop
// gateway call them directly. What they return is shared, and must not be changed.
type Server struct {
	*leadership
	*access
	*appService
	*readService
	*adminService
	*tokenService
	*logService
	*masterService
	*nodeService
	*peers
	*ledgers
	unimplemented
}

// unimplemented lies a level deeper than the services, so that their methods win.
type unimplemented struct {
	heddlerpc.UnimplementedClientServiceServer
	heddlerpc.UnimplementedMasterServiceServer
	heddlerpc.UnimplementedNodeServiceServer
}

// leadership is what every service needs.
type leadership struct {
	Hooks Hooks

	opts      Options
	log       *zap.Logger
	authority *auth.Authority
	clusterID int64
	epoch     int32
	startedAt time.Time
	// ctx ends when the server stops.
	ctx        context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup

	loop  *loop
	model *view.Model
}

var errStopping = status.Error(codes.Unavailable, "the ResourceManager is stopping")

// Open recovers the stored state, or founds a cluster, and starts the loop.
// The caller closes the Server, and then the store.
func Open(ctx context.Context, opts Options) (*Server, error) {
	l := &leadership{opts: opts, log: opts.Log}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.loop = newLoop(l.ctx, opts)
	s := &Server{leadership: l, access: &access{leadership: l}, peers: &peers{leadership: l}}
	s.masterService = &masterService{leadership: l, masters: map[ids.Attempt]*masterSession{}}
	s.nodeService = &nodeService{leadership: l, peers: s.peers, sessions: map[string]*nodeSession{}}
	s.readService = &readService{leadership: l, access: s.access}
	s.appService = &appService{leadership: l, access: s.access}
	s.adminService = &adminService{leadership: l, nodes: s.nodeService}
	s.tokenService = &tokenService{leadership: l, tokens: &s.access.tokens}
	s.logService = &logService{leadership: l, access: s.access, nodes: s.nodeService}
	s.ledgers = &ledgers{leadership: l}
	err := s.openLogStore(ctx)
	if err == nil {
		err = s.begin(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) begin(ctx context.Context) error {
	s.nodeLogStore = s.logs.NodeLocation()
	st, err := s.recover(ctx)
	if err != nil {
		return err
	}
	files, root := s.logs.Files()
	past := history.New(history.Options{
		Segments: history.DirIn(files, root, s.clusterID), IndexFile: indexFile(s.opts.DataDir), ClusterID: s.clusterID, Epoch: s.epoch,
		Commit: s.loop.commitAside, Retention: time.Duration(s.opts.HistoryRetention), Log: s.log,
	}, st.journal)
	model := view.New(view.Options{History: past, Stored: st.model, Audit: auditTo(s.log), Ended: s.saveReportSoon})
	s.loop.model, s.loop.route = model, s.route
	if err := s.loop.storeFirstBatch(ctx); err != nil {
		return err
	}
	s.model = model
	s.background.Go(s.loop.decide)
	s.background.Go(s.loop.write)
	s.background.Go(func() { s.model.Run(s.ctx) })
	s.every(min(time.Hour, time.Duration(s.opts.HistoryRetention)/10), func() {
		s.loop.post(func() { s.loop.core.ForgetEndedBefore(time.UnixMilli(past.CutoffMs())) })
	})
	s.every(auditInterval, s.auditLedgers)
	s.maintainLogStore()
	s.followPeers(s.reconnectAll)
	return nil
}

// route binds each of the core's messages now to the stream that it was decided
// for, not to one that opens while it is being stored.
func (s *Server) route(out *cluster.Output, update *view.Update) {
	s.nodeService.route(out.Nodes, update)
	s.masterService.route(out.Masters)
}

// Close stops the server. Containers and masters carry on, and find the next one.
func (s *Server) Close() {
	s.stop(errStopping)
	s.background.Wait()
	if s.model != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closePatience)
		defer cancel()
		_ = s.model.Close(ctx) // Otherwise their nodes report them again.
		s.background.Wait()
	}
	s.closeLogStore()
}

// Authority returns the cluster's certificate authority.
func (l *leadership) Authority() *auth.Authority { return l.authority }

// Ready returns why the server cannot take work, or nil.
func (l *leadership) Ready() error { return l.loop.failure() }

// every calls work at each interval, in the background, until the server stops.
func (l *leadership) every(interval time.Duration, work func()) {
	l.background.Go(func() {
		for retry.Sleep(l.ctx, interval) == nil {
			work()
		}
	})
}

// AuditLog names the logger of the audit trail.
const AuditLog = "audit"

// auditTo writes the audit trail: one line for each act, under the name AuditLog.
func auditTo(log *zap.Logger) func(cluster.Act) {
	log = log.Named(AuditLog)
	return func(act cluster.Act) {
		fields := []zap.Field{zap.String("by", act.By)}
		for i := 0; i < len(act.Details); i += 2 {
			if value := act.Details[i+1]; value != "" {
				fields = append(fields, zap.String(act.Details[i], value))
			}
		}
		log.Info(act.What, fields...)
	}
}
