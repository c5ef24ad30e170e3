package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// A request is sent again after this much silence, or this long after a refusal.
	silencePause = 500 * time.Millisecond
	refusalPause = 100 * time.Millisecond
	// refusalPatience covers etcd's election of its own leader.
	refusalPatience = 4 * time.Second
	silencePatience = 30 * time.Second
)

// persist repeats a request while another member might answer it. Requests go to the members in
// turn, so a second is the quickest way round one that hangs. The first stays open, as it may only be slow.
func persist[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), silencePatience)
	defer cancel()
	type answer struct {
		reply T
		err   error
	}
	answers := make(chan answer)
	ask := func() {
		reply, err := request(ctx)
		select {
		case answers <- answer{reply, err}:
		case <-ctx.Done():
		}
	}
	var last answer
	for began, again, open := time.Now(), time.After(0), 0; ; {
		select {
		case <-again:
			go ask()
			again, open = time.After(max(silencePause, time.Since(began)/4)), open+1
		case last = <-answers:
			if open--; !Transient(last.err) || open == 0 && time.Since(began) > refusalPatience {
				return last.reply, last.err
			}
			again = time.After(refusalPause)
		case <-ctx.Done():
			return last.reply, cmp.Or(last.err, ctx.Err())
		}
	}
}

// Transient reports whether err may pass, as when etcd elects a leader of its own.
func Transient(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	return errors.Is(err, context.DeadlineExceeded) || code == codes.Unavailable || code == codes.DeadlineExceeded
}
