package nm

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
)

// roster knows the node's applications and tasks, and decides which may begin.
type roster struct {
	log    logger
	nodeID string
	// journals is the directory of the applications' journals.
	journals string
	outbox   *outbox
	// work counts containers and clean-ups under way.
	work sync.WaitGroup
	// busy is set whenever a container begins or ends.
	busy atomic.Bool

	// mu guards what follows, and the changing fields of applications and tasks. No I/O happens under it.
	mu   sync.Mutex
	apps map[ids.App]*app
	// running holds the tasks that have not ended.
	running map[ids.Container]*task
	// barred holds the IDs of containers and applications that may no longer be launched.
	barred  map[string]ban
	devices devices
	// stopping refuses launches. Once detached, the next NodeManager answers for the containers.
	stopping, detached bool
}

// A ban is an entry of roster.barred.
type ban struct {
	since time.Time
	// epoch is that of the ResourceManager which said that an application had ended.
	epoch int64
}

func newRoster(log logger, nodeID, journals string, outbox *outbox, resources map[string]int) *roster {
	return &roster{
		log: log, nodeID: nodeID, journals: journals, outbox: outbox, devices: newDevices(resources),
		apps: map[ids.App]*app{}, running: map[ids.Container]*task{}, barred: map[string]ban{},
	}
}

// change runs under the lock.
func (r *roster) change(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// inspect runs look under the lock.
func (r *roster) inspect(look func(apps map[ids.App]*app, running map[ids.Container]*task)) {
	r.change(func() { look(r.apps, r.running) })
}

// find needs r.mu.
func (r *roster) find(id ids.Container) *task {
	if p := r.apps[id.Attempt.App]; p != nil {
		return p.tasks[id]
	}
	return nil
}

// view describes a container, or returns nil if it is not known here.
func (r *roster) view(id ids.Container) *heddlev1.Container {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.find(id)
	if t == nil {
		return nil
	}
	view := &heddlev1.Container{
		Id: t.Claims.ContainerId, State: heddlev1.Container_RUNNING,
		Size: t.Claims.Size, Priority: t.Claims.Priority, RequestId: t.Claims.RequestId, Usage: t.usage,
		StartedAtMs: t.StartedAtMs, FinishedAtMs: t.FinishedAtMs,
	}
	if t.Exit != nil {
		view.State, view.ExitCode, view.Diagnostics, view.Usage = heddlev1.Container_COMPLETE, t.Exit.Code, t.Exit.Diagnostics, t.Exit.Usage
	}
	return view
}

// usage returns the latest measurements, by container ID.
func (r *roster) usage() map[string]*heddlev1.Usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	usage := make(map[string]*heddlev1.Usage, len(r.running))
	for _, t := range r.running {
		if t.usage != nil {
			usage[t.Claims.ContainerId] = t.usage
		}
	}
	return usage
}

func (r *roster) allApps() []*app {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.apps))
}

