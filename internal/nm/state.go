package nm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/atomicfile"
	"heddle/internal/nm/dirs"
	"heddle/internal/retry"
)

// stateVersion is the version of everything in the state directory, as docs/formats.md describes it.
const stateVersion = 2

// lockRetry waits for a process that the last NodeManager was forking, which holds its locks and ports a moment longer.
var lockRetry = retry.Policy{First: 20 * time.Millisecond, Patience: time.Second}

// nodeState is the file node.json.
type nodeState struct {
	Version int `json:"version"`
	// Port is kept, so that the node's ID is.
	Port int `json:"port,omitempty"`
	// Boot identifies the host's run in which the local directories were last used.
	Boot string `json:"boot,omitempty"`
	// CA, Key and Chain are the node's identity: the authority's fingerprint, and DER.
	CA      string            `json:"ca,omitempty"`
	Key     []byte            `json:"key,omitempty"`
	Chain   [][]byte          `json:"chain,omitempty"`
	Welcome *heddlev1.Welcome `json:"welcome,omitempty"`
}

// stateDir is the private part of a data directory.
type stateDir struct {
	path string
	lock *os.File

	mu   sync.Mutex
	node nodeState
}

func openState(dataDir string) (*stateDir, error) {
	s := &stateDir{path: filepath.Join(dataDir, "node"), node: nodeState{Version: stateVersion}}
	err := errors.Join(makePassable(dataDir), dirs.Make(s.path, 0o700))
	if err != nil {
		return nil, err
	}
	if s.lock, err = lockDir(s.path); err != nil {
		return nil, err
	}
	if err := errors.Join(s.load(), os.MkdirAll(s.journals(), 0o700), os.MkdirAll(s.statuses(), 0o700), os.MkdirAll(s.keepers(), 0o700)); err != nil {
		s.lock.Close()
		return nil, err
	}
	return s, nil
}

func (s *stateDir) file() string     { return filepath.Join(s.path, "node.json") }
func (s *stateDir) journals() string { return filepath.Join(s.path, "apps") }
func (s *stateDir) statuses() string { return filepath.Join(s.path, "status") }
func (s *stateDir) keepers() string  { return filepath.Join(s.path, "keepers") }

func (s *stateDir) load() error {
	content, err := os.ReadFile(s.file())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The version is read even if a later format gives other fields new types.
	err = json.Unmarshal(content, &s.node)
	if s.node.Version > stateVersion {
		return fmt.Errorf("%s has format %d, and this Heddle reads up to %d: run a newer Heddle", s.file(), s.node.Version, stateVersion)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged; delete it to join the cluster afresh: %w", s.file(), err)
	}
	return nil
}

func (s *stateDir) get() nodeState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.node
}

// update changes the node's state, and stores it durably.
func (s *stateDir) update(change func(*nodeState)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.node)
	s.node.Version = stateVersion
	content, err := json.MarshalIndent(s.node, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(s.file(), content, 0o600)
}

// lockDir claims dir for this NodeManager until the result is closed.
func lockDir(dir string) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	taken := func(err error) bool { return errors.Is(err, syscall.EWOULDBLOCK) }
	err = lockRetry.Do(context.Background(), taken, func() error { return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) })
	if err != nil {
		lock.Close()
		if taken(err) {
			return nil, fmt.Errorf("another NodeManager is using %s: give each its own directories", filepath.Dir(dir))
		}
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return lock, nil
}

// makePassable makes dir, or lets containers' accounts through it if it is there.
func makePassable(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return dirs.Make(dir, dirs.Passable)
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory", dir)
	case os.Geteuid() != 0 || info.Mode()&0o111 == 0o111:
		return nil
	}
	return os.Chmod(dir, info.Mode()|0o111)
}
