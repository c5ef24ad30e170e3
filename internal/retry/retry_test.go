package retry

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausesDoubleUpToTheLimit(t *testing.T) {
	backoff := Backoff{Policy: Policy{First: 4 * time.Second, Max: 20 * time.Second}}
	for _, seconds := range []time.Duration{4, 8, 16, 20, 20} {
		pause := backoff.Next()
		require.LessOrEqual(t, pause, seconds*time.Second)
		require.GreaterOrEqual(t, pause, seconds*time.Second*3/4)
	}
	backoff.Reset()
	require.LessOrEqual(t, backoff.Next(), 4*time.Second)
	require.LessOrEqual(t, Policy{First: time.Second}.Delay(1<<30), time.Second)
}

func TestDoEndsWithTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := Policy{First: time.Second, Max: 4 * time.Second, Patience: time.Minute}
		started := time.Now()
		require.ErrorIs(t, policy.Do(t.Context(), Always, func() error { return io.EOF }), io.EOF)
		require.InDelta(t, 62, time.Since(started).Seconds(), 2)

		results := []error{io.EOF, io.EOF, io.ErrClosedPipe, nil}
		next := func() (err error) { err, results = results[0], results[1:]; return err }
		isEOF := func(err error) bool { return errors.Is(err, io.EOF) }
		require.ErrorIs(t, policy.Do(t.Context(), isEOF, next), io.ErrClosedPipe)
		require.NoError(t, policy.Do(t.Context(), isEOF, next))

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		started = time.Now()
		require.ErrorIs(t, policy.Do(ctx, Always, func() error { return io.EOF }), io.EOF)
		require.Equal(t, 10*time.Second, time.Since(started))
	})
}
