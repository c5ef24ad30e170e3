package rm

import (
	"context"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/wire"
)

// This file says who a caller is. access.go says what it may do.

// Authenticate returns the holder of a bearer token.
func (s *access) Authenticate(bearer string) (auth.Identity, error) {
	kind, subject, err := s.authority.VerifyBearer(bearer)
	if err != nil {
		return auth.Identity{}, status.Error(codes.Unauthenticated, err.Error())
	}
	return s.Identify(kind, subject)
}

// Identify returns the caller for a token's subject, if it still stands. Each
// use of a user's token counts against that user's request rate.
func (s *access) Identify(kind auth.Kind, subject string) (auth.Identity, error) {
	if kind == auth.MasterToken {
		attempt, err := ids.ParseAttempt(subject)
		if err != nil {
			return auth.Identity{}, status.Error(codes.Unauthenticated, err.Error())
		}
		name, err := peek(s.ctx, s.loop, func() (string, error) { return s.loop.core.MasterUser(attempt) })
		if err != nil {
			return auth.Identity{}, confirmOver(s.ctx, s.loop, err)
		}
		// A user's masters share one rate. They are slowed, since a refusal would fail their jobs.
		if s.limiter("masters of "+name).Wait(s.ctx) != nil {
			return auth.Identity{}, errStopping
		}
		return auth.Identity{User: name, Attempt: attempt}, nil
	}
	if app, err := ids.ParseApp(subject); err == nil && kind == auth.UserToken {
		return s.identifyApp(app)
	}
	t := s.tokens.get(subject)
	if kind != auth.UserToken || t == nil || t.valid.Err() != nil {
		return auth.Identity{}, errRevoked
	}
	if !s.limiter(t.User).Allow() {
		return auth.Identity{}, status.Errorf(codes.ResourceExhausted, "%s is making over %d calls a second, which is request_rate", t.User, s.opts.RequestRate)
	}
	return auth.Identity{User: t.User, Groups: t.Groups, Admin: t.Admin, ReadOnly: t.ReadOnly, TokenID: t.Id}, nil
}

func (s *access) limiter(name string) *rate.Limiter {
	limiter, ok := s.limiters.Load(name)
	if !ok {
		limiter, _ = s.limiters.LoadOrStore(name, rate.NewLimiter(rate.Limit(s.opts.RequestRate), s.opts.RequestRate))
	}
	return limiter.(*rate.Limiter)
}

// whileAllowed returns a context for a long call. It ends when the caller's token does, or the server stops.
func (s *access) whileAllowed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stops := []func() bool{context.AfterFunc(s.ctx, func() { cancel(errStopping) })}
	if caller := auth.Caller(ctx); caller.IsUser() && !caller.IsApp() {
		if t := s.tokens.get(caller.TokenID); t != nil {
			stops = append(stops, context.AfterFunc(t.valid, func() { cancel(errRevoked) }))
		} else {
			cancel(errRevoked)
		}
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

func checkNotRemoved(ctx context.Context, l *loop, id string) error {
	removed, err := peek(ctx, l, func() (bool, error) { return l.core.NodeRemoved(id), nil })
	if removed {
		return errRemoved(id)
	}
	return err
}

// callingNode returns the ID of the node that makes a call.
func callingNode(ctx context.Context, l *loop) (string, error) {
	id, ok := wire.PeerOf(ctx).NodeID()
	if !ok {
		return "", status.Error(codes.Unauthenticated, "this call needs a node's certificate")
	}
	return id, checkNotRemoved(ctx, l, id)
}
