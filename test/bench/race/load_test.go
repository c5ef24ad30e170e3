//go:build bench && linux

package race

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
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
	// nodes holds each *playedNode by its ID.
	nodes sync.Map
}

// playedNode reports the use of what runs on it with every heartbeat, as a real one does.
type playedNode struct {
	mu      sync.Mutex
	stream  heddlerpc.NodeService_ConnectClient
	running []string
}

// A failed send shows in the next receive.
func (n *playedNode) send(update *heddlev1.NodeUpdate) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, claims := range update.Started {
		n.running = append(n.running, claims.ContainerId)
	}
	_ = n.stream.Send(update)
}

func (n *playedNode) beat() {
	n.mu.Lock()
	defer n.mu.Unlock()
	used := &heddlev1.Usage{MemoryBytes: rand.Int64N(1 << 30), PeakMemoryBytes: 1 << 30, CpuMs: time.Now().UnixMilli() % 1e8, Millicores: rand.Int64N(1000)}
	usage := make(map[string]*heddlev1.Usage, len(n.running))
	for _, id := range n.running {
		usage[id] = used
	}
	_ = n.stream.Send(&heddlev1.NodeUpdate{Usage: usage})
}

// startLoad first has other masters launch so many lasting containers.
func startLoad(t *testing.T, nodes, lasting, masters int, window int64, pause time.Duration) *load {
	l := &load{Cluster: startHeddle(t, testcluster.Options{Nodes: testcluster.NoNodes, RMConfig: "master_expiry: 24h"}), t: t}
	l.window.Store(window)
	l.pause.Store(int64(pause))
	l.group, l.ctx = errgroup.WithContext(t.Context())
	t.Cleanup(func() { _ = l.group.Wait() }) // measure reports a failure that comes before the end
	text, err := os.ReadFile(l.JoinTokenPath())
	require.NoError(t, err)
	token, err := auth.ParseJoinToken(string(text))
	require.NoError(t, err)
	joiner := heddlerpc.NewNodeServiceClient(l.dial(nil))
	for i := range nodes {
		l.addNode(joiner, token.Secret, fmt.Sprintf("127.1.%d.%d:1", i/250, i%250+1))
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

func (l *load) dial(own auth.CertificateSource, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := wire.Dial([]string{l.RM.Address}, auth.ClientTLS(l.Client.Config().CA, auth.ResourceManager, own), options...)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { conn.Close() })
	return conn
}

// addNode starts a node that sends heartbeats, and answers each stop with an exit.
func (l *load) addNode(joiner heddlerpc.NodeServiceClient, secret, id string) {
	key, err := auth.NewKey()
	require.NoError(l.t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(l.t, err)
	joined, err := joiner.Join(l.ctx, &heddlev1.JoinRequest{Secret: secret, NodeId: id, PublicKey: public})
	require.NoError(l.t, err)
	own := func() (*tls.Certificate, error) {
		return &tls.Certificate{Certificate: joined.Chain, PrivateKey: key}, nil
	}
	stream, err := heddlerpc.NewNodeServiceClient(l.dial(own)).Connect(l.ctx)
	require.NoError(l.t, err)
	require.NoError(l.t, stream.Send(&heddlev1.NodeUpdate{Hello: &heddlev1.NodeInfo{Id: id, Capacity: &heddlev1.Resource{MemoryMib: 65536, Vcores: 64}}}))
	first, err := stream.Recv()
	require.NoError(l.t, err)
	n, interval := &playedNode{stream: stream}, time.Duration(first.Welcome.HeartbeatMs)*time.Millisecond
	l.nodes.Store(id, n)
	l.group.Go(func() error {
		for beats := time.Tick(interval); ; {
			select {
			case <-l.ctx.Done():
				return nil
			case <-beats:
				n.beat()
			}
		}
	})
	l.group.Go(func() error {
		for {
			command, err := stream.Recv()
			if err != nil {
				return fmt.Errorf("node %s: %w", id, err)
			}
			if len(command.Stops) > 0 {
				n.send(&heddlev1.NodeUpdate{Exits: command.Stops})
			}
		}
	})
}

func (l *load) register() heddlerpc.MasterService_AllocateClient {
	submitted, err := l.Client.Submit(l.ctx, &heddlev1.SubmitRequest{Spec: &heddlev1.AppSpec{Unmanaged: true}})
	require.NoError(l.t, err)
	rm := heddlerpc.NewMasterServiceClient(l.dial(nil, wire.WithBearer(submitted.MasterToken)))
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
			n, _ := l.nodes.Load(id)
			n.(*playedNode).send(&heddlev1.NodeUpdate{Started: claims})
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
