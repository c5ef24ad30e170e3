package testcluster

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait. It is far above what an idle machine needs.
const Patience = 2 * time.Minute

// Shell runs commands as one user, in a directory of its own that is also that user's home.
type Shell struct {
	// Dir is the commands' working directory. Every account can read it.
	Dir string
	// User is the account that commands run as.
	User string
	// Env is the whole environment of commands and daemons.
	Env []string
	// Heddle is the binary that commands and daemons are started from. It may be changed, as by an upgrade.
	Heddle string

	t testing.TB
	// account is nil when the tests do not run as root.
	account *syscall.Credential
}

// NewShell returns a shell that knows of no cluster. Whatever it starts ends with the test.
func NewShell(t testing.TB) *Shell {
	t.Helper()
	heddle := Binary(t)
	dir, err := publicTempDir("heddle-test-")
	require.NoError(t, err)
	t.Cleanup(func() {
		endProcessesIn(t, dir)
		removeAll(t, dir)
	})
	s := &Shell{Dir: dir, Heddle: heddle, t: t, Env: []string{"HOME=" + dir, "TMPDIR=" + dir, "PATH=" + binDir + ":" + os.Getenv("PATH")}}
	account, err := user.Current()
	if os.Geteuid() == 0 {
		account, err = user.Lookup("nobody")
		require.NoError(t, err)
		uid, _ := strconv.Atoi(account.Uid)
		gid, _ := strconv.Atoi(account.Gid)
		s.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	require.NoError(t, err)
	s.User = account.Username
	s.Env = append(s.Env, "USER="+s.User, raceOptions())
	s.own(dir)
	return s
}

// removeAll also removes read-only directories, such as a node's unpacked archives.
func removeAll(t testing.TB, dir string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what this fails to mend
		}
		return nil
	})
	require.NoError(t, os.RemoveAll(dir))
}

func (s *Shell) own(path string) {
	if s.account != nil {
		require.NoError(s.t, os.Chown(path, int(s.account.Uid), int(s.account.Gid)))
	}
}

// Path returns the full path of a name within Dir.
func (s *Shell) Path(name string) string { return filepath.Join(s.Dir, name) }

// Mkdir makes a directory of the user's within Dir, with its parents, and returns its path.
func (s *Shell) Mkdir(name string) string {
	s.t.Helper()
	require.NoError(s.t, os.MkdirAll(s.Path(name), 0o755))
	for dir := filepath.Clean(name); dir != "."; dir = filepath.Dir(dir) {
		s.own(s.Path(dir))
	}
	return s.Path(name)
}

// WriteFile writes a file of the user's within Dir, and returns its path. One that starts with #! is executable.
func (s *Shell) WriteFile(name, content string) string {
	s.t.Helper()
	s.Mkdir(filepath.Dir(name))
	mode := fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	require.NoError(s.t, os.WriteFile(s.Path(name), []byte(content), mode))
	s.own(s.Path(name))
	return s.Path(name)
}

// Command prepares any program to run as the user. Start runs it.
func (s *Shell) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.Dir, s.Env, processAttributes(s.account)
	return cmd
}

// Begin starts heddle with args, without waiting for it.
func (s *Shell) Begin(args ...string) *Process {
	s.t.Helper()
	return s.Start(s.Command(s.Heddle, args...))
}

// Run runs heddle with args to its end.
func (s *Shell) Run(args ...string) Result {
	s.t.Helper()
	return s.Begin(args...).Wait()
}

// OK runs heddle, requires success, and returns its stdout.
func (s *Shell) OK(args ...string) string {
	s.t.Helper()
	result := s.Run(args...)
	require.Zero(s.t, result.Status, "heddle %q\n%s", args, result)
	return result.Stdout
}

// Fails runs heddle, requires a failure, and returns its stderr.
func (s *Shell) Fails(args ...string) string {
	s.t.Helper()
	result := s.Run(args...)
	require.NotZero(s.t, result.Status, "heddle %q\n%s", args, result)
	return result.Stderr
}

// JSON runs heddle with --json added, and decodes its output into target.
func (s *Shell) JSON(target any, args ...string) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal([]byte(s.OK(append(args, "--json")...)), target))
}

// Await returns once condition holds, and fails the test after Patience.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
