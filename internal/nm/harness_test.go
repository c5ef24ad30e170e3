//go:build linux

package nm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/nm/dirs"
	"heddle/internal/resource"
	"heddle/internal/wire"
)

const (
	patience   = time.Minute
	joinSecret = "secret"
)

func await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 2*time.Millisecond, what)
}

// scriptedRM speaks the ResourceManager's side of the node protocol, and lets a test decide what it says.
type scriptedRM struct {
	heddlerpc.UnimplementedNodeServiceServer
	authority *auth.Authority
	address   string
	server    *grpc.Server

	epoch, joins, renewals, downloads, sequence atomic.Int64
	// silent leaves heartbeats unanswered, and removed refuses the node.
	silent, removed atomic.Bool
	files           sync.Map // digest to content

	mu    sync.Mutex
	heard heard
	// stream is nil between connections, and hangUp ends it.
	stream grpc.BidiStreamingServer[heddlev1.NodeUpdate, heddlev1.NodeCommand]
	hangUp context.CancelFunc
	// waiters receive a container's first exit.
	waiters map[string]chan *heddlev1.Exit
}

// heard is what the node has said.
type heard struct {
	hellos  []*heddlev1.NodeUpdate
	usage   map[string]*heddlev1.Usage
	health  string
	logs    []*heddlev1.LogStatus
	goodbye bool
}

func newAuthority(t testing.TB, lifetime time.Duration) *auth.Authority {
	keys, err := auth.NewKeys()
	require.NoError(t, err)
	authority, err := auth.NewAuthority(keys, lifetime)
	require.NoError(t, err)
	return authority
}

func startRM(t testing.TB) *scriptedRM { return startRMOf(t, newAuthority(t, time.Hour)) }

func startRMOf(t testing.TB, authority *auth.Authority) *scriptedRM {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	rm := &scriptedRM{authority: authority, address: listener.Addr().String(), waiters: map[string]chan *heddlev1.Exit{}}
	rm.server = wire.NewServer(auth.ServerTLS(authority.Fingerprint(), authority.Certificate))
	heddlerpc.RegisterNodeServiceServer(rm.server, rm)
	go func() { _ = rm.server.Serve(listener) }()
	t.Cleanup(rm.server.Stop)
	return rm
}

func (rm *scriptedRM) Join(ctx context.Context, request *heddlev1.JoinRequest) (*heddlev1.JoinResponse, error) {
	switch {
	case request.Secret == joinSecret:
		rm.joins.Add(1)
	case request.Secret == "" && wire.PeerOf(ctx) == auth.Node(request.NodeId):
		rm.renewals.Add(1)
	default:
		return nil, status.Error(codes.Unauthenticated, "wrong secret")
	}
	chain, err := rm.authority.IssueNode(request.NodeId, request.PublicKey)
	return &heddlev1.JoinResponse{Chain: chain}, err
}

func (rm *scriptedRM) Connect(stream grpc.BidiStreamingServer[heddlev1.NodeUpdate, heddlev1.NodeCommand]) error {
	if rm.removed.Load() {
		return status.Error(codes.PermissionDenied, "the node was removed")
	}
	ctx, hangUp := context.WithCancel(stream.Context())
	go func() {
		defer hangUp()
		for update, err := stream.Recv(); err == nil; update, err = stream.Recv() {
			rm.mu.Lock()
			if update.Hello != nil {
				rm.stream, rm.hangUp = stream, hangUp
			}
			silent := rm.silent.Load()
			if answer := rm.hear(update); answer.Welcome != nil || !silent {
				_ = stream.Send(answer)
			}
			rm.mu.Unlock()
		}
	}()
	<-ctx.Done()
	return status.Error(codes.Unavailable, "hung up")
}

func (rm *scriptedRM) hear(update *heddlev1.NodeUpdate) *heddlev1.NodeCommand {
	answer := &heddlev1.NodeCommand{}
	if update.Hello != nil {
		rm.heard.hellos = append(rm.heard.hellos, update)
		answer.Welcome = &heddlev1.Welcome{
			NodeKey: rm.authority.NodeKey(update.Hello.Id), Epoch: rm.epoch.Load(), HeartbeatMs: 100, ClusterId: 1,
			HadoopConf: map[string][]byte{"yarn-site.xml": []byte("<configuration/>")},
		}
	}
	for _, exit := range update.Exits {
		answer.Forget = append(answer.Forget, exit.ContainerId)
		select {
		case rm.waiter(exit.ContainerId) <- exit:
		default:
		}
	}
	if update.HealthReport != nil {
		rm.heard.health = *update.HealthReport
	}
	if len(update.Usage) > 0 {
		rm.heard.usage = update.Usage
	}
	rm.heard.logs = append(rm.heard.logs, update.Logs...)
	rm.heard.goodbye = update.Goodbye
	return answer
}

