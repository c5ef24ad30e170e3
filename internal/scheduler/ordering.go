package scheduler

import (
	"math"

	"heddle/internal/queues"
	"heddle/internal/resource"
)

// ordering decides whose turn it is within a leaf queue. Lower ranks go first.
type ordering interface {
	// rank orders the applications of one user.
	rank(d *demand) rank
	// standing orders applications of different users. d is ranked, and is its user's first.
	standing(d *demand) rank
	// followsUse reports whether a rank changes with what the application holds.
	followsUse() bool
	// admission orders the applications that wait to become active. It is asked once for each.
	admission(a *App) rank
	// expendability orders applications for preemption, which takes from the last first.
	expendability(d *demand) rank
	// overtakes reports whether d's gang may take over the reservations of other's.
	overtakes(d, other *demand) bool
	// taskEnded is told of each container that ends by itself, other than AMs.
	taskEnded(a *Allocation)
	// age is called now and then for each demand that asks.
	age(d *demand)
}

func orderingOf(policy *queues.Policy) ordering {
	switch policy.Ordering {
	case queues.Fair:
		return fair{sizeBased: policy.SizeBasedWeight}
	case queues.LeastWork:
		return leastWork{}
	}
	return fifo{}
}

// fifo serves higher priorities first, then in order of submission.
type fifo struct{}

func (fifo) rank(d *demand) rank            { return rank{-int64(d.app.priority), d.app.serial} }
func (fifo) standing(d *demand) rank        { return d.rank }
func (fifo) followsUse() bool               { return false }
func (fifo) admission(a *App) rank          { return rank{-int64(a.priority), 0, a.serial} }
func (f fifo) expendability(d *demand) rank { return f.rank(d) }
func (fifo) overtakes(_, _ *demand) bool    { return false }

func (fifo) taskEnded(*Allocation) {}
func (fifo) age(*demand)           {}

// fair serves the application with the smallest dominant share.
type fair struct {
	fifo
	sizeBased bool
}

func (fair) followsUse() bool { return true }

func (f fair) expendability(d *demand) rank { return f.rank(d) }

func (f fair) rank(d *demand) rank {
	used := d.allocated.Add(d.reserved)
	held := d.partition.weigh(&used)
	if f.sizeBased {
		held /= max(math.Log2(float64(1+used[resource.Memory]+d.pending[resource.Memory])), 1)
	}
	return rank{int64(math.Round(held * 1024)), d.app.serial}
}
