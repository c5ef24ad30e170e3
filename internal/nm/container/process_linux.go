package container

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// relayPatience ends a relay whose pipe was handed to a process outside the container.
const relayPatience = 10 * time.Second

// Process is a container as a NodeManager has it.
type Process struct {
	family
	// keeper and heard are nil if no keeper has it.
	keeper *client
	heard  *news
	// spares is nil if it was adopted.
	spares *spares
	// closed is the Runtime's.
	closed <-chan struct{}

	mu    sync.Mutex
	usage Usage
}

// newProcess waits until the keeper has started the command, or never will.
func (r *Runtime) newProcess(h Handle, keeper *client, heard *news) *Process {
	if keeper != nil {
		select {
		case <-heard.started:
		case <-heard.ended:
		case <-keeper.gone:
		}
		if isClosed(heard.started) {
			h.PID, h.StartTicks = heard.identity.PID, heard.identity.StartTicks
		}
	}
	p := &Process{keeper: keeper, heard: heard, closed: r.closed}
	p.init(h)
	return p
}

// Handle is complete, if the command has started.
func (p *Process) Handle() Handle { return p.handle }

// Wait returns when every process is gone and all output is written. Once the command
// has exited, its keeper has died or ctx has ended, those that are left get SIGTERM, and
// SIGKILL after grace. In the last two cases, warn is called first.
// If the Runtime is closed meanwhile, the container is left as it is, and ended is false.
func (p *Process) Wait(ctx context.Context, grace time.Duration, warn func()) (result Result, ended bool) {
	if p.keeper != nil {
		defer context.AfterFunc(ctx, func() {
			warn()
			p.keeper.stop(p.handle.Name, grace)
		})()
		select {
		case <-p.heard.ended:
		case <-p.keeper.gone:
		}
	}
	switch {
	case p.keeper != nil && isClosed(p.heard.ended):
		result = p.heard.result
	case isClosed(p.closed):
		return Result{}, false
	default:
		result = p.waitAlone(ctx, grace, warn)
	}
	result.Usage = p.record(result.Usage)
	return result, true
}

// waitAlone is for a container that no keeper has. It has ended and left its result, or lost its
// keeper, or is from state format 1: then a shell stands above its command, and records the status.
func (p *Process) waitAlone(ctx context.Context, grace time.Duration, warn func()) Result {
	if p.handle.Keeper == "" {
		awaitProcess(ctx, Identity{p.handle.PID, p.handle.StartTicks}, 0)
	}
	warn()
	p.end(0, grace)
	relaying, cancel := context.WithTimeout(context.Background(), relayPatience)
	defer cancel()
	for _, relay := range p.handle.Relays {
		awaitProcess(relaying, relay, unix.SIGKILL)
	}
	var result Result
	content := []byte(readSmall(p.handle.StatusFile))
	if p.handle.Keeper != "" && json.Unmarshal(content, &result) == nil {
		return result
	}
	result = Result{Usage: p.group.final()}
	result.Known = p.handle.Keeper == "" && json.Unmarshal(content, &result.Status) == nil
	return result
}

// awaitProcess returns when a process has exited, or else sends it signal when ctx ends.
func awaitProcess(ctx context.Context, id Identity, signal unix.Signal) {
	if found := findProcess(id.PID, id.StartTicks); found != nil {
		defer found.Close()
		found.wait(ctx)
		found.signal(signal)
	}
}

// Release removes what is left of a container, once its result is on record.
func (p *Process) Release() error {
	if p.keeper != nil {
		p.keeper.forget(p.handle.Name)
	}
	// A keeper writes no status file for a container while the NodeManager that started it is there.
	if p.spares != nil {
		if isClosed(p.heard.ended) && p.spares.keep(p.handle, p.heard.result) {
			return nil
		}
		return p.group.remove()
	}
	err := os.Remove(p.handle.StatusFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, p.group.remove())
}

// Discard removes what Plan gave a container that never reached its keeper.
func Discard(h Handle) error { return cgroup{&h}.remove() }

// Members lists the processes of each container, looking through the host's at most once.
func Members(processes []*Process) [][]int {
	host := &census{}
	members := make([][]int, len(processes))
	for i, p := range processes {
		members[i] = p.group.members(host)
	}
	return members
}

// Sample measures containers, looking through the host's processes at most once.
func Sample(processes []*Process) []Usage {
	host := &census{}
	usages := make([]Usage, len(processes))
	for i, p := range processes {
		usages[i] = p.record(p.group.measure(host))
	}
	return usages
}

// record merges a measurement with the earlier ones.
func (p *Process) record(now Usage) Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usage = p.usage.then(now)
	return p.usage
}
