package rm

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/wire"
)

// nodeService talks with NodeManagers.
type nodeService struct {
	*leadership
	peers *peers
	// nodeLogStore is where nodes put logs themselves, if they do.
	nodeLogStore string
	joinSecret   atomic.Pointer[string]
	// Only events may touch sessions.
	sessions map[string]*nodeSession
}

// JoinToken returns what a new node needs to join.
func (s *nodeService) JoinToken() auth.JoinToken {
	return auth.JoinToken{CA: s.authority.Fingerprint(), Secret: *s.joinSecret.Load()}
}

// Node IDs go into paths and links.
var nodeIDText = regexp.MustCompile(`^[A-Za-z0-9\[][A-Za-z0-9_.:\]-]*$`)

// Join issues or renews a node's certificate.
func (s *nodeService) Join(ctx context.Context, req *heddlev1.JoinRequest) (*heddlev1.JoinResponse, error) {
	renewing := wire.PeerOf(ctx) == auth.Node(req.NodeId)
	if !renewing && subtle.ConstantTimeCompare([]byte(req.Secret), []byte(s.JoinToken().Secret)) != 1 {
		return nil, status.Error(codes.Unauthenticated, "the join token is wrong, or was replaced when a node was removed: "+
			"copy the file join-token from the ResourceManager's data directory")
	}
	if _, _, err := net.SplitHostPort(req.NodeId); err != nil || len(req.NodeId) > 200 || !nodeIDText.MatchString(req.NodeId) {
		return nil, status.Errorf(codes.InvalidArgument, "%.200q is not a node ID of the form host:port", req.NodeId)
	}
	if err := checkNotRemoved(ctx, s.loop, req.NodeId); err != nil {
		return nil, err
	}
	chain, err := s.authority.IssueNode(req.NodeId, req.PublicKey)
	return &heddlev1.JoinResponse{Chain: chain}, asStatus(err)
}

func errRemoved(id string) error {
	return status.Errorf(codes.PermissionDenied, "node %s was removed from the cluster; 'heddle node resume' lets it join again", id)
}

type nodeStream = grpc.BidiStreamingServer[heddlev1.NodeUpdate, heddlev1.NodeCommand]

// A nodeSession is one stream of a NodeManager.
type nodeSession struct {
	id  string
	key []byte
	// Only events may use signer.
	signer *auth.ContainerSigner
	out    outbox[heddlev1.NodeCommand]
	ctx    context.Context
	end    context.CancelCauseFunc
	// missed counts heartbeat intervals since the last message. Unlike a time, it
	// does not grow while this process is paused.
	missed atomic.Int64
	// dial returns the connection to the node's own service, for reading logs.
	dial func() (*grpc.ClientConn, error)
}

// Connect is a NodeManager's stream. Heartbeats are answered here, and their usage goes past the loop to the read model.
func (s *nodeService) Connect(stream nodeStream) error {
	id, err := callingNode(stream.Context(), s.loop)
	if err != nil {
		return err
	}
	hello, err := stream.Recv()
	if err != nil {
		return err
	}
	if hello.Hello.GetId() != id {
		return status.Errorf(codes.PermissionDenied, "the certificate is for node %s, not %.200q", id, hello.Hello.GetId())
	}
	session := s.newNodeSession(stream, id)
	var silentFor time.Duration
	defer func() { s.closeSession(session, silentFor) }()
	connected, err := peek(session.ctx, s.loop, func() (int, error) { return s.openSession(session, hello) })
	if err != nil {
		return err
	}
	// A node that has been welcomed shows in the listings. If the store is failing, it is welcome even so.
	_ = s.loop.do(session.ctx, func() error { return nil })
	s.model.TakeUsage(id, hello.Usage)
	s.log.Info("node connected", zap.String("node", id), zap.Int("containers", len(hello.Started)))
	// A large cluster beats more slowly: at most about a thousand times a second in all.
	heartbeat := min(s.opts.NodeExpiry/6, max(time.Second, time.Duration(connected)*time.Millisecond))
	if err := stream.Send(&heddlev1.NodeCommand{Welcome: s.welcome(session, heartbeat)}); err != nil {
		return err
	}
	go session.out.drain()
	go func() { session.end(s.receiveFrom(session, stream)) }()
	silentFor, err = s.watchNode(session, heartbeat)
	if err != errStopping { //nolint:errorlint // It is never wrapped.
		s.log.Info("node disconnected", zap.String("node", id), zap.String("cause", cmp.Or(status.Convert(err).Message(), "it said goodbye")))
	}
	return err
}

