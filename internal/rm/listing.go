package rm

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"heddle/internal/auth"
	"heddle/internal/retry"
)

// A listing costs as much as thousands of other calls, so the request rate alone would
// let one user take every processor. A user's listings wait their turn, and are paced by size.
const (
	listingsAtOnce   = 2
	entriesPerSecond = 200_000
	entriesAtOnce    = 50_000
)

// lister is one user's share of the work of listing.
type lister struct {
	turns   chan struct{}
	entries *rate.Limiter
}

// listers holds the *lister of each user that has listed, by name.
type listers struct{ byUser sync.Map }

func (ls *listers) of(user string) *lister {
	found, ok := ls.byUser.Load(user)
	if !ok {
		found, _ = ls.byUser.LoadOrStore(user, &lister{make(chan struct{}, listingsAtOnce), rate.NewLimiter(entriesPerSecond, entriesAtOnce)})
	}
	return found.(*lister)
}

func paced[List, Entry any](ctx context.Context, ls *listers, entries func(*List) []Entry, build func() (*List, error)) (*List, error) {
	l := ls.of(auth.Caller(ctx).User)
	select {
	case l.turns <- struct{}{}:
		defer func() { <-l.turns }()
	case <-ctx.Done():
		return nil, ended(ctx)
	}
	list, err := build()
	if err != nil {
		return nil, asStatus(err)
	}
	if delay := l.entries.ReserveN(time.Now(), min(len(entries(list)), entriesAtOnce)).Delay(); delay > 0 && retry.Sleep(ctx, delay) != nil {
		return nil, ended(ctx)
	}
	return list, nil
}
