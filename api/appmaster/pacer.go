package appmaster

import (
	"context"
	"sync"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/retry"
)

// setbackPause is how long a launch waits on a node that has been losing containers.
var setbackPause = retry.Policy{First: 100 * time.Millisecond, Max: 5 * time.Second}

// pacer keeps a master that retries blameless exits, as it should, from spinning on a node that causes them.
type pacer struct {
	mu sync.Mutex
	// setbacks counts, for each node, the rounds of launches in a row that it lost.
	setbacks map[string]int
	launched map[string]round
}

// round is the number of setbacks that a container's node had when it was launched.
// Containers that are lost together are thus one setback.
type round struct {
	node     string
	setbacks int
}

func newPacer() *pacer { return &pacer{setbacks: map[string]int{}, launched: map[string]round{}} }

// begin notes a launch, and returns the pause that must come before it.
func (p *pacer) begin(grant *heddlev1.Grant) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	setbacks := p.setbacks[grant.NodeId]
	if p.launched[grant.ContainerId] = (round{grant.NodeId, setbacks}); setbacks == 0 {
		return 0
	}
	return setbackPause.Delay(setbacks)
}

// wait fails only if ctx ends first.
func (p *pacer) wait(ctx context.Context, grant *heddlev1.Grant, pause time.Duration) (err error) {
	if pause > 0 {
		if err = retry.Sleep(ctx, pause); err != nil {
			// The grant may have expired meanwhile, and a longer pause would only lose the next one too.
			p.settle(grant.ContainerId, func(r round) { delete(p.setbacks, r.node) })
		}
	}
	return err
}

// released is for a container whose exit will say nothing of its node.
func (p *pacer) released(containerID string) { p.settle(containerID, func(round) {}) }

func (p *pacer) hear(exits []*heddlev1.Exit) {
	for _, exit := range exits {
		p.settle(exit.ContainerId, func(r round) {
			switch {
			case exit.Code == heddlev1.ExitAborted || exit.Code == heddlev1.ExitDisksFailed:
				p.setbacks[r.node] = max(p.setbacks[r.node], r.setbacks+1)
			case !exit.Blameless():
				delete(p.setbacks, r.node)
			}
		})
	}
}

// settle forgets a container, and lets its round count if it was launched.
func (p *pacer) settle(containerID string, count func(round)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r, launched := p.launched[containerID]; launched {
		delete(p.launched, containerID)
		count(r)
	}
}
