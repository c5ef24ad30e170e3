package store

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"heddle/internal/retry"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func TestPersist(t *testing.T) {
	type member struct {
		delay time.Duration
		err   error
	}
	hung, electing, slow, well := member{delay: time.Hour}, member{err: rpctypes.ErrNoLeader}, member{delay: 3 * time.Second}, member{}
	for name, c := range map[string]struct {
		// turns are who gets each request. The last gets all the rest.
		turns []member
		took  time.Duration
		err   error
	}{
		"a hung member costs a pause":        {turns: []member{hung, well}, took: silencePause},
		"as little when it follows refusals": {turns: []member{hung, electing, electing, electing, electing, hung, well}, took: 1400 * time.Millisecond},
		"a slow answer is not thrown away":   {turns: []member{slow}, took: slow.delay},
		"a lasting refusal is reported":      {turns: []member{electing}, took: refusalPatience + refusalPause, err: electing.err},
		"so is lasting silence":              {turns: []member{hung}, took: silencePatience, err: context.DeadlineExceeded},
		"a final refusal is not repeated":    {turns: []member{{err: rpctypes.ErrPermissionDenied}, well}, err: rpctypes.ErrPermissionDenied},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var asked atomic.Int32
				began := time.Now()
				_, err := persist(t.Context(), func(ctx context.Context) (bool, error) {
					m := c.turns[min(int(asked.Add(1)), len(c.turns))-1]
					if retry.Sleep(ctx, m.delay) != nil {
						return false, ctx.Err()
					}
					return true, m.err
				})
				require.ErrorIs(t, err, c.err)
				require.Equal(t, c.took, time.Since(began))
			})
		})
	}
}
