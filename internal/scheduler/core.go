package scheduler

import (
	"math"
	"time"

	"heddle/internal/queues"
	"heddle/internal/resource"
)

// core is what all parts of one scheduler share: settings, time, queues and partitions.
type core struct {
	cfg     *queues.Config
	catalog *resource.Catalog
	minimum resource.Vector // asks are rounded up to a multiple of it
	largest resource.Vector // the most of each resource that any node has had

	now      time.Time
	clock    instant // now
	serial   int64
	lastGang int64 // the number of the latest

	root       *queue
	queues     map[string]*queue
	partitions []*partition
	labels     map[string]*partition
	hosts      places // by host name and by node ID
	racks      places
	apps       orderedSet[*App] // in order of submission
	activator  activator

	freed     []*Node // nodes with new room, not yet offered
	decisions Decisions

	spareAsks         pool[ask]
	spareReservations pool[reservation]
}

// instant is a time in Unix nanoseconds, for the many places that only compare times.
type instant int64

// never is later than any time. It also stands for a time that is not known.
const never = instant(math.MaxInt64)

func (t instant) add(d time.Duration) instant { return t + instant(d) }

func (t instant) since(earlier instant) time.Duration { return time.Duration(t - earlier) }

// timeOf converts an instant, with the zero time for never.
func (c *core) timeOf(t instant) time.Time {
	if t == never {
		return time.Time{}
	}
	return c.now.Add(t.since(c.clock))
}

func (c *core) setTime(now time.Time) { c.now, c.clock = now, instant(now.UnixNano()) }

func (c *core) nextSerial() int64 {
	c.serial++
	return c.serial
}

// counted returns the part of a size that decisions take into account.
func (c *core) counted(size resource.Vector) resource.Vector {
	if c.cfg.MemoryOnly {
		size[resource.VCores] = 0
	}
	return size
}

// vector converts an amount whose names are declared, with absent for the resources it leaves out.
func (c *core) vector(amount queues.Amount, absent int64) (v resource.Vector) {
	for i := range v {
		v[i] = absent
	}
	if len(amount) == 0 {
		return v
	}
	for i, name := range c.catalog.Names() {
		if quantity, ok := amount[name]; ok {
			v[i] = quantity
		}
	}
	return v
}

// leastMemoryMiB bounds how many containers a node can be given.
const leastMemoryMiB = 32

// rounded returns the size that is granted for an ask.
func (c *core) rounded(q *queue, asked resource.Vector) (size resource.Vector) {
	for i, step := range c.minimum {
		size[i] = max(asked[i], min(toMultiple(max(asked[i], step), step), q.maxSize[i]))
	}
	size[resource.Memory] = max(size[resource.Memory], min(leastMemoryMiB, q.maxSize[resource.Memory]), 1)
	return size
}
