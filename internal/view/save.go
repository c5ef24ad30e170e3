package view

import (
	"context"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/resource"
	"heddle/internal/retry"
	"heddle/internal/statepb"
)

const (
	// saveInterval is how long ended containers are gathered. Their nodes keep them until they are saved.
	saveInterval = time.Second
	// archivedAtOnce keeps the counters' record small.
	archivedAtOnce = 2000
)

// backlog is what has yet to be saved.
type backlog struct {
	// apps have unsaved containers.
	apps []*app
	// recalled are containers that ended before this leadership, and may be in the history already.
	recalled  []*heddlev1.Container
	forgotten []ids.App
	saved     []func()
	// writing is a write that has begun, and must be repeated as it is until it succeeds.
	writing *write

	size       resource.Vector
	storedSize *statepb.Resource
}

func (b *backlog) addContainer(a *app, ended *statepb.Container) {
	if a.unsaved = append(a.unsaved, ended); !a.inBacklog {
		a.inBacklog, b.apps = true, append(b.apps, a)
	}
}

func (m *Model) noteUnsaved(u *Update) {
	b := &m.backlog
	b.recalled, b.forgotten = append(b.recalled, u.Facts.Recalled...), append(b.forgotten, u.Facts.Forgotten...)
	if u.Saved != nil {
		b.saved = append(b.saved, u.Saved)
	}
	m.scheduleSave(u.SaveNow || len(u.Facts.Recalled) > 0)
}

func (m *Model) scheduleSave(now bool) {
	b := &m.backlog
	if len(b.apps)+len(b.recalled)+len(b.forgotten)+len(b.saved) > 0 || m.archived.ContainersGranted != m.counters.ContainersGranted {
		m.unsaved.give()
		if now || len(b.forgotten) >= archivedAtOnce {
			m.saveNow.give()
		}
	}
}

func (m *Model) keepSaving(ctx context.Context) {
	for awaitWork(ctx, m.unsaved, m.saveNow, saveInterval) {
		// The loop's own writes fail for the same cause, and report it.
		_ = retry.Policy{First: 250 * time.Millisecond}.Do(ctx, retry.Always, func() error { return m.save(ctx) })
	}
}

// A write moves part of the backlog to the history.
type write struct {
	containers map[*app][]*statepb.Container
	past       *statepb.Past
	// records come after past. An application's own are deleted last, when the history and the counters have it.
	records  []statepb.Record
	archived []*app
	saved    []func()
}

// save writes the whole backlog, apart from applications beyond archivedAtOnce. Calls do not overlap.
func (m *Model) save(ctx context.Context) error {
	if err := m.finishWrite(ctx); err != nil {
		return err
	}
	m.recall(ctx)
	m.lock()
	w := m.beginWrite()
	m.mu.Unlock()
	for a, containers := range w.containers {
		w.past.Chunks = append(w.past.Chunks, history.Pack(a.id.String(), containers)...)
	}
	m.backlog.writing = w
	return m.finishWrite(ctx)
}

func (m *Model) beginWrite() *write {
	b := &m.backlog
	w := &write{containers: map[*app][]*statepb.Container{}, past: &statepb.Past{}, saved: b.saved}
	for _, a := range b.apps {
		w.containers[a], a.inBacklog = slices.Clip(a.unsaved), false
		w.records = append(w.records, TallyRecord(a.info.Id, a.tally))
	}
	var deletions []statepb.Record
	m.archived.Archived = nil
	for _, id := range b.forgotten[:min(len(b.forgotten), archivedAtOnce)] {
		a := m.apps[id]
		life := statepb.LifeOf(a.info)
		life.Nodes = statepb.UsedNodesOf(a.nodes)
		w.past.Apps, w.archived = append(w.past.Apps, &statepb.EndedApp{Life: life, Tally: a.tally}), append(w.archived, a)
		countsOf(m.archived, a.firstQueue).Submitted++
		countEnd(m.archived, a.info)
		m.archived.Archived = append(m.archived.Archived, a.info.Id)
		deletions = append(deletions, statepb.Record{Key: cluster.AppKey(a.info.Id)}, statepb.Record{Key: tallyPrefix + a.info.Id})
	}
	if len(b.apps)+len(w.archived) > 0 || m.archived.ContainersGranted != m.counters.ContainersGranted {
		m.archived.ContainersGranted, m.archived.ContainersPreempted = m.counters.ContainersGranted, m.counters.ContainersPreempted
		w.records = append(append(w.records, statepb.NewRecord(countersKey, m.archived)), deletions...)
	}
	b.apps, b.saved, b.forgotten = nil, nil, b.forgotten[len(w.archived):]
	return w
}

func (m *Model) finishWrite(ctx context.Context) error {
	w := m.backlog.writing
	if w == nil {
		return nil
	}
	if len(w.records) > 0 {
		if err := m.opts.History.Append(ctx, w.past, w.records); err != nil {
			return err
		}
	}
	m.backlog.writing = nil
	m.mu.Lock()
	for a, containers := range w.containers {
		a.unsaved = append([]*statepb.Container(nil), a.unsaved[len(containers):]...)
	}
	for _, a := range w.archived {
		delete(m.apps, a.id)
		m.byAge.Delete(a)
	}
	m.scheduleSave(false)
	m.mu.Unlock()
	for _, saved := range w.saved {
		saved()
	}
	return nil
}

// recall adds the recalled containers that the history does not have. While that cannot be read, they wait.
func (m *Model) recall(ctx context.Context) {
	m.lock()
	recalled := m.backlog.recalled
	m.mu.Unlock()
	if len(recalled) == 0 || !m.opts.History.Loaded() {
		return
	}
	known, read := map[ids.Container]bool{}, map[ids.App]bool{}
	for _, k := range recalled {
		id, _ := ids.ParseContainer(k.Id)
		if app := id.Attempt.App; !read[app] {
			if read[app] = true; m.noteRecorded(ctx, app, known) != nil {
				return
			}
		}
	}
	m.lock()
	defer m.mu.Unlock()
	for app := range read {
		if a := m.apps[app]; a != nil {
			for _, k := range a.unsaved {
				known[k.ID(app)] = true
			}
		}
	}
	for _, k := range recalled {
		id, _ := ids.ParseContainer(k.Id)
		if a := m.apps[id.Attempt.App]; a != nil && !known[id] {
			known[id] = true
			m.addEnded(a, k.Usage.GetPeakMemoryBytes(), statepb.ContainerOf(id, k))
		}
	}
	m.backlog.recalled = m.backlog.recalled[len(recalled):]
}

// noteRecorded marks in known those of an application's containers that the history has.
func (m *Model) noteRecorded(ctx context.Context, app ids.App, known map[ids.Container]bool) error {
	chunks, err := m.opts.History.Chunks(ctx, app)
	for _, chunk := range chunks {
		containers, _ := history.Unpack(chunk) // What is damaged is not known.
		for _, k := range containers {
			known[k.ID(app)] = true
		}
	}
	return err
}
