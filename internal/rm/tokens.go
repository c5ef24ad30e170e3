package rm

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
)

var errRevoked = status.Error(codes.Unauthenticated, "the token has been revoked or has expired")

// tokens holds the users' tokens that stand. It is read outside the loop.
type tokens struct {
	mu   sync.RWMutex
	byID map[string]*token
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
