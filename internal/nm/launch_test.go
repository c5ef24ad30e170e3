//go:build linux

package nm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/service"
)

func TestLaunchNeedsACurrentTokenForThisNode(t *testing.T) {
	t.Parallel()
	rm := startRM(t)
	rm.epoch.Store(2)
	n := startNode(t, rm, rm.config(t))
	for want, spoil := range map[string]func(*heddlev1.ContainerClaims){
		"not issued for this node": func(c *heddlev1.ContainerClaims) { c.NodeId = "other:1" },
		"has expired":              func(c *heddlev1.ContainerClaims) { c.ExpiresAtMs = 1 },
		"before the ResourceManager restarted": func(c *heddlev1.ContainerClaims) {
			c.ContainerId = strings.Replace(c.ContainerId, "_e02_", "_e01_", 1)
		},
	} {
		claims := n.claims()
		spoil(claims)
		require.ErrorContains(t, n.try(claims, sh("true")), want)
	}
	_, err := n.client.Launch(context.Background(), &heddlev1.LaunchRequest{Spec: sh("true")})
	require.Equal(t, codes.PermissionDenied, status.Code(err))
	_, err = n.client.Stop(context.Background(), &heddlev1.StopRequest{})
	require.Equal(t, codes.PermissionDenied, status.Code(err))
	require.Equal(t, codes.InvalidArgument, status.Code(n.try(n.claims(), nil)))
}

func TestRepeatedLaunchRunsOnce(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	claims, count := n.claims(), filepath.Join(tempDir(t), "count")
	spec := sh("echo ran >> " + count)
	failures := make(chan error, 4)
	for range cap(failures) {
		go func() { failures <- n.try(claims, spec) }()
	}
	for range cap(failures) {
		require.NoError(t, <-failures)
	}
	n.succeed(claims.ContainerId)
	require.NoError(t, n.try(claims, spec))
	require.Equal(t, "ran\n", n.succeed(n.launch(sh("cat "+count))))
}

func TestEveryStopIsAnswered(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	unborn, ended := n.claims(), n.launch(sh("exit 5"))
	n.exit(ended)
	n.master.send(t, &heddlev1.NodeCommand{Stops: []*heddlev1.Exit{
		{ContainerId: unborn.ContainerId, Code: heddlev1.ExitPreempted}, {ContainerId: ended, Code: heddlev1.ExitPreempted},
	}})
	require.EqualValues(t, heddlev1.ExitPreempted, n.exit(unborn.ContainerId).Code)
	require.EqualValues(t, 5, n.exit(ended).Code)
	require.Equal(t, codes.FailedPrecondition, status.Code(n.try(unborn, sh("true"))))
}

func TestStopsRacingLaunchesLeaveNothing(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		var all []string
		for range 20 {
			claims := n.claims()
			all = append(all, claims.ContainerId)
			n.master.send(t, &heddlev1.NodeCommand{Launches: []*heddlev1.LaunchRequest{n.request(claims, sh("sleep 600"))}})
			n.master.send(t, &heddlev1.NodeCommand{Stops: []*heddlev1.Exit{{ContainerId: claims.ContainerId, Code: heddlev1.ExitKilledByRM}}})
		}
		for _, id := range all {
			require.EqualValues(t, heddlev1.ExitKilledByRM, n.exit(id).Code)
		}
		n.finish(testApp)
	})
}

func TestMasterThatCannotLaunchIsReportedAsAnExit(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	claims := n.claims()
	n.master.send(t, &heddlev1.NodeCommand{Launches: []*heddlev1.LaunchRequest{n.request(claims, nil)}})
	exit := n.exit(claims.ContainerId)
	require.EqualValues(t, heddlev1.ExitInvalid, exit.Code)
	require.Equal(t, "the container has no command", exit.Diagnostics)
}