func (rm *scriptedRM) waiter(id string) chan *heddlev1.Exit {
	if rm.waiters[id] == nil {
		rm.waiters[id] = make(chan *heddlev1.Exit, 1)
	}
	return rm.waiters[id]
}

func (rm *scriptedRM) Download(request *heddlev1.DownloadRequest, stream grpc.ServerStreamingServer[heddlev1.Chunk]) error {
	content, ok := rm.files.Load(request.Digest)
	if !ok {
		return status.Error(codes.NotFound, "no such upload")
	}
	rm.downloads.Add(1)
	return stream.Send(&heddlev1.Chunk{Data: content.([]byte)})
}

func (rm *scriptedRM) UploadLogs(stream grpc.ClientStreamingServer[heddlev1.LogUpload, heddlev1.Empty]) error {
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&heddlev1.Empty{})
		} else if err != nil {
			return err
		}
	}
}

func (rm *scriptedRM) upload(name, content string) *heddlev1.ShippedFile {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	rm.files.Store(digest, []byte(content))
	return &heddlev1.ShippedFile{Name: name, Source: &heddlev1.ShippedFile_Digest{Digest: digest}}
}

func (rm *scriptedRM) sofar() heard {
	rm.mu.Lock()
	defer rm.mu.Unlock()
	return rm.heard
}

func (rm *scriptedRM) send(t testing.TB, command *heddlev1.NodeCommand) {
	rm.mu.Lock()
	defer rm.mu.Unlock()
	require.NoError(t, rm.stream.Send(command))
}

func (rm *scriptedRM) disconnect() {
	rm.mu.Lock()
	defer rm.mu.Unlock()
	rm.hangUp()
}

func (rm *scriptedRM) exit(t testing.TB, id string) *heddlev1.Exit {
	t.Helper()
	rm.mu.Lock()
	waiter := rm.waiter(id)
	rm.mu.Unlock()
	select {
	case exit := <-waiter:
		return exit
	case <-time.After(patience):
		require.FailNow(t, "no exit was reported", id)
		return nil
	}
}

// tempDir is one that other accounts can pass through.
func tempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "heddle-nm-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { require.NoError(t, dirs.Remove(dir)) })
	return dir
}

func writeFile(t testing.TB, path, content string, mode os.FileMode) string {
	require.NoError(t, os.WriteFile(path, []byte(content), mode))
	require.NoError(t, os.Chmod(path, mode))
	return path
}

func (rm *scriptedRM) config(t testing.TB) Config {
	dir := tempDir(t)
	token := auth.JoinToken{CA: rm.authority.Fingerprint(), Secret: joinSecret}
	config := DefaultConfig()
	config.RM, config.DataDir, config.HTTPPort, config.Dev = []string{rm.address}, filepath.Join(dir, "nm"), 0, true
	config.JoinTokenFile = writeFile(t, filepath.Join(dir, "join-token"), token.String(), 0o600)
	config.KillGrace, config.MinFreeSpace = 200*time.Millisecond, resource.MiB
	return config
}

// testNode is a running NodeManager, reached as an ApplicationMaster reaches it.
type testNode struct {
	*Agent
	t      testing.TB
	master *scriptedRM
	client heddlerpc.ContainerServiceClient
	// halt stops it, and returns what Run did. Without that, result closes when Run returns.
	halt   func() error
	result chan error
}

func runNode(t testing.TB, rm *scriptedRM, config Config, services ...Service) *testNode {
	agent, err := New(config, zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel)), services...)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	n := &testNode{Agent: agent, t: t, master: rm, result: make(chan error, 1)}
	go func() {
		n.result <- agent.Run(ctx)
		close(n.result)
	}()
	n.halt = func() error {
		cancel()
		return <-n.result
	}
	t.Cleanup(func() {
		require.NoError(t, n.halt())
		crashes, _ := os.ReadFile(filepath.Join(n.state.keepers(), "errors.log"))
		require.Empty(t, string(crashes), "a keeper crashed, or has a data race")
	})
	conn, err := wire.Dial([]string{agent.info.Id}, auth.ClientTLS(rm.authority.Fingerprint(), auth.Node(agent.info.Id), nil))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	n.client = heddlerpc.NewContainerServiceClient(conn)
	return n
}

func startNode(t testing.TB, rm *scriptedRM, config Config, services ...Service) *testNode {
	n := runNode(t, rm, config, services...)
	select {
	case <-n.Ready():
	case err := <-n.result:
		require.FailNow(t, "the node did not start", "%v", err)
	}
	return n
}