func (r *roster) runningOf(p *app) (tasks []*task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.running {
		if t.app == p {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// admit returns the task for claims, which is fresh unless this launch is a repeat. stale says why
// a fresh one must be refused, if it must. The caller holds up the application's removal until it calls app.work.Done.
func (r *roster) admit(id ids.Container, claims *heddlev1.ContainerClaims, stale string) (t *task, fresh bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.find(id); t != nil && !t.app.finished {
		t.app.work.Add(1)
		return t, false, nil
	}
	if err := r.refuse(id, stale); err != nil {
		return nil, false, err
	}
	units, err := r.devices.take(claims.Size.GetNamed())
	if err != nil {
		return nil, false, status.Error(codes.FailedPrecondition, err.Error())
	}
	p := r.apps[id.Attempt.App]
	if p == nil {
		p = newApp(id.Attempt.App, r.journals)
		r.apps[p.id] = p
	}
	p.work.Add(1)
	return r.add(p, id, taskRecord{Claims: claims, Devices: units, StartedAtMs: time.Now().UnixMilli()}), true, nil
}

// refuse needs r.mu.
func (r *roster) refuse(id ids.Container, reason string) error {
	switch {
	case r.stopping:
		return status.Errorf(codes.Unavailable, "node %s is stopping", r.nodeID)
	case r.appEnded(id):
		reason = "its application has ended"
	case !r.barred[id.String()].since.IsZero():
		reason = "it has been stopped"
	case reason == "":
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "%s cannot be launched: %s", id, reason)
}

// appEnded needs r.mu. A grant of a later epoch than the end comes from a restored
// backup, in which the application goes on. It may once its former files are gone.
func (r *roster) appEnded(id ids.Container) bool {
	ended, barred := r.barred[id.Attempt.App.String()]
	p := r.apps[id.Attempt.App]
	return barred && (int64(id.Epoch) <= ended.epoch || p != nil && p.finished)
}

// add needs r.mu. The supervisor must conclude the task.
func (r *roster) add(p *app, id ids.Container, record taskRecord) *task {
	t := &task{id: id, app: p, taskRecord: record, ended: make(chan struct{}), changedAt: time.Now()}
	t.stopped, t.cancel = context.WithCancel(context.Background())
	p.tasks[id], r.running[id] = t, t
	p.memory += t.memory()
	p.mostMemory = max(p.mostMemory, p.memory)
	p.work.Add(1)
	r.work.Add(1)
	r.busy.Store(true)
	return t
}

// stop ends a container, which then reports exit. One that never ran here is answered for, and barred.
func (r *roster) stop(exit *heddlev1.Exit) {
	id, _ := ids.ParseContainer(exit.ContainerId)
	r.mu.Lock()
	t := r.find(id)
	switch {
	case t == nil:
		r.barred[exit.ContainerId] = ban{since: time.Now()}
		r.outbox.exited(exit)
	case r.running[id] == nil:
		r.outbox.exited(t.Exit)
	}
	r.mu.Unlock()
	if t != nil {
		r.stopTask(t, exit)
	}
}

// stopTask does not wait. The first reason to stop is the one that is reported.
func (r *roster) stopTask(t *task, exit *heddlev1.Exit) {
	r.mu.Lock()
	first := t.Stop == nil && t.Exit == nil
	if first {
		t.Stop = exit
	}
	r.mu.Unlock()
	if first {
		go func() {
			r.log.warn("record a stop", r.record(t, func() {}))
			t.cancel()
		}()
	}
}

func (r *roster) stopOf(t *task) *heddlev1.Exit {
	r.mu.Lock()
	defer r.mu.Unlock()
	return t.Stop
}

// end reports a task whose exit is set, and frees its devices. It returns its processes' remains, if it had any.
func (r *roster) end(t *task) (process *container.Process, detached bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	process, t.process, t.changedAt = t.process, nil, time.Now()
	delete(r.running, t.id)
	t.app.memory -= t.memory()
	r.devices.mark(t.Devices, false)
	r.outbox.exited(t.Exit)
	r.busy.Store(true)
	return process, r.detached
}

// finishApp bars an application. It returns it if it is here and is now to be removed, which dropApp must end.
func (r *roster) finishApp(id ids.App, epoch int64) (p *app, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.barred[id.String()] = ban{time.Now(), epoch}
	if p = r.apps[id]; r.stopping || p == nil || p.finished {
		return nil, r.stopping || p != nil
	}
	p.finished = true
	r.work.Add(1)
	return p, true
}

func (r *roster) dropApp(p *app) {
	r.change(func() { delete(r.apps, p.id) })
	r.work.Done()
}

// close refuses further launches, and returns the tasks that must end: all, or those that have no process to be adopted by.
func (r *roster) close(all bool) (ending []*task, left int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping = true
	for _, t := range r.running {
		if all || t.process == nil {
			ending = append(ending, t)
		}
	}
	return ending, len(r.running) - len(ending)
}
