package rm

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPacedMessagesGoAtOnceUnlessOneJustHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string, 10)
		o := &outbox[string]{send: func(s *string) error { sent <- *s; return nil }, merge: func(into, later *string) { *into += *later }}
		began := time.Now()
		expect := func(want string, at time.Duration) {
			require.Equal(t, want, <-sent)
			require.Equal(t, at, time.Since(began))
			synctest.Wait()
		}
		o.putPaced(new("a"), time.Second)
		expect("a", 0)
		o.putPaced(new("b"), time.Second)
		o.putPaced(new("c"), time.Second)
		expect("bc", time.Second)
		o.putPaced(new("d"), time.Second)
		o.put(new("!"), true)
		expect("d!", time.Second)
		time.Sleep(time.Minute)
		require.Empty(t, sent)
	})
}
