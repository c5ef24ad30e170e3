package nm

import (
	"maps"
	"time"

	"heddle/internal/ids"
)

const (
	tidyEvery = 30 * time.Second
	// barLife is far longer than a grant lasts.
	barLife = time.Hour
	// spareLines is how much a journal may hold beyond its live records before it is rewritten.
	spareLines = 4096
)

// record changes a task under r.mu, and writes the result to its application's journal.
func (r *roster) record(t *task, change func()) error {
	t.app.mu.Lock()
	defer t.app.mu.Unlock()
	r.mu.Lock()
	change()
	now := t.taskRecord
	r.mu.Unlock()
	if now.Dir == "" {
		return nil // it was never planned, so nothing of it exists
	}
	return t.app.write(journalLine{Container: &now})
}

// forget notes that the ResourceManager has a container's exit.
func (r *roster) forget(text string) {
	r.outbox.forget(text)
	id, _ := ids.ParseContainer(text)
	r.mu.Lock()
	t := r.find(id)
	ended := t != nil && t.Exit != nil
	r.mu.Unlock()
	if ended {
		r.log.warn("record a container", r.record(t, func() { t.Forgotten = true }))
	}
}

// tidy drops the tasks that nobody can launch again or needs to hear of.
func (r *roster) tidy(now time.Time) {
	r.change(func() {
		maps.DeleteFunc(r.barred, func(_ string, b ban) bool { return now.Sub(b.since) > barLife })
		for _, p := range r.apps {
			maps.DeleteFunc(p.tasks, func(_ ids.Container, t *task) bool {
				return t.Forgotten && now.UnixMilli() > t.Claims.ExpiresAtMs && now.Sub(t.changedAt) > tidyEvery
			})
		}
	})
	for _, p := range r.allApps() {
		r.log.warn("compact a journal", r.compact(p))
	}
}

func (r *roster) compact(p *app) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.journal == nil || p.journal.lines < spareLines {
		return nil
	}
	lines := []journalLine{{App: &p.appRecord}}
	r.change(func() {
		for _, t := range p.tasks {
			if t.Dir != "" {
				lines = append(lines, journalLine{Container: new(t.taskRecord)})
			}
		}
	})
	if p.journal.lines < 2*len(lines) {
		return nil
	}
	return p.journal.rewrite(lines)
}

// detach keeps this NodeManager from touching the state that the next one will read.
func (r *roster) detach() {
	r.change(func() { r.detached = true })
	for _, p := range r.allApps() {
		p.close()
	}
}
