// Package testcluster runs the real heddle binary for end-to-end tests: daemons
// as separate processes on loopback, and commands as a user would type them.
//
// A test package calls Main from TestMain. When tests run as root, everything
// runs as the account nobody, since a NodeManager never runs root's jobs.
// Under go test -race the binary has the race detector too, and any report fails the run.
package testcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	// A change to the binary must invalidate the cached results of the tests that run it.
	_ "heddle/internal/cli"
)

var (
	binDir string
	builds sync.Map // package path to a func() (string, error) that builds it once
)

// Main runs a package's tests, and then removes what they built.
func Main(m *testing.M) {
	if runtime.GOOS != "linux" {
		fmt.Println("skipped: Heddle's daemons need Linux")
		return
	}
	var err error
	if binDir, err = publicTempDir("heddle-bin-"); err != nil {
		panic(err)
	}
	if err := errors.Join(os.Mkdir(raceDir(), 0o777), os.Chmod(raceDir(), 0o777)); err != nil {
		panic(err)
	}
	code := m.Run()
	reports, _ := filepath.Glob(filepath.Join(raceDir(), "*"))
	for _, report := range reports {
		content, _ := os.ReadFile(report)
		fmt.Printf("FAIL: a process that the tests started had a data race:\n%s", content)
		code = 1
	}
	os.RemoveAll(binDir)
	os.Exit(code)
}

func raceDir() string { return filepath.Join(binDir, "races") }

// detectsRaces reports whether the tests were built with -race.
func detectsRaces() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// raceOptions has a process report where Main looks, even if it is killed, and exit without the detector's last pause.
func raceOptions() string {
	return "GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(raceDir(), "report")
}

// Binary returns the path of the heddle binary.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "heddle/cmd/heddle")
}

// Build compiles a main package, once per test run, and returns a path that every account can run.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	require.NotEmpty(t, binDir, "TestMain must call testcluster.Main")
	build, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) {
		binary := filepath.Join(binDir, path.Base(pkg))
		return binary, compile("", pkg, binary, detectsRaces())
	}))
	binary, err := build.(func() (string, error))()
	require.NoError(t, err)
	return binary
}

func compile(dir, pkg, binary string, race bool) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", fmt.Sprint("-race=", race), "-o", binary, pkg)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	if race {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return os.Chmod(binary, 0o755)
}

// ReleasedCommit is the last release, from which an upgrade must work.
const ReleasedCommit = "f148862"

// BinaryAt builds heddle as it was at an earlier commit, which the checkout's history must have.
func BinaryAt(t testing.TB, commit string) string {
	t.Helper()
	source, binary := t.TempDir(), filepath.Join(binDir, "heddle-"+commit)
	output, err := exec.Command("sh", "-c", `git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -x -C "$2"`, "sh", commit, source).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NoError(t, compile(source, "./cmd/heddle", binary, false))
	return binary
}

// publicTempDir makes a directory that every account can reach, which those of t.TempDir are not.
func publicTempDir(prefix string) (string, error) {
	parent, err := filepath.EvalSymlinks(os.TempDir())
	if err != nil {
		return "", err
	}
	for above := parent; os.Geteuid() == 0 && above != "/"; above = filepath.Dir(above) {
		if info, err := os.Stat(above); err != nil || info.Mode()&0o001 == 0 {
			parent = "/tmp"
		}
	}
	dir, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
