package rm

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
)

func TestLargeListingsArePacedForTheirUserAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s listers
		large := &heddlev1.AppList{Apps: make([]*heddlev1.App, entriesAtOnce)}
		list := func(user string) {
			_, _ = paced(auth.WithIdentity(t.Context(), auth.Identity{User: user}), &s, (*heddlev1.AppList).GetApps,
				func() (*heddlev1.AppList, error) { return large, nil })
		}
		began := time.Now()
		var flood sync.WaitGroup
		for range 41 {
			flood.Go(func() { list("flooder") })
		}
		synctest.Wait()
		list("other")
		require.Zero(t, time.Since(began))
		flood.Wait()
		require.InDelta(t, 40*entriesAtOnce/entriesPerSecond, time.Since(began).Seconds(), 0.01)
	})
}
