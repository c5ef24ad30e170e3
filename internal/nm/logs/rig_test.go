package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/ids"
	rmlogs "heddle/internal/logs"
	"heddle/internal/resource"
)

const (
	patience = time.Minute
	testNode = "node:1"
)

var testApp = ids.App{Cluster: 1700000000000, Seq: 1}

func containerID(seq int) ids.Container {
	return ids.Container{Attempt: ids.Attempt{App: testApp, Number: 1}, Seq: int64(seq)}
}

// rig joins a Collector to the ResourceManager's log store over gRPC. It stands in only for the cluster's view of one application.
type rig struct {
	heddlerpc.UnimplementedContainerServiceServer
	heddlerpc.UnimplementedNodeServiceServer
	t         *testing.T
	config    Config
	root      string
	store     *rmlogs.Store
	conn      *grpc.ClientConn
	collector atomic.Pointer[Collector]
	alive     atomic.Pointer[context.Context]
	stop      func()
	ended     chan struct{}
	refuse    atomic.Bool
	status    atomic.Pointer[heddlev1.LogStatus]
	stopped   atomic.Pointer[string]
	logStore  string
}

func newRig(t *testing.T, limit resource.Size) *rig {
	r := &rig{t: t, root: t.TempDir(), ended: make(chan struct{})}
	var err error
	r.store, err = rmlogs.Open(t.Context(), rmlogs.Config{Location: r.root, StateDir: r.root})
	require.NoError(t, err)
	r.config = Config{
		Settings: Settings{ContainerCap: limit, RollInterval: time.Hour}, Dir: t.TempDir(), NodeID: testNode, Logger: zap.NewNop(),
		OnStatus: r.status.Store, OnOverLimit: func(_ ids.Container, reason string) { r.stopped.Store(&reason) },
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	heddlerpc.RegisterContainerServiceServer(server, r)
	heddlerpc.RegisterNodeServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	r.conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(t, err)
	r.start()
	t.Cleanup(func() {
		r.stop()
		r.conn.Close()
		server.Stop()
	})
	return r
}

// start runs a new Collector on the same directory, with the given containers still running.
func (r *rig) start(running ...int) {
	l, err := New(r.config)
	require.NoError(r.t, err)
	for _, seq := range running {
		_, err := l.Open(containerID(seq), "alice", os.Geteuid(), os.Getegid())
		require.NoError(r.t, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { l.Run(ctx) })
	l.Connect(r.logStore, heddlerpc.NewNodeServiceClient(r.conn))
	r.alive.Store(&ctx)
	r.collector.Store(l)
	r.stop = func() {
		r.collector.Store(nil)
		cancel()
		done.Wait()
	}
}

func (r *rig) ReadLocalLogs(req *heddlev1.LogRequest, stream grpc.ServerStreamingServer[heddlev1.LogChunk]) error {
	alive, l := *r.alive.Load(), r.collector.Load()
	if l == nil {
		return status.Error(codes.Unavailable, "down")
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(alive, cancel)()
	return l.Read(ctx, req, stream.Send)
}

func (r *rig) UploadLogs(stream grpc.ClientStreamingServer[heddlev1.LogUpload, heddlev1.Empty]) error {
	if r.refuse.Load() {
		return status.Error(codes.Unavailable, "the disk is full")
	}
	first, err := stream.Recv()
	var content bytes.Buffer
	for piece := first; err == nil; piece, err = stream.Recv() {
		content.Write(piece.Data)
	}
	if errors.Is(err, io.EOF) {
		err = r.store.Put(stream.Context(), first.AppId, testNode, first.Name, &content)
	}
	if err != nil {
		return err
	}
	return stream.SendAndClose(&heddlev1.Empty{})
}

func (r *rig) Watch(ctx context.Context, appID string, changed func(*heddlev1.App) bool) error {
	view := func(state heddlev1.App_State) *heddlev1.App {
		return &heddlev1.App{Id: appID, State: state, Nodes: []*heddlev1.AppNode{{NodeId: testNode, Logs: r.status.Load()}}}
	}
	select {
	case <-r.ended:
	default:
		if !changed(view(heddlev1.App_RUNNING)) {
			return nil
		}
	}
	select {
	case <-r.ended:
		changed(view(heddlev1.App_FINISHED))
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (r *rig) Node(string) (heddlerpc.ContainerServiceClient, func(), error) {
	return heddlerpc.NewContainerServiceClient(r.conn), func() {}, nil
}

func (r *rig) open(seq int) string {
	dir, err := r.collector.Load().Open(containerID(seq), "alice", os.Geteuid(), os.Getegid())
	require.NoError(r.t, err)
	return dir
}

func (r *rig) close(seq int) { r.collector.Load().Close(containerID(seq)) }
func (r *rig) roll()         { r.collector.Load().Flush(r.t.Context()) }

func (r *rig) append(dir, name, text string) {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(r.t, err)
	_, err = file.WriteString(text)
	require.NoError(r.t, errors.Join(err, file.Close()))
}

func (r *rig) await(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, time.Millisecond)
}

func (r *rig) awaitState(state heddlev1.LogStatus_State) {
	r.t.Helper()
	r.await(func() bool { return r.status.Load().GetState() == state })
}

func (r *rig) finish() {
	close(r.ended)
	r.collector.Load().FinishApp(testApp)
	r.awaitState(heddlev1.LogStatus_SUCCEEDED)
}

func (r *rig) aggregates() []string {
	files, err := filepath.Glob(filepath.Join(r.root, "apps", "*", "*.zst"))
	require.NoError(r.t, err)
	return files
}

// transcript is what a reader has received, by "SEQ/FILE". A gap appears as <BYTES>, and a node's problem under "".
type transcript struct {
	mu    sync.Mutex
	files map[string]*strings.Builder
	done  chan error
}

func (r *rig) begin(req *heddlev1.LogRequest) *transcript {
	req.AppId = testApp.String()
	out := &transcript{files: map[string]*strings.Builder{}, done: make(chan error, 1)}
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	go func() {
		defer cancel()
		out.done <- r.store.Read(ctx, r, req, out.add)
	}()
	return out
}

func (s *transcript) add(chunk *heddlev1.LogChunk) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	name, text := "", chunk.Missing
	if id, err := ids.ParseContainer(chunk.ContainerId); err == nil {
		name, text = fmt.Sprintf("%d/%s", id.Seq, chunk.File), string(chunk.Data)
	}
	if chunk.MissingBytes > 0 {
		text = fmt.Sprintf("<%d>", chunk.MissingBytes)
	}
	if s.files[name] == nil {
		s.files[name] = &strings.Builder{}
	}
	s.files[name].WriteString(text)
	return nil
}

func (s *transcript) now() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	files := map[string]string{}
	for name, text := range s.files {
		files[name] = text.String()
	}
	return files
}

func (r *rig) end(s *transcript) map[string]string {
	require.NoError(r.t, <-s.done)
	return s.now()
}

func (r *rig) read(req *heddlev1.LogRequest) map[string]string { return r.end(r.begin(req)) }
func (r *rig) readAll() map[string]string                      { return r.read(&heddlev1.LogRequest{}) }

func (r *rig) awaitText(s *transcript, name, text string) {
	r.t.Helper()
	r.await(func() bool { return s.now()[name] == text })
}