func (s *nodeService) newNodeSession(stream nodeStream, id string) *nodeSession {
	session := &nodeSession{id: id, key: s.authority.NodeKey(id)}
	session.signer = auth.NewContainerSigner(session.key)
	session.ctx, session.end = context.WithCancelCause(stream.Context())
	session.out = outbox[heddlev1.NodeCommand]{
		send: stream.Send, fail: session.end, merge: mergeCommands,
		sending: true, // The welcome goes first.
	}
	session.dial = sync.OnceValues(func() (*grpc.ClientConn, error) {
		conn, err := wire.Dial([]string{id}, auth.ClientTLS(s.authority.Fingerprint(), auth.Node(id), s.authority.Certificate),
			grpc.WithIdleTimeout(5*time.Minute))
		if err == nil {
			context.AfterFunc(session.ctx, func() { conn.Close() })
		}
		return conn, err
	})
	return session
}

// openSession runs in the loop, and returns how many nodes are connected.
func (s *nodeService) openSession(session *nodeSession, hello *heddlev1.NodeUpdate) (int, error) {
	err := s.loop.core.NodeHello(hello)
	if old := s.sessions[session.id]; old != nil && (err == nil || errors.Is(err, cluster.ErrTryAgain)) {
		old.end(errReplaced)
	}
	if err != nil {
		return 0, err
	}
	s.sessions[session.id] = session
	return len(s.sessions), nil
}

func (s *nodeService) closeSession(session *nodeSession, silentFor time.Duration) {
	session.end(nil)
	s.loop.post(func() {
		if s.sessions[session.id] == session {
			delete(s.sessions, session.id)
			s.loop.core.NodeDisconnected(session.id, silentFor)
		}
	})
}

func (s *nodeService) welcome(session *nodeSession, heartbeat time.Duration) *heddlev1.Welcome {
	welcome := &heddlev1.Welcome{
		NodeKey: session.key, Epoch: int64(s.epoch), ClusterId: s.clusterID, HeartbeatMs: heartbeat.Milliseconds(),
		RmAddresses: s.peers.Addresses(), LogStore: s.nodeLogStore,
	}
	if s.Hooks.Hadoop != nil {
		welcome.HadoopConf = s.Hooks.Hadoop.NodeConf()
	}
	return welcome
}

// watchNode waits for a session to end. It ends one that has been silent for
// half the expiry, so that nothing more is placed on a node that may be dead.
func (s *nodeService) watchNode(session *nodeSession, heartbeat time.Duration) (silentFor time.Duration, err error) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return 0, errStopping
		case <-session.ctx.Done():
			if errors.Is(context.Cause(session.ctx), io.EOF) {
				return 0, nil
			}
			return 0, ended(session.ctx)
		case <-ticker.C:
			if silentFor = time.Duration(session.missed.Add(1)-1) * heartbeat; silentFor >= s.opts.NodeExpiry/2 {
				return silentFor, status.Errorf(codes.Unavailable, "no heartbeat for %s", silentFor)
			}
		}
	}
}

func (s *nodeService) receiveFrom(session *nodeSession, stream nodeStream) error {
	for {
		update, err := stream.Recv()
		if err != nil {
			return err
		}
		session.missed.Store(0)
		events := len(update.Started) + len(update.Exits) + len(update.Logs)
		if events == 0 || len(update.Usage) > 0 {
			session.out.put(&heddlev1.NodeCommand{}, true)
		}
		if len(update.Usage) > 0 {
			s.model.TakeUsage(session.id, update.Usage)
		}
		if events > 0 || update.HealthReport != nil || update.Goodbye {
			s.loop.post(func() {
				if s.sessions[session.id] == session {
					s.loop.core.NodeUpdate(session.id, update)
				}
			})
		}
		if update.Goodbye {
			return io.EOF
		}
	}
}
