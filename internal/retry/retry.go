// Package retry paces work that may succeed later. Pauses double up to a limit, and
// each is shortened at random so that many callers do not return at the same moment.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"
)

// Policy says how long to pause between tries, and when to give up.
type Policy struct {
	// First is the first pause.
	First time.Duration
	// Max is the longest pause. With 0, pauses do not grow.
	Max time.Duration
	// Patience is how long after the first failure Do gives up. With 0, it never does.
	Patience time.Duration
}

// Delay returns the pause after a number of failures in a row, counted from 1.
func (p Policy) Delay(failures int) time.Duration {
	delay := p.First
	for ; failures > 1 && delay < p.Max; failures-- {
		delay = min(2*delay, p.Max)
	}
	return delay - rand.N(delay/4+1)
}

// Do repeats call while it fails with an error that is transient. When patience
// runs out or ctx ends, it returns the last error, which says more than either.
func (p Policy) Do(ctx context.Context, transient func(error) bool, call func() error) error {
	var firstFailure time.Time
	for failures := 1; ; failures++ {
		err := call()
		if err == nil || !transient(err) {
			return err
		}
		if failures == 1 {
			firstFailure = time.Now()
		}
		if p.Patience > 0 && time.Since(firstFailure) >= p.Patience || Sleep(ctx, p.Delay(failures)) != nil {
			return err
		}
	}
}

// Always tells Do that every error is transient.
func Always(error) bool { return true }

// Backoff paces a loop that Do does not fit, such as one that starts afresh after progress.
type Backoff struct {
	Policy
	failures int
}

// Next counts a failure, and returns the pause that it calls for.
func (b *Backoff) Next() time.Duration {
	b.failures++
	return b.Delay(b.failures)
}

// Wait counts a failure and pauses. It fails only if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset forgets the failures so far.
func (b *Backoff) Reset() { b.failures = 0 }

// Sleep waits for d. It fails only if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Accept returns the next connection, and fails only once the listener is closed.
// Any other failure, such as running out of files, passes with time.
func Accept(listener net.Listener) (conn net.Conn, err error) {
	open := func(err error) bool { return !errors.Is(err, net.ErrClosed) }
	err = Policy{First: 5 * time.Millisecond, Max: time.Second}.Do(context.Background(), open, func() (err error) {
		conn, err = listener.Accept()
		return err
	})
	return conn, err
}
