package nm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"heddle/internal/ids"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
)

// sharedMemory gives each application a /dev/shm of its own: a directory
// of the host's, so that it outlasts the NodeManager and its keeper.
type sharedMemory struct {
	// root holds those directories, and is empty if containers get the host's /dev/shm.
	root string
	// mu orders claims of root.
	mu sync.Mutex
}

// newSharedMemory also says why containers get the host's, if they do.
func newSharedMemory(config *Config, name string) (*sharedMemory, error) {
	if os.Geteuid() != 0 {
		return &sharedMemory{}, errors.New("the NodeManager does not run as root")
	}
	hosts, err := filepath.EvalSymlinks(container.SharedMemory)
	if err != nil {
		return &sharedMemory{}, err
	}
	for _, dir := range append([]string{config.DataDir}, config.LocalDirs...) {
		if resolved, _ := filepath.EvalSymlinks(dir); strings.HasPrefix(resolved+"/", hosts+"/") {
			return &sharedMemory{}, fmt.Errorf("it would hide %s", dir)
		}
	}
	// Root inside another container may not be allowed namespaces.
	trial, err := container.NewNamespaces(hosts, container.Handle{})
	if err != nil {
		return &sharedMemory{}, err
	}
	trial.Close()
	s := &sharedMemory{root: filepath.Join(hosts, name)}
	if err := s.claimRoot(); err != nil {
		return &sharedMemory{}, err
	}
	return s, nil
}

// claimRoot takes the name from any other account, since all may write to /dev/shm.
func (s *sharedMemory) claimRoot() error {
	if info, err := os.Lstat(s.root); err == nil && info.IsDir() && info.Sys().(*syscall.Stat_t).Uid == 0 {
		return nil
	}
	return errors.Join(os.RemoveAll(s.root), os.Mkdir(s.root, 0o700))
}

// dirOf is empty if applications have none.
func (s *sharedMemory) dirOf(id ids.App) string {
	if s.root == "" {
		return ""
	}
	return filepath.Join(s.root, id.String())
}

// open returns nil if applications have no namespaces. sibling is a container of the application that runs, if any does.
func (s *sharedMemory) open(id ids.App, sibling container.Handle) (*container.Namespaces, error) {
	if s.root == "" {
		return nil, nil
	}
	s.mu.Lock()
	err := s.claimRoot()
	s.mu.Unlock()
	if err == nil {
		err = dirs.Make(s.dirOf(id), fs.ModePerm|fs.ModeSticky)
	}
	if err != nil {
		return nil, err
	}
	return container.NewNamespaces(s.dirOf(id), sibling)
}

func (s *sharedMemory) close() {
	_ = syscall.Rmdir(s.root) // refused while applications are left
}
