//go:build bench && linux

package race

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/retry"
	"heddle/internal/wire"
	"heddle/test/bench/playednode"
	"heddle/test/testcluster"
)

const lastingPerApp = 5000

// load is simulated NodeManagers and ApplicationMasters against a real ResourceManager.
// Each has its own TLS connection. testdata/Load.java does the same to YARN.
type load struct {
	*testcluster.Cluster
	t     *testing.T
	ctx   context.Context
	group *errgroup.Group

	// Each master keeps window asks open, and pauses for pause on average after each reply with grants.
	window, pause atomic.Int64
	granted       atomic.Int64
	mu            sync.Mutex
	waits         []time.Duration
	nodes         map[string]*playednode.Node
}

// startLoad first has other masters launch so many lasting containers.
func startLoad(t *testing.T, nodes, lasting, masters int, window int64, pause time.Duration) *load {
	l := &load{Cluster: startHeddle(t, testcluster.Options{Nodes: testcluster.NoNodes, RMConfig: "master_expiry: 24h"}), t: t}
	l.window.Store(window)
	l.pause.Store(int64(pause))
	l.group, l.ctx = errgroup.WithContext(t.Context())
	t.Cleanup(func() { _ = l.group.Wait() }) // measure reports a failure that comes before the end
	l.nodes = map[string]*playednode.Node{}
	for _, n := range playednode.Join(t, l.Cluster, nodes, &heddlev1.Resource{MemoryMib: 65536, Vcores: 64}) {
		require.NoError(t, n.Connect(l.ctx))
		l.nodes[n.Info.Id] = n
		l.group.Go(n.Serve)
	}
	for ; lasting > 0; lasting -= lastingPerApp {
		l.launch(l.register(), min(lasting, lastingPerApp))
	}
	var streams []heddlerpc.MasterService_AllocateClient
	for range masters {
		streams = append(streams, l.register())
	}
	for _, stream := range streams {
		l.group.Go(func() error { return l.ask(stream) })
	}
	return l
}

func (l *load) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := wire.Dial([]string{l.RM.Address}, auth.ClientTLS(l.Client.Config().CA, auth.ResourceManager, nil), options...)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { conn.Close() })
	return conn
}

func (l *load) register() heddlerpc.MasterService_AllocateClient {
	submitted, err := l.Client.Submit(l.ctx, &heddlev1.SubmitRequest{Spec: &heddlev1.AppSpec{Unmanaged: true}})
	require.NoError(l.t, err)
	rm := heddlerpc.NewMasterServiceClient(l.dial(wire.WithBearer(submitted.MasterToken)))
	_, err = rm.Register(l.ctx, &heddlev1.RegisterRequest{})
	require.NoError(l.t, err)
	stream, err := rm.Allocate(l.ctx)
	require.NoError(l.t, err)
	return stream
}

// launch starts containers that never end, a hundred at a time.
func (l *load) launch(stream heddlerpc.MasterService_AllocateClient, count int) {
	for news := (&heddlev1.AllocateResponse{}); count > 0; {
		ask := &heddlev1.Ask{Size: &heddlev1.Resource{MemoryMib: 1024, Vcores: 1}, Count: int32(min(count, 100))}
		require.NoError(l.t, stream.Send(&heddlev1.AllocateRequest{Ack: news.Sequence, Asks: []*heddlev1.Ask{ask}}))
		for news.Grants = nil; len(news.Grants) == 0; {
			require.NoError(l.t, stream.RecvMsg(news))
		}
		started := map[string][]*heddlev1.ContainerClaims{}
		for _, grant := range news.Grants {
			started[grant.NodeId] = append(started[grant.NodeId], &heddlev1.ContainerClaims{ContainerId: grant.ContainerId})
		}
		for id, claims := range started {
			l.nodes[id].Start(claims...)
		}
		count -= len(news.Grants)
	}
}

// keepPageOpen fetches a page every two seconds, as a browser does.
func (l *load) keepPageOpen(path string) {
	request, err := http.NewRequestWithContext(l.ctx, http.MethodGet, l.WebURL+path, nil)
	require.NoError(l.t, err)
	request.Header.Set("Authorization", "Bearer "+l.Client.Config().Token)
	l.group.Go(func() error {
		for retry.Sleep(l.ctx, 2*time.Second) == nil {
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, response.Body)
			if response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s: %w", path, response.Status, err)
			}
		}
		return nil
	})
}

// longPauses counts the batches so far that held the loop for over 20 ms.
func (l *load) longPauses() float64 {
	metrics := l.RM.Metrics()
	return metrics["heddle_scheduling_duration_seconds_count"] - metrics[`heddle_scheduling_duration_seconds_bucket{le="0.02"}`]
}

// ask keeps a window of asks open, and gives each grant back at once.
func (l *load) ask(stream heddlerpc.MasterService_AllocateClient) (err error) {
	request := &heddlev1.AllocateRequest{}
	for {
		request.Asks = []*heddlev1.Ask{{Size: &heddlev1.Resource{MemoryMib: 1024, Vcores: 1}, Count: int32(l.window.Load())}}
		start := time.Now()
		_ = stream.Send(request) // Recv has the cause
		var news *heddlev1.AllocateResponse
		for len(news.GetGrants()) == 0 {
			if news, err = stream.Recv(); err != nil {
				return fmt.Errorf("master: %w", err)
			}
		}
		request = &heddlev1.AllocateRequest{Ack: news.Sequence}
		for _, grant := range news.Grants {
			request.Releases = append(request.Releases, grant.ContainerId)
		}
		l.granted.Add(int64(len(news.Grants)))
		if pause := l.pause.Load(); pause > 0 {
			l.mu.Lock()
			l.waits = append(l.waits, time.Since(start))
			l.mu.Unlock()
			time.Sleep(time.Duration(rand.Int64N(2 * pause)))
		}
	}
}

// measure lets the load run for d.
func (l *load) measure(d time.Duration) (grantsPerSecond float64, waits []time.Duration) {
	take := func() (waits []time.Duration) {
		l.mu.Lock()
		defer l.mu.Unlock()
		waits, l.waits = l.waits, nil
		return waits
	}
	take()
	before, start := l.granted.Load(), time.Now()
	select {
	case <-time.After(d):
	case <-l.ctx.Done():
		require.NoError(l.t, context.Cause(l.ctx))
	}
	return float64(l.granted.Load()-before) / time.Since(start).Seconds(), take()
}
