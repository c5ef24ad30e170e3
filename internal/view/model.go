// Package view is the read model: the one account of the cluster that the CLI, the web UI, REST,
// metrics and the Hadoop gateway all read. It never asks the scheduling loop for anything.
//
// The loop hands it the core's facts once they are durable, and nodes their usage. Both only append to an
// inbox. The model's own goroutine works that off, and so does any reader that comes first, so a reply is
// never older than what its caller has been told. A second goroutine moves what has ended to the history.
package view

import (
	"context"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/resource"
	"heddle/internal/statepb"
)

// gatherTime is how long facts that nobody awaits may lie in the inbox, so that one waking serves many.
const gatherTime = 20 * time.Millisecond

// Options are the parts that a Model is made from.
type Options struct {
	History *history.History
	Stored  Stored
	// Audit and Ended are called in order, on the model's goroutine.
	Audit func(cluster.Act)
	Ended func(ids.App)
}

// An Update is what the loop hands over. Each part may be empty.
type Update struct {
	Facts   cluster.Facts
	Figures *cluster.Figures
	// Saved is called once the containers that have ended so far are durable, and must not block.
	Saved func()
	// SaveNow is set if somebody waits for that.
	SaveNow bool
}

type heartbeat struct {
	nodeID string
	usage  map[string]*heddlev1.Usage
}

// Model is safe for concurrent use. What it returns is shared, and must not be changed.
type Model struct {
	opts Options

	inboxMu    sync.Mutex
	updates    []*Update
	heartbeats []heartbeat
	// filled and urgent wake follow; unsaved and saveNow wake keepSaving.
	filled, urgent, unsaved, saveNow signal

	mu      sync.Mutex
	catalog resource.Catalog
	// apps are those in memory: the live and the recently ended. byAge has the same.
	apps  map[ids.App]*app
	byAge *btree.BTreeG[*app]
	live  map[ids.App]*app
	nodes map[string]*node
	// nodeOrder has the same nodes, by ID.
	nodeOrder btree.Map[string, *node]
	figures   *cluster.Figures
	// counters count every application, and archived those that have left memory.
	counters, archived *statepb.Counters
	// totals is nil after any change.
	totals   *totals
	watchers map[ids.App]map[*watcher]struct{}
	backlog  backlog
	// acts and ended have yet to be passed on.
	acts  []cluster.Act
	ended []ids.App
}

// A signal wakes one goroutine, once however often it is given.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) give() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New returns a model that is empty until its first Update, which must have Figures.
func New(opts Options) *Model {
	m := &Model{
		opts: opts, filled: newSignal(), urgent: newSignal(), unsaved: newSignal(), saveNow: newSignal(),
		apps: map[ids.App]*app{}, live: map[ids.App]*app{}, nodes: map[string]*node{}, watchers: map[ids.App]map[*watcher]struct{}{},
		byAge: btree.NewBTreeGOptions(func(a, b *app) bool { return a.id.Compare(b.id) < 0 }, btree.Options{NoLocks: true}),
	}
	m.counters, m.archived = opts.Stored.startingCounters(), opts.Stored.startingCounters()
	return m
}

// Take never waits for a reader.
func (m *Model) Take(u *Update) {
	m.inboxMu.Lock()
	m.updates = append(m.updates, u)
	m.inboxMu.Unlock()
	m.filled.give()
	if u.isUrgent() {
		m.urgent.give()
	}
}

// isUrgent reports whether a watcher may be waiting for u.
func (u *Update) isUrgent() bool {
	for i := range u.Facts.Apps {
		if u.Facts.Apps[i].Info != nil {
			return true
		}
	}
	return u.SaveNow || len(u.Facts.Logs) > 0
}

// TakeUsage takes what a node's containers use, by their IDs.
func (m *Model) TakeUsage(nodeID string, usage map[string]*heddlev1.Usage) {
	m.inboxMu.Lock()
	m.heartbeats = append(m.heartbeats, heartbeat{nodeID, usage})
	m.inboxMu.Unlock()
	m.filled.give()
}

// Run works until ctx ends. Close comes after it.
func (m *Model) Run(ctx context.Context) {
	var parts sync.WaitGroup
	parts.Go(func() { m.keepSaving(ctx) })
	parts.Go(func() { m.opts.History.Run(ctx, m.inMemory) })
	for awaitWork(ctx, m.filled, m.urgent, gatherTime) {
		m.passOn()
	}
	parts.Wait()
}

// Close passes on and saves what is left.
func (m *Model) Close(ctx context.Context) error {
	m.passOn()
	return m.save(ctx)
}

// awaitWork waits for due, and then for patience unless now comes first. It reports whether ctx goes on.
func awaitWork(ctx context.Context, due, now signal, patience time.Duration) bool {
	select {
	case <-due:
		select {
		case <-now:
		case <-time.After(patience):
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (m *Model) passOn() {
	m.lock()
	acts, ended := m.acts, m.ended
	m.acts, m.ended = nil, nil
	m.mu.Unlock()
	for _, act := range acts {
		m.opts.Audit(act)
	}
	for _, id := range ended {
		m.opts.Ended(id)
	}
}

// lock takes mu, and brings the model up to date.
func (m *Model) lock() {
	m.mu.Lock()
	m.inboxMu.Lock()
	updates, heartbeats := m.updates, m.heartbeats
	m.updates, m.heartbeats = nil, nil
	m.inboxMu.Unlock()
	for _, u := range updates {
		m.apply(u)
	}
	for _, beat := range heartbeats {
		m.applyUsage(beat)
	}
	if len(updates)+len(heartbeats) > 0 {
		m.totals = nil
	}
}

func (m *Model) apply(u *Update) {
	f := &u.Facts
	m.catalog = f.Catalog
	for _, change := range f.Nodes {
		m.nodeChanged(change)
	}
	for i := range f.Apps {
		m.appChanged(&f.Apps[i])
	}
	for _, change := range f.Logs {
		m.logsChanged(change)
	}
	for i := range f.Granted {
		m.containerGranted(&f.Granted[i])
	}
	for _, start := range f.Started {
		m.containerStarted(start)
	}
	for i := range f.Ended {
		m.containerEnded(&f.Ended[i])
	}
	if u.Figures != nil {
		m.figuresChanged(u.Figures)
	}
	m.acts = append(m.acts, f.Acts...)
	m.noteUnsaved(u)
}

func (m *Model) inMemory(id ids.App) bool {
	m.lock()
	defer m.mu.Unlock()
	return m.apps[id] != nil
}
