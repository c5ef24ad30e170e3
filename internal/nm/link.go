package nm

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/nm/logs"
	"heddle/internal/retry"
	"heddle/internal/wire"
)

const (
	// flushTimeout bounds an upload of logs ahead of their time. What is left goes later.
	flushTimeout = 10 * time.Second
	// complainEvery spaces the messages about a ResourceManager that stays out of reach.
	complainEvery = 30 * time.Second
	// callTimeout bounds joining and registering.
	callTimeout = 20 * time.Second
)

var linkRetry = retry.Policy{First: 25 * time.Millisecond, Max: 500 * time.Millisecond}

// errGoodbye ends the link after the node's last update.
var errGoodbye = errors.New("the node said goodbye")

// refusal is an answer that trying again would not change.
type refusal struct{ error }

func isRefusal(err error) bool {
	switch status.Code(err) {
	case codes.Unauthenticated, codes.PermissionDenied, codes.InvalidArgument:
		return true
	}
	return false
}

// plain drops gRPC's prefix from an error.
func plain(err error) string { return status.Convert(err).Message() }

// link is the node's side of its conversation with the ResourceManager.
type link struct {
	config    *Config
	log       logger
	info      *heddlev1.NodeInfo
	state     *stateDir
	identity  *identity
	rm        *rmConn
	outbox    *outbox
	disks     *disks
	logs      *logs.Collector
	roster    *roster
	tenants   *tenants
	admission *admission
}

// run keeps a stream to the ResourceManager until ctx ends, the node says goodbye, or it is refused.
func (l *link) run(ctx context.Context) error {
	pauses, complained := retry.Backoff{Policy: linkRetry}, time.Time{}
	for {
		began := time.Now()
		err := l.connect(ctx)
		if refused, is := errors.AsType[refusal](err); is {
			return refused.error
		}
		if ctx.Err() != nil || errors.Is(err, errGoodbye) {
			return nil
		}
		if time.Since(began) > linkRetry.Max && l.rm.downSince().After(began) {
			pauses.Reset()
			complained = time.Time{}
		}
		if time.Since(complained) > complainEvery {
			complained = time.Now()
			l.log.Warn("cannot reach the ResourceManager; retrying", zap.Strings("rm", l.rm.addresses()), zap.String("cause", plain(err)))
		}
		if pauses.Wait(ctx) != nil {
			return nil
		}
	}
}

// sayGoodbye uploads what logs it can, and ends the stream. unlinked is closed when run has returned.
func (l *link) sayGoodbye(unlinked <-chan struct{}) {
	client, changed := l.rm.get()
	if client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	go func() {
		select {
		case <-changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	l.logs.Flush(ctx)
	l.outbox.change(func(next *heddlev1.NodeUpdate) { next.Goodbye = true })
	select {
	case <-unlinked:
	case <-time.After(silenceLimit):
	}
}

// connect joins if need be, and then holds one stream for as long as it lasts.
func (l *link) connect(ctx context.Context) error {
	if l.identity.valid() {
		err := l.dial(l.identity.current, func(conn *grpc.ClientConn) error { return l.converse(ctx, conn) })
		if !isRefusal(err) {
			return err
		}
		// A node that is removed while it runs stays out. Started again with a join token, it joins afresh.
		if _, noToken := readJoinToken(l.config.JoinTokenFile); noToken != nil || l.rm.welcomed() {
			return l.refused(err)
		}
	}
	if err := l.join(ctx); err != nil {
		return err
	}
	err := l.dial(l.identity.current, func(conn *grpc.ClientConn) error { return l.converse(ctx, conn) })
	if isRefusal(err) {
		return l.refused(err)
	}
	return err
}

func (l *link) refused(err error) error {
	return refusal{fmt.Errorf("the ResourceManager refused the node %s: %s", l.info.Id, plain(err))}
}

func (l *link) join(ctx context.Context) error {
	token, err := readJoinToken(l.config.JoinTokenFile)
	if err != nil {
		return refusal{err}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = l.dial(nil, func(conn *grpc.ClientConn) error {
		return l.identity.certify(ctx, heddlerpc.NewNodeServiceClient(conn), token.Secret)
	})
	if isRefusal(err) {
		return refusal{fmt.Errorf("the ResourceManager refused the join token in %s: %s", l.config.JoinTokenFile, plain(err))}
	}
	return err
}

// dial lends use a connection to the leading ResourceManager.
func (l *link) dial(own auth.CertificateSource, use func(*grpc.ClientConn) error) error {
	// gRPC reduces a failed handshake to text, so its cause is caught here.
	var stranger, friend atomic.Bool
	config := auth.ClientTLS(l.identity.ca, auth.ResourceManager, own)
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		err := verify(state)
		stranger.CompareAndSwap(false, errors.Is(err, auth.ErrOtherCluster))
		friend.CompareAndSwap(false, err == nil)
		return err
	}
	conn, err := wire.Dial(l.rm.addresses(), config)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = use(conn)
	if stranger.Load() && !friend.Load() && !l.rm.welcomed() {
		return refusal{fmt.Errorf("the ResourceManager at %s belongs to another cluster than this node's join token: "+
			"copy join-token from its data directory, and name it with --join-token-file", strings.Join(l.config.RM, ","))}
	}
	return err
}
