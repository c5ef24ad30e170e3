package nm

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
)

// task is a container on this node, from its launch until its exit is forgotten.
type task struct {
	id  ids.Container
	app *app
	// stopped ends when the task is told to stop, and ended is closed when it is reported and cleaned up.
	stopped context.Context
	cancel  context.CancelFunc
	ended   chan struct{}
	// changedAt is when it was admitted, and later when it ended.
	changedAt time.Time

	// These change under Agent.mu.
	taskRecord
	process   *container.Process
	usage     *heddlev1.Usage
	sampledAt time.Time
	// fetching stands in for Cached until all its files are in place.
	fetching []string
}

// addTask needs a.mu. A call of conclude must follow.
func (a *Agent) addTask(p *app, id ids.Container, record taskRecord) *task {
	t := &task{id: id, app: p, taskRecord: record, ended: make(chan struct{}), changedAt: time.Now()}
	t.stopped, t.cancel = context.WithCancel(context.Background())
	p.tasks[id], a.running[id] = t, t
	p.work.Add(1)
	a.work.Add(1)
	a.busy.Store(true)
	return t
}

// record changes a task under a.mu, and writes the result to its application's journal.
func (a *Agent) record(t *task, change func()) error {
	t.app.mu.Lock()
	defer t.app.mu.Unlock()
	a.mu.Lock()
	change()
	now := t.taskRecord
	a.mu.Unlock()
	if now.Dir == "" {
		return nil // it was never planned, so nothing of it exists
	}
	return t.app.write(journalLine{Container: &now})
}

// stop ends a container, which then reports exit. One that never ran here is answered for, and barred.
func (a *Agent) stop(exit *heddlev1.Exit) {
	id, _ := ids.ParseContainer(exit.ContainerId)
	a.mu.Lock()
	t := a.find(id)
	switch {
	case t == nil:
		a.barred[exit.ContainerId] = time.Now()
		a.outbox.exited(exit)
	case a.running[id] == nil:
		a.outbox.exited(t.Exit)
	}
	a.mu.Unlock()
	if t != nil {
		a.stopTask(t, exit)
	}
}

// stopTask does not wait. The first reason to stop is the one that is reported.
func (a *Agent) stopTask(t *task, exit *heddlev1.Exit) {
	a.mu.Lock()
	first := t.Stop == nil && t.Exit == nil
	if first {
		t.Stop = exit
	}
	a.mu.Unlock()
	if first {
		go func() {
			var dir string
			a.warn("record a stop", a.record(t, func() { dir = t.Dir }))
			t.leaveStopNotice(dir)
			t.cancel()
		}()
	}
}

// leaveStopNotice lets a container tell work that ended by itself from work that a signal cut short,
// whichever of its processes is signalled first. Unlike a file, a directory is never made through a link.
func (t *task) leaveStopNotice(dir string) {
	if dir != "" {
		// It fails if nothing has started yet.
		_ = t.app.Account.Do(func() error { return os.Mkdir(filepath.Join(dir, heddlev1.StopNotice), 0o700) })
	}
}

// conclude reports a task whose processes are all gone, and then removes what it left.
func (a *Agent) conclude(t *task, exit *heddlev1.Exit) {
	defer a.work.Done()
	defer t.app.work.Done()
	defer t.cancel()
	defer close(t.ended)
	exit.ContainerId, exit.Diagnostics = t.Claims.ContainerId, clip(exit.Diagnostics)
	a.logs.Close(t.id)
	a.warn("record an exit", a.record(t, func() { t.Exit = exit }))

	a.mu.Lock()
	process, detached := t.process, a.detached
	t.process, t.changedAt = nil, time.Now()
	delete(a.running, t.id)
	a.devices.mark(t.Devices, false)
	a.outbox.exited(exit)
	a.mu.Unlock()
	if detached {
		return
	}
	a.metrics.ended(exit)
	a.busy.Store(true)
	a.log.Debug("container ended", zap.String("container", exit.ContainerId), zap.Int32("code", exit.Code))
	a.removeTask(t, process)
	a.disks.cache.Release(t.Cached...)
}

func (a *Agent) removeTask(t *task, process *container.Process) {
	if process != nil {
		a.warn("remove a container's cgroup", process.Release())
	}
	// Most directories hold only an empty tmp, and two calls are then far cheaper than a walk.
	if t.Dir != "" && (syscall.Rmdir(filepath.Join(t.Dir, tmpDir)) != nil || syscall.Rmdir(t.Dir) != nil) {
		a.warn("remove a container's directory", dirs.Remove(t.Dir))
	}
}

func (a *Agent) forget(text string) {
	a.outbox.forget(text)
	id, _ := ids.ParseContainer(text)
	a.mu.Lock()
	t := a.find(id)
	ended := t != nil && t.Exit != nil
	a.mu.Unlock()
	if ended {
		a.warn("record a container", a.record(t, func() { t.Forgotten = true }))
	}
}
