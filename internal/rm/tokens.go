package rm

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/ids"
)

var errRevoked = status.Error(codes.Unauthenticated, "the token has been revoked or has expired")

// tokens holds the users' tokens that stand. It is read outside the loop.
type tokens struct {
	mu   sync.RWMutex
	byID map[string]*token
	// limiters holds a *rate.Limiter for each user that has called.
	limiters sync.Map
}

type token struct {
	*heddlev1.Token
	// valid ends when the token is revoked or expires.
	valid  context.Context
	revoke context.CancelFunc
}

func (ts *tokens) add(record *heddlev1.Token) {
	t := &token{Token: record}
	if record.ExpiresAtMs == 0 {
		t.valid, t.revoke = context.WithCancel(context.Background())
	} else {
		t.valid, t.revoke = context.WithDeadline(context.Background(), time.UnixMilli(record.ExpiresAtMs))
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.byID == nil {
		ts.byID = map[string]*token{}
	}
	ts.byID[record.Id] = t
}

func (ts *tokens) get(id string) *token {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return ts.byID[id]
}

func (ts *tokens) remove(t *token) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.revoke()
	delete(ts.byID, t.Id)
}

func (ts *tokens) where(keep func(*token) bool) (list []*token) {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	for _, t := range ts.byID {
		if keep(t) {
			list = append(list, t)
		}
	}
	return list
}

// Identify returns the caller for a token's subject, if it still stands. Each
// use of a user's token counts against that user's request rate.
func (s *Server) Identify(kind auth.Kind, subject string) (auth.Identity, error) {
	if kind == auth.MasterToken {
		attempt, err := ids.ParseAttempt(subject)
		if err != nil {
			return auth.Identity{}, status.Error(codes.Unauthenticated, err.Error())
		}
		name, err := peek(s.ctx, s, func() (string, error) { return s.core.MasterUser(attempt) })
		if err != nil {
			return auth.Identity{}, s.confirmOver(s.ctx, err)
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

func (s *Server) limiter(name string) *rate.Limiter {
	limiter, ok := s.tokens.limiters.Load(name)
	if !ok {
		limiter, _ = s.tokens.limiters.LoadOrStore(name, rate.NewLimiter(rate.Limit(s.opts.RequestRate), s.opts.RequestRate))
	}
	return limiter.(*rate.Limiter)
}

// whileAllowed returns a context for a long call. It ends when the caller's token does, or the server stops.
func (s *Server) whileAllowed(ctx context.Context) (context.Context, context.CancelFunc) {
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
