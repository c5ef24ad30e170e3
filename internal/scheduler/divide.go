package scheduler

import (
	"heddle/internal/queues"
	"heddle/internal/resource"
)

// resize works out guarantees and maximums again where a partition's total has changed.
func (c *core) resize() {
	for _, p := range c.partitions {
		if p.resized {
			p.redivide()
		}
	}
}

func (p *partition) redivide() {
	p.resized, p.resizedAt, p.changed, p.gangs.stale = false, p.clock, true, true
	var whole fractions
	for i, amount := range p.total {
		whole[i] = float64(amount)
	}
	p.root.spec = p.cfg.Root.Share
	p.divide(p.root, whole, whole)
	p.whole, p.asMemory = p.root.entitled, fractions{}
	for i, amount := range p.whole {
		if amount > 0 {
			p.asMemory[i] = p.whole[resource.Memory] / amount
		}
	}
	p.gate.changed(true)
	p.awaitingNodes.wake()
	p.root.each(func(h *share) {
		h.load, h.nodesChanged = h.loadAt(&h.used), true
		h.unblock()
		h.parked.wake()
		h.reviewUsers()
		p.activator.retry(h)
	})
}

// divide gives h its guarantee and maximum, and divides them among its children.
func (p *partition) divide(h *share, guarantee, maximum fractions) {
	h.capped = false
	for i := range guarantee {
		guarantee[i] = min(guarantee[i], maximum[i])
		h.guarantee[i] = roundDown(guarantee[i])
		// Rounding up lets a small queue have one of the few vcores or GPUs.
		h.maximum[i], h.limit[i] = roundUp(maximum[i]), unlimited
		if h.parent != nil && h.maximum[i] < h.parent.maximum[i] {
			h.limit[i], h.capped = h.maximum[i], true
		}
	}
	h.entitled = guarantee
	if p.cfg.MemoryOnly {
		h.entitled[resource.VCores] = 0
	}
	specs := p.cfg.ChildShares(h.queue.Queue, h.partition.label)
	for len(specs) < len(h.children) { // removed queues come last
		specs = append(specs, queues.Share{Capacity: queues.Percent(0), Maximum: queues.Percent(100)})
	}
	for i, part := range p.guarantees(guarantee, specs) {
		h.children[i].spec = specs[i]
		p.divide(h.children[i], part, p.ceiling(maximum, specs[i].Maximum))
	}
}

// guarantees divides a parent's guarantee: absolute amounts first, scaled down if
// there is too little, then percentages of what is left, then weights.
func (p *partition) guarantees(whole fractions, specs []queues.Share) []fractions {
	parts := make([]fractions, len(specs))
	var absolute fractions
	sums := map[queues.Mode]float64{}
	for c, spec := range specs {
		sums[spec.Capacity.Mode] += spec.Capacity.Value
		if spec.Capacity.Mode == queues.Absolute {
			parts[c] = p.absolute(whole, spec.Capacity.Amount)
			for i := range absolute {
				absolute[i] += parts[c][i]
			}
		}
	}
	for c, spec := range specs {
		for i := range whole {
			left := max(whole[i]-absolute[i], 0)
			switch {
			case spec.Capacity.Mode == queues.Percentage:
				parts[c][i] = left * spec.Capacity.Value / max(sums[queues.Percentage], 100)
			case spec.Capacity.Mode == queues.Weight && spec.Capacity.Value > 0:
				parts[c][i] = left * max(1-sums[queues.Percentage]/100, 0) * spec.Capacity.Value / sums[queues.Weight]
			case absolute[i] > whole[i]:
				parts[c][i] *= whole[i] / absolute[i]
			}
		}
	}
	return parts
}

// absolute converts an absolute guarantee. Of a resource that it leaves out, the
// queue gets the same part as of the first one that it names.
func (p *partition) absolute(whole fractions, amount queues.Amount) (part fractions) {
	given := p.vector(amount, -1)
	proportion := 0.0
	for i := range given {
		if given[i] >= 0 && whole[i] > 0 {
			proportion = float64(given[i]) / whole[i]
			break
		}
	}
	for i := range given {
		part[i] = float64(given[i])
		if given[i] < 0 {
			part[i] = whole[i] * proportion
		}
	}
	return part
}

// ceiling returns a queue's maximum, given its parent'p.
func (p *partition) ceiling(parent fractions, maximum queues.Capacity) fractions {
	given := p.vector(maximum.Amount, unlimited)
	for i := range parent {
		if maximum.Mode == queues.Percentage {
			parent[i] *= maximum.Value / 100
		}
		parent[i] = min(parent[i], float64(given[i]))
	}
	return parent
}
