package nm

import (
	"path/filepath"
	"sync"

	"heddle/internal/ids"
	"heddle/internal/nm/container"
)

// scratchName is an application's entry in LOCAL_DIRS, beside its containers' directories.
const scratchName = "scratch"

// app is an application that has had a container on this node.
type app struct {
	id ids.App
	// work counts its tasks until they are cleaned up.
	work sync.WaitGroup

	// Guarded by roster.mu. tasks also holds ended ones, until they cannot be launched again.
	tasks    map[ids.Container]*task
	finished bool
	// memory is the bytes that its running tasks have, and mostMemory the most that they ever had together.
	memory, mostMemory int64

	// images has the digest that it uses for each reference.
	images sync.Map

	// mu orders writes to the journal, and is taken before roster.mu. The record
	// is set when prepared is, and only its ServiceData and Evicted change after that.
	mu sync.Mutex
	appRecord
	prepared bool
	// namespaces are set before its first launch, if the node gives it any.
	namespaces *container.Namespaces
	// journal is nil once nothing more may be written.
	journal *journal
}

func newApp(id ids.App, journals string) *app {
	path := filepath.Join(journals, id.String())
	return &app{id: id, tasks: map[ids.Container]*task{}, journal: &journal{path: path}}
}

func (p *app) scratchDirs() []string {
	scratch := make([]string, len(p.Dirs))
	for i, dir := range p.Dirs {
		scratch[i] = filepath.Join(dir, scratchName)
	}
	return scratch
}

// write needs p.mu.
func (p *app) write(line journalLine) error {
	if p.journal == nil || !p.prepared {
		return nil
	}
	return p.journal.append(line)
}

// close ends its journal, and lets go of its namespaces.
func (p *app) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.journal != nil {
		p.journal.close()
		p.journal = nil
	}
	if p.namespaces != nil {
		p.namespaces.Close()
	}
}
