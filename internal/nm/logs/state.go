package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"heddle/internal/ids"
	"heddle/internal/nm/dirs"
	"heddle/internal/storage"
)

const (
	stateVersion = 1
	stateName    = "state.json"
	// trashSuffix marks the directory of an application that is wholly stored.
	trashSuffix = ".stored"
)

// state is what an application's directory cannot say by itself. See docs/formats.md.
type state struct {
	Version     int      `json:"version"`
	User        string   `json:"user"`
	StartedAtMs int64    `json:"started_at_ms"`
	Parts       int      `json:"parts,omitempty"`
	Retired     []string `json:"retired,omitempty"`
	// Files is by container ID, then by name. It leaves out files that are untouched.
	Files map[string]map[string]file `json:"files,omitempty"`
}

// create makes the application's directory. It is on a launch's path, so nothing waits for the disk.
func (a *app) create() error {
	content, err := json.Marshal(state{Version: stateVersion, User: a.user, StartedAtMs: a.startedAtMs})
	if err = errors.Join(err, makeSearchableDir(a.dir)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(a.dir, stateName), content, 0o600)
}

// save records an application's state durably, and reports whether it could.
func (l *Collector) save(a *app) bool {
	a.saving.Lock()
	defer a.saving.Unlock()
	l.mu.Lock()
	saved := state{stateVersion, a.user, a.startedAtMs, a.parts, slices.Clone(a.retired), map[string]map[string]file{}}
	containers := slices.Collect(maps.Values(a.containers))
	gone := l.apps[a.id] != a
	l.mu.Unlock()
	if gone {
		return false
	}
	for _, c := range containers {
		if files := c.touchedFiles(); len(files) > 0 {
			saved.Files[c.id.String()] = files
		}
	}
	path := filepath.Join(a.dir, stateName)
	content, err := json.Marshal(saved)
	if err == nil {
		err = storage.WriteFile(context.Background(), storage.Local().Private(), path, bytes.NewReader(content))
	}
	// Stored logs are deleted only after this, so it must not need the room that they take.
	if errors.Is(err, syscall.ENOSPC) && overwrite(path, content) == nil {
		err = nil
	}
	if err != nil {
		l.config.Logger.Warn("cannot record the state of an application's logs", zap.Stringer("app", a.id), zap.Error(err))
	}
	return err == nil
}

// overwrite replaces a JSON file within the blocks that it has, in one write.
func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	const blockBytes = 512
	if int64(len(content)) > max(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*blockBytes) {
		return syscall.ENOSPC
	}
	padding := bytes.Repeat([]byte(" "), max(0, int(info.Size())-len(content)))
	_, err = file.Write(slices.Concat(content, padding))
	return errors.Join(err, file.Sync())
}

func (c *container) touchedFiles() map[string]file {
	c.mu.Lock()
	defer c.mu.Unlock()
	touched := map[string]file{}
	for name, f := range c.files {
		if f.Listed || f.Base > 0 || f.Hole[1] > 0 {
			touched[name] = *f
		}
	}
	return touched
}

func (l *Collector) recover() error {
	entries, err := os.ReadDir(l.config.Dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), trashSuffix) {
			l.removeDir(filepath.Join(l.config.Dir, entry.Name()))
		} else if id, notApp := ids.ParseApp(entry.Name()); notApp == nil {
			err = errors.Join(err, l.recoverApp(l.newApp(id, "")))
		}
	}
	return err
}

func (l *Collector) recoverApp(a *app) error {
	saved, err := l.loadState(a)
	if err != nil {
		return err
	}
	a.user, a.startedAtMs, a.parts = saved.User, saved.StartedAtMs, saved.Parts
	entries, err := os.ReadDir(a.dir)
	if err != nil {
		return err
	}
	l.apps[a.id] = a
	for _, entry := range entries {
		id, notContainer := ids.ParseContainer(entry.Name())
		if notContainer != nil {
			continue
		}
		if slices.Contains(saved.Retired, entry.Name()) {
			l.removeDir(filepath.Join(a.dir, entry.Name()))
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		c := newContainer(a, id, int(info.Sys().(*syscall.Stat_t).Uid))
		for name, f := range saved.Files[entry.Name()] {
			c.files[name] = &f
		}
		a.containers[id] = c
	}
	for _, c := range a.containers {
		l.check(c)
	}
	return nil
}

// loadState does without a state that a crash of the host has lost. The logs are then uploaded afresh, for admins only.
func (l *Collector) loadState(a *app) (state, error) {
	path := filepath.Join(a.dir, stateName)
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state{}, err
	}
	var saved state
	err = json.Unmarshal(content, &saved)
	if saved.Version > stateVersion {
		return state{}, fmt.Errorf("%s has format %d, and this release reads up to %d: upgrade Heddle", path, saved.Version, stateVersion)
	}
	if err != nil {
		l.config.Logger.Warn("the state of an application's logs is damaged", zap.String("path", path), zap.Error(err))
		return state{StartedAtMs: a.startedAtMs}, nil
	}
	return saved, nil
}

func (l *Collector) removeDir(dir string) {
	if err := dirs.Remove(dir); err != nil {
		l.config.Logger.Warn("cannot remove logs that are stored", zap.Error(err))
	}
}