// startDefault starts a node of its own ResourceManager, after any changes to its configuration.
func startDefault(t testing.TB, changes ...func(*Config)) *testNode {
	rm := startRM(t)
	config := rm.config(t)
	for _, change := range changes {
		change(&config)
	}
	return startNode(t, rm, config)
}

var testApp = ids.App{Cluster: 1700000000000, Seq: 1}

func (n *testNode) claims() *heddlev1.ContainerClaims { return n.claimsIn(testApp, "alice") }

func (n *testNode) claimsIn(app ids.App, user string) *heddlev1.ContainerClaims {
	id := ids.Container{Attempt: ids.Attempt{App: app, Number: 1}, Epoch: int32(n.master.epoch.Load()), Seq: n.master.sequence.Add(1)}
	return &heddlev1.ContainerClaims{
		ContainerId: id.String(), NodeId: n.info.Id, User: user, ExpiresAtMs: time.Now().Add(10 * patience).UnixMilli(),
		Size: &heddlev1.Resource{MemoryMib: 256, Vcores: 1},
	}
}

func (n *testNode) request(claims *heddlev1.ContainerClaims, spec *heddlev1.LaunchSpec) *heddlev1.LaunchRequest {
	token, err := auth.SignContainer(n.master.authority.NodeKey(claims.NodeId), claims)
	require.NoError(n.t, err)
	return &heddlev1.LaunchRequest{Token: token, Spec: spec}
}

func (n *testNode) try(claims *heddlev1.ContainerClaims, spec *heddlev1.LaunchSpec) error {
	_, err := n.client.Launch(context.Background(), n.request(claims, spec))
	return err
}

func (n *testNode) launchAs(claims *heddlev1.ContainerClaims, spec *heddlev1.LaunchSpec) string {
	n.t.Helper()
	require.NoError(n.t, n.try(claims, spec))
	return claims.ContainerId
}

func (n *testNode) launch(spec *heddlev1.LaunchSpec) string {
	n.t.Helper()
	return n.launchAs(n.claims(), spec)
}

func (n *testNode) exit(id string) *heddlev1.Exit {
	n.t.Helper()
	return n.master.exit(n.t, id)
}

// succeed waits for a container to exit with 0, and returns its stdout.
func (n *testNode) succeed(id string) string {
	n.t.Helper()
	exit := n.exit(id)
	require.Zero(n.t, exit.Code, exit.Diagnostics)
	return n.logOf(id, "stdout")
}

func (n *testNode) logOf(id, file string) string {
	container, err := ids.ParseContainer(id)
	require.NoError(n.t, err)
	var text strings.Builder
	request := &heddlev1.LogRequest{AppId: container.Attempt.App.String(), ContainerIds: []string{id}, Files: []string{file}}
	require.NoError(n.t, n.logs.Read(context.Background(), request, func(chunk *heddlev1.LogChunk) error {
		text.Write(chunk.Data)
		return nil
	}))
	return text.String()
}

// lines waits for a container to have printed count lines.
func (n *testNode) lines(id string, count int) []string {
	n.t.Helper()
	await(n.t, "output", func() bool { return strings.Count(n.logOf(id, "stdout"), "\n") >= count })
	return strings.Split(n.logOf(id, "stdout"), "\n")[:count]
}

func sh(script string) *heddlev1.LaunchSpec {
	return &heddlev1.LaunchSpec{Argv: []string{"sh", "-c", script}}
}

// gate lets a test decide when a container goes on.
type gate string

func newGate(t testing.TB) gate { return gate(filepath.Join(tempDir(t), "open")) }

// wait also ends with the test's directory, so that a failed test leaves no container behind.
func (g gate) wait() string {
	return fmt.Sprintf("until [ -e %s ] || [ ! -d %s ]; do sleep 0.02; done", g, filepath.Dir(string(g)))
}

func (g gate) open(t testing.TB) { writeFile(t, string(g), "", 0o644) }

// alive is false for a zombie, which only waits for its parent.
func alive(t testing.TB, pid string) bool {
	_, err := strconv.Atoi(pid)
	require.NoError(t, err)
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !slices.ContainsFunc([]string{") Z", ") X"}, func(state string) bool { return strings.Contains(string(stat), state) })
}

// inEachMode runs test with the cgroups that this host lets it make, and without any.
func inEachMode(t *testing.T, test func(t *testing.T, mode func(*Config))) {
	t.Run("cgroup", func(t *testing.T) {
		t.Parallel()
		if why := startDefault(t).runtime.Fallback; why != "" {
			t.Skipf("cgroups are not available: %v", why)
		}
		test(t, func(*Config) {})
	})
	t.Run("process tree", func(t *testing.T) {
		t.Parallel()
		test(t, func(config *Config) { config.Enforcement = "process-tree" })
	})
}
