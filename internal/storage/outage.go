package storage

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"heddle/internal/retry"
)

// outagePolicy outlasts a minute's outage, and the recovery that follows it.
var outagePolicy = retry.Policy{First: 50 * time.Millisecond, Max: 3 * time.Second, Patience: 2 * time.Minute}

// firstAnswerPatience is for a server that has never answered, whose address may just be wrong.
var firstAnswerPatience = 10 * time.Second

// outage marks an error that may pass.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// IsOutage reports whether an error may pass with time. One from HDFS or S3 has been waited
// out for two minutes already. One from a mounted directory has had its mount's own patience.
func IsOutage(err error) bool {
	return isRemoteOutage(err) || slices.ContainsFunc(
		[]error{syscall.EIO, syscall.ESTALE, syscall.ETIMEDOUT, syscall.EHOSTDOWN, syscall.ENOTCONN},
		func(target error) bool { return errors.Is(err, target) })
}

func isRemoteOutage(err error) bool { return errors.As(err, new(outage)) }

type noticeKey struct{}

// WithWaitNotice returns a context under which notice hears of each failure that is about to be tried again.
func WithWaitNotice(ctx context.Context, notice func(error)) context.Context {
	return context.WithValue(ctx, noticeKey{}, notice)
}

// patience waits out the outages of one server.
type patience struct {
	// known is set once the server has answered, here or to the submitter.
	known atomic.Bool
}

// outlast repeats call, which must be safe to repeat, while it fails with an outage.
func (p *patience) outlast(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	started := time.Now()
	return outagePolicy.Do(ctx, func(err error) bool {
		if !isRemoteOutage(err) || !p.known.Load() && time.Since(started) > firstAnswerPatience {
			return false
		}
		if notice, ok := ctx.Value(noticeKey{}).(func(error)); ok {
			notice(err)
		}
		return true
	}, call)
}
