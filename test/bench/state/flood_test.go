//go:build bench

package state

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/test/bench/playednode"
	"heddle/test/testcluster"
)

const floodCalls = 200

// TestFlood times a node's heartbeats and a user's submissions while another user keeps many calls open.
func TestFlood(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{Nodes: testcluster.NoNodes, RMConfig: "node_expiry: 1h"})
	submit(t, c, 10_000)
	// Without memory to spare, the node hears nothing but the answers to its heartbeats.
	n := playednode.Join(t, c, 1, &heddlev1.Resource{MemoryMib: 1, Vcores: 1})[0]
	require.NoError(t, n.Connect(t.Context()))
	flooder, err := client.Connect(c.NewUser("flooder"))
	require.NoError(t, err)
	defer flooder.Close()

	for _, method := range []string{"", heddlerpc.ClientService_GetStatus_FullMethodName, heddlerpc.ClientService_ListApps_FullMethodName} {
		ctx, stop := context.WithCancel(t.Context())
		var flood sync.WaitGroup
		for range floodCalls {
			flood.Go(func() {
				for method != "" && ctx.Err() == nil {
					// The reply is not decoded, which leaves the processor to the ResourceManager.
					_ = flooder.Conn().Invoke(ctx, method, &heddlev1.Empty{}, &heddlev1.Empty{})
				}
			})
		}
		var beats, submissions []time.Duration
		for began := time.Now(); time.Since(began) < 4*time.Second; time.Sleep(10 * time.Millisecond) {
			beats = append(beats, timed(func() { require.NoError(t, n.Ping()) }))
			submissions = append(submissions, timed(func() {
				_, err := c.Client.SubmitApp(ctx, &heddlev1.AppSpec{Unmanaged: true})
				require.NoError(t, err)
			}))
		}
		stop()
		flood.Wait()
		t.Logf("flood of %q: heartbeat median %s, worst %s; submission median %s, worst %s",
			method, median(beats), rounded(slices.Max(beats)), median(submissions), rounded(slices.Max(submissions)))
	}
}

func timed(run func()) time.Duration {
	began := time.Now()
	run()
	return time.Since(began)
}
