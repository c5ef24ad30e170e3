package nm

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/logs"
)

// recoverer takes over the applications and containers of the last NodeManager in this data directory.
type recoverer struct {
	log        logger
	outbox     *outbox
	disks      *disks
	shm        *sharedMemory
	logs       *logs.Collector
	runtime    *container.Runtime
	roster     *roster
	tenants    *tenants
	supervisor *supervisor
}

// recover runs before anything else uses the roster.
func (r *recoverer) recover() error {
	journals, err := os.ReadDir(r.roster.journals)
	if err != nil {
		return err
	}
	var adopted []func()
	for _, journal := range journals {
		id, err := ids.ParseApp(journal.Name())
		if err != nil {
			continue
		}
		resume, err := r.recoverApp(newApp(id, r.roster.journals))
		if err != nil {
			return fmt.Errorf("recover %s: %w", id, err)
		}
		adopted = append(adopted, resume...)
	}
	r.runtime.EndAdoption()
	r.sweep()
	if len(adopted) > 0 {
		r.log.Info("adopted the containers of the last NodeManager", zap.Int("containers", len(adopted)))
	}
	// Only now, with every pin on the cache restored, may any be released.
	for _, resume := range adopted {
		go resume()
	}
	return nil
}

// recoverApp returns what resumes each container that had not ended.
func (r *recoverer) recoverApp(p *app) (resume []func(), err error) {
	file, err := os.Open(p.journal.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	stored, err := readJournal(file)
	if err != nil {
		return nil, err
	}
	if stored.damaged > 0 {
		r.log.Warn("skipped damaged records", zap.String("file", file.Name()), zap.Int("records", stored.damaged))
	}
	if stored.app != nil && len(stored.app.Dirs) > 0 {
		p.appRecord, p.prepared = *stored.app, true
		if p.ServiceData == nil {
			p.ServiceData = map[string][]byte{}
		}
		_, err := r.tenants.tellServices(p)
		r.log.warn(fmt.Sprint("restore ", p.id), err)
	}
	// Whatever it has in shared memory was allowed it.
	r.roster.apps[p.id], p.mostMemory = p, dirs.Size(r.shm.dirOf(p.id))
	for name, record := range stored.containers {
		id, err := ids.ParseContainer(name)
		switch {
		case err != nil:
		case record.Exit != nil:
			r.recoverEnded(p, id, record)
		default:
			resume = append(resume, r.adopt(p, id, record))
		}
	}
	return resume, nil
}

func (r *recoverer) recoverEnded(p *app, id ids.Container, record *taskRecord) {
	t := &task{id: id, app: p, taskRecord: *record, changedAt: time.Now()}
	p.tasks[id] = t
	if !t.Forgotten {
		r.outbox.exited(t.Exit)
	}
	// The directory goes last, so without it nothing is left.
	if _, err := os.Lstat(t.Dir); err == nil {
		r.supervisor.clear(t, r.runtime.Adopt(t.Process))
	}
}

func (r *recoverer) adopt(p *app, id ids.Container, record *taskRecord) (resume func()) {
	abort := func(why string) { record.Stop = &heddlev1.Exit{Code: heddlev1.ExitAborted, Diagnostics: why} }
	switch {
	case record.Stop != nil:
	case record.Process.Boot != r.runtime.Boot:
		abort("its host restarted")
	case record.Process.Keeper == "" && record.Process.PID == 0:
		abort("its NodeManager restarted while it was being launched")
	case !p.prepared:
		abort("its NodeManager's record of the application was damaged")
	}
	t := r.roster.add(p, id, *record)
	if t.Stop != nil {
		t.cancel()
	}
	t.process = r.runtime.Adopt(t.Process)
	t.Process, t.adopted = t.process.Handle(), true
	r.log.warn("restore the limits of "+t.Claims.ContainerId, r.runtime.RestoreLimits(t.Process))
	r.roster.devices.mark(t.Devices, true)
	r.disks.cache.Pin(t.Cached...)
	logDir, err := r.logs.Open(id, t.Claims.User, t.Process.UID, p.Account.GID)
	r.log.warn("open the logs of "+t.Claims.ContainerId, err)
	r.logs.HoldOutput(id)
	return func() { r.supervisor.await(t, t.process, logDir) }
}

// sweep removes the directories of applications that have no journal.
func (r *recoverer) sweep() {
	for _, root := range append(r.disks.roots(), r.shm.root) {
		entries, _ := os.ReadDir(root)
		for _, entry := range entries {
			if id, err := ids.ParseApp(entry.Name()); err == nil && r.roster.apps[id] == nil {
				r.log.warn("remove the files of "+entry.Name(), dirs.Remove(filepath.Join(root, entry.Name())))
			}
		}
	}
}
