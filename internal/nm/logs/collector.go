// Package logs keeps containers' logs on a node: it caps them, serves them,
// and moves them to the log store. Containers and their keeper write the files,
// so that they need no NodeManager to go on.
package logs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

// Settings is the part of a NodeManager's configuration that concerns logs.
type Settings struct {
	// ContainerCap bounds what one container's logs take on the node.
	ContainerCap resource.Size `yaml:"container_cap"`
	// RollInterval is how often a running application's new logs are uploaded.
	RollInterval time.Duration `yaml:"roll_interval"`
}

// DefaultSettings returns the settings of a node that configures none.
func DefaultSettings() Settings {
	return Settings{ContainerCap: 512 * resource.MiB, RollInterval: 15 * time.Minute}
}

// Config is what a Collector needs. Its callbacks must not block, or call the Collector.
type Config struct {
	Settings
	// Dir is the Collector's own. Containers' accounts must be able to search its parents.
	Dir    string
	NodeID string
	Logger *zap.Logger
	// OnStatus hears how aggregation goes.
	OnStatus func(*heddlev1.LogStatus)
	// OnOverLimit, if set, is asked to stop a container whose logs cannot be held within the cap.
	OnOverLimit func(container ids.Container, reason string)
}

// checkEvery is how often running containers are held to the cap.
const checkEvery = 250 * time.Millisecond

// firstLook is when followers hear of a new container. One that has ended by then is read once, and never watched.
const firstLook = 50 * time.Millisecond

// Collector holds the logs of one node.
type Collector struct {
	config  Config
	wake    chan struct{}
	watcher watcher
	// slots bounds the uploads under way.
	slots             chan struct{}
	succeeded, failed atomic.Int64

	// mu guards what follows, and the fields of apps and followers. It may be
	// taken while a container's lock is held, but not the other way round.
	mu      sync.Mutex
	apps    map[ids.App]*app
	running map[ids.Container]*container
	// appOpened is closed and replaced when an application arrives.
	appOpened chan struct{}
	target    *target
}

// app is one application's share of the node's logs.
type app struct {
	id  ids.App
	dir string
	// saving orders the writes of the state file.
	saving sync.Mutex

	user        string
	startedAtMs int64
	// parts counts the aggregates that are stored.
	parts      int
	containers map[ids.Container]*container
	// retired containers are wholly stored, but may still have a directory.
	retired   []string
	running   int
	finished  bool
	followers map[*follower]bool

	// endedBytes is what containers have left since the last upload.
	endedBytes int64
	// uploading is set while an upload is under way, and closed at its end.
	uploading chan struct{}
	rollAt    time.Time
	retryAt   time.Time
	failures  int
	status    *heddlev1.LogStatus
}

// New returns a Collector that knows the logs which an earlier one left in the
// directory. Their containers count as ended unless they are opened again.
func New(config Config) (*Collector, error) {
	if config.ContainerCap < 64*resource.KiB {
		return nil, fmt.Errorf("the logs' container_cap is %s, and must be at least 64KiB", config.ContainerCap)
	}
	if config.RollInterval < time.Second {
		return nil, fmt.Errorf("the logs' roll_interval is %s, and must be at least 1s", config.RollInterval)
	}
	l := &Collector{
		config: config, wake: make(chan struct{}, 1), slots: make(chan struct{}, 2),
		apps: map[ids.App]*app{}, running: map[ids.Container]*container{}, appOpened: make(chan struct{}),
	}
	l.watcher.changed = l.changed
	if err := makeSearchableDir(config.Dir); err != nil {
		return nil, err
	}
	return l, l.recover()
}

// makeSearchableDir makes a directory that other accounts can pass through, but not list.
func makeSearchableDir(dir string) error {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return err
	}
	return os.Chmod(dir, 0o711)
}

func (l *Collector) newApp(id ids.App, user string) *app {
	return &app{
		id: id, dir: filepath.Join(l.config.Dir, id.String()), user: user, startedAtMs: time.Now().UnixMilli(),
		containers: map[ids.Container]*container{}, followers: map[*follower]bool{}, rollAt: time.Now().Add(l.config.RollInterval),
	}
}

// Run caps and uploads logs until ctx ends.
func (l *Collector) Run(ctx context.Context) {
	var uploads sync.WaitGroup
	defer l.watcher.close()
	defer uploads.Wait()
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		for _, a := range l.claimUploads(false) {
			uploads.Go(func() { l.upload(ctx, a) })
		}
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-ticker.C:
			l.checkRunning()
		}
	}
}

func (l *Collector) checkRunning() {
	l.mu.Lock()
	running := slices.Collect(maps.Values(l.running))
	l.mu.Unlock()
	for _, c := range running {
		if reason := l.check(c); reason != "" && l.config.OnOverLimit != nil && !c.reported.Swap(true) {
			l.config.OnOverLimit(c.id, reason)
		}
	}
}

// Open returns a container's log directory, which belongs to the given account.
// Only that account's regular files count as logs. Opening again is harmless.
func (l *Collector) Open(id ids.Container, user string, uid, gid int) (string, error) {
	c, err := l.register(id, user, uid)
	if err != nil {
		return "", fmt.Errorf("make the log directory: %w", err)
	}
	if err = os.Mkdir(c.dir, 0o700); errors.Is(err, os.ErrExist) {
		err = nil
	}
	if err == nil && uid != os.Geteuid() {
		err = os.Chown(c.dir, uid, gid)
	}
	if err != nil {
		l.Close(id)
		return "", fmt.Errorf("make the log directory: %w", err)
	}
	time.AfterFunc(firstLook, func() { l.changedIfRunning(c) })
	return c.dir, nil
}

func (l *Collector) register(id ids.Container, user string, uid int) (*container, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.apps[id.Attempt.App]
	if a == nil {
		a = l.newApp(id.Attempt.App, user)
		if err := a.create(); err != nil {
			return nil, err
		}
		l.apps[a.id] = a
		close(l.appOpened)
		l.appOpened = make(chan struct{})
	}
	a.user = user
	c := a.containers[id]
	if c == nil {
		c = newContainer(a, id, uid)
		a.containers[id] = c
	}
	if l.running[id] == nil {
		l.running[id] = c
		a.running++
	}
	return c, nil
}

// Close says that a container's processes are all gone.
func (l *Collector) Close(id ids.Container) {
	l.mu.Lock()
	c := l.running[id]
	l.mu.Unlock()
	if c == nil {
		return
	}
	l.check(c)
	c.releaseOutput()
	size := c.usage()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running[id] == nil {
		return
	}
	delete(l.running, id)
	l.watcher.remove(c)
	c.app.running--
	c.app.endedBytes += size
	c.app.notify(c)
	if c.app.finished {
		signal(l.wake)
	}
}

// FinishApp uploads an application's logs once its containers are closed, and reports a final status.
func (l *Collector) FinishApp(id ids.App) {
	l.mu.Lock()
	a := l.apps[id]
	if a != nil {
		a.finished = true
		for f := range a.followers {
			signal(f.wake)
		}
		signal(l.wake)
	}
	l.mu.Unlock()
	if a == nil {
		l.config.OnStatus(&heddlev1.LogStatus{AppId: id.String(), State: heddlev1.LogStatus_SUCCEEDED})
	}
}

// Apps returns the applications that have logs on the node.
func (l *Collector) Apps() []ids.App {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Keys(l.apps), ids.App.Compare)
}

// Uploads counts the uploads that have failed, or those that have succeeded.
func (l *Collector) Uploads(failed bool) int64 {
	if failed {
		return l.failed.Load()
	}
	return l.succeeded.Load()
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