// finish ends an application, and waits until nothing of it is left on the node.
func (n *testNode) finish(app ids.App) {
	n.t.Helper()
	n.master.send(n.t, &heddlev1.NodeCommand{FinishedApps: []string{app.String()}})
	await(n.t, "the logs to be stored", func() bool {
		return slices.ContainsFunc(n.master.sofar().logs, func(s *heddlev1.LogStatus) bool { return s.AppId == app.String() && s.State.Final() })
	})
	await(n.t, "the files to go", func() bool {
		left := false
		for _, root := range append([]string{n.config.DataDir}, n.config.LocalDirs...) {
			_ = filepath.WalkDir(root, func(path string, _ os.DirEntry, _ error) error {
				left = left || strings.Contains(path, strings.TrimPrefix(app.String(), "application"))
				return nil
			})
		}
		return !left
	})
}

func TestFinishedApplicationLeavesNothing(t *testing.T) {
	t.Parallel()
	roots := []string{tempDir(t), tempDir(t)}
	n := startDefault(t, func(config *Config) { config.LocalDirs = roots })
	litter := `mkdir -p a/b; touch a/b/c; chmod 0 a/b a; for d in $(echo $LOCAL_DIRS | tr , ' '); do touch $d/out; done; echo $PWD`
	places := n.succeed(n.launch(sh(litter))) + n.succeed(n.launch(sh(litter)))
	require.True(t, strings.Contains(places, roots[0]) && strings.Contains(places, roots[1]), places)
	straggler := n.launch(sh("sleep 600"))
	n.finish(testApp)
	require.EqualValues(t, heddlev1.ExitAppFinished, n.exit(straggler).Code)
	require.ErrorContains(t, n.try(n.claims(), sh("true")), "its application has ended")
}

func TestFinishedApplicationRunsAgainAfterARestore(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	n.succeed(n.launch(sh("true")))
	n.finish(testApp)
	await(t, "its removal", func() bool { return len(n.roster.allApps()) == 0 })

	epoch := n.master.epoch.Add(100)
	n.master.disconnect()
	await(t, "the restored leader", func() bool { return n.rm.welcome.Load().Epoch == epoch })
	require.Equal(t, "again\n", n.succeed(n.launch(sh("echo again"))))

	n.finish(testApp)
	require.ErrorContains(t, n.try(n.claims(), sh("true")), "its application has ended")
}

// echoService answers connections that begin with "ping", and notes what it is told.
type echoService struct {
	listener net.Listener
	mu       sync.Mutex
	told     []string
}

func (*echoService) Name() string   { return "echo" }
func (s *echoService) Close() error { return s.listener.Close() }

func (s *echoService) Start(host service.Host) error {
	s.listener = host.Listen("ping")
	go func() {
		for conn, err := s.listener.Accept(); err == nil; conn, err = s.listener.Accept() {
			_, _ = io.CopyN(conn, conn, int64(len("ping pong")))
			conn.Close()
		}
	}()
	return nil
}

func (s *echoService) note(text string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.told = append(s.told, text)
	return s.told
}

func (s *echoService) AddApp(app service.App) ([]byte, error) {
	s.note(fmt.Sprintf("add %s %s %d", app.User, app.Data, len(app.LocalDirs)))
	return []byte("answer"), nil
}

func (s *echoService) RemoveApp(ids.App) { s.note("remove") }

func TestServiceSharesThePortAndHearsOfApplications(t *testing.T) {
	t.Parallel()
	rm, echo := startRM(t), &echoService{}
	config := rm.config(t)
	config.Bind = "127.0.0.78"
	n := startNode(t, rm, config, echo)
	conn, err := net.Dial("tcp", n.info.Id)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "ping pong")
	echoed, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "ping pong", string(echoed))

	spec := sh("true")
	spec.ServiceData = map[string][]byte{"echo": []byte("key")}
	response, err := n.client.Launch(context.Background(), n.request(n.claims(), spec))
	require.NoError(t, err)
	require.Equal(t, "answer", string(response.ServiceData["echo"]))
	require.NoError(t, n.halt())

	restarted := &echoService{}
	startNode(t, rm, config, restarted).finish(testApp)
	require.Equal(t, []string{"add alice key 1", "remove", "end"}, restarted.note("end"))
}
