package scheduler

import (
	"math"
	"time"

	"heddle/internal/resource"
)

// leastWork serves higher priorities first, then the application with the least work left.
//
// Two rules bound that. An application that has waited too long is overdue, and goes first until it has half a
// fair share. And beyond a fair share, a user is judged by all of their work, however it is split into jobs.
type leastWork struct{}

const (
	// An application is overdue once it has waited so many times as long as its work
	// would take the whole queue, and so many times as long as the queue's average task.
	patiencePerWork = 4
	patiencePerTask = 30
	longestPatience = 54 * time.Hour
	ageingInterval  = 10 * time.Second

	// Averages follow about so many of the latest tasks.
	appWindow, queueWindow = 16, 4096
	// unknownTaskSeconds stands in until a queue's first task has ended.
	unknownTaskSeconds = 60
	// recentHalfLife is how fast a user's ended jobs are forgotten.
	recentHalfLife = time.Hour
	// recentWeight is how much they count. A stream of jobs then gains about a tenth of the work that it displaces.
	recentWeight = 10

	// A job that is less than one part in smallPart of its user's work, and one of few, is judged by itself.
	fewJobs, smallPart = 4, 20
	// A user with more jobs than this, now and of late, has split their work, even if each is a gang.
	fewGangs = 16
)

// work is what is known of a demand's work. Amounts are in MiB, as partition.weigh gives them, times seconds.
type work struct {
	left, done   float64
	taskSeconds  average
	timeLimit    time.Duration // of its latest ask
	gang         bool          // its latest ask is one
	startedAt    instant       // its first task
	waitingSince instant       // it has asked without a break, and had less than a fair share
	overdue      bool
}

// average is a mean that favours the latest values.
type average struct {
	value float64
	count int
}

func (m *average) include(x float64, window int) {
	m.count = min(m.count+1, window)
	m.value += (x - m.value) / float64(m.count)
}

// userHistory is what one user's earlier jobs say about the next.
type userHistory struct {
	// logSeconds averages the logarithm of how long their latest jobs' tasks took.
	logSeconds  average
	taskSeconds float64
	// recent is the work of their ended jobs, and recentJobs their number. Both fade.
	recent, recentJobs float64
	recentAt           instant
}

func (h *userHistory) jobEnded(now instant, done float64) {
	fade := h.fade(now)
	h.recent, h.recentJobs, h.recentAt = h.recent*fade+done, h.recentJobs*fade+1, now
}

func (h *userHistory) recentWork(now instant) float64 { return h.recent * h.fade(now) }

func (h *userHistory) fade(now instant) float64 {
	if h.recentJobs == 0 {
		return 0
	}
	return math.Exp2(-float64(now-h.recentAt) / float64(recentHalfLife))
}

func (leastWork) taskEnded(a *Allocation) {
	d := a.demand
	seconds := float64(d.partition.clock-instant(a.GrantedAt)) / float64(time.Second)
	if h := d.app.history; d.work.taskSeconds.count == 0 {
		h.logSeconds.include(math.Log(max(seconds, 1)), 2)
		h.taskSeconds = math.Exp(h.logSeconds.value)
	}
	d.work.done += d.partition.weigh(&a.Size) * seconds
	d.work.taskSeconds.include(seconds, appWindow)
	d.leaf().taskSeconds.include(seconds, queueWindow)
}

func (h *share) typicalTaskSeconds() float64 {
	if h.taskSeconds.count == 0 {
		return unknownTaskSeconds
	}
	return h.taskSeconds.value
}

// expectedTaskSeconds estimates how long the demand's next task will take.
func (d *demand) expectedTaskSeconds() (seconds float64) {
	w := &d.work
	switch {
	case w.taskSeconds.count > 0:
		seconds = w.taskSeconds.value
	case w.timeLimit == 0:
		seconds = d.leaf().typicalTaskSeconds()
	case d.app.history.taskSeconds > 0: // limits are mostly far too long
		seconds = d.app.history.taskSeconds
	default:
		return w.timeLimit.Seconds()
	}
	if w.taskSeconds.count == 0 && w.startedAt != 0 {
		seconds = max(seconds, d.partition.clock.since(w.startedAt).Seconds())
	}
	if w.timeLimit > 0 {
		return min(seconds, w.timeLimit.Seconds())
	}
	return seconds
}

func (d *demand) setWorkLeft(left float64) {
	d.user.workLeft += left - d.work.left
	d.work.left = left
}

// step rounds work to one of 16 steps for each doubling. Estimates are no better,
// and an application then keeps its rank through most of its grants.
func step(work float64) int64 { return int64(math.Float64bits(max(work, 1)) >> 48) }

// Classes of standing. Each comes before all of the next, whatever the steps of their work.
const (
	overdueClass  = 0
	ordinaryClass = 1 << 16
	splitClass    = 2 << 16
)

func (leastWork) followsUse() bool { return true }

func (leastWork) rank(d *demand) rank {
	d.setWorkLeft(d.partition.weigh(&d.pending) * max(d.expectedTaskSeconds(), 0.001))
	if d.work.overdue && d.partition.weigh(&d.allocated) < d.user.fairShare()/2 {
		return rank{-int64(d.app.priority), overdueClass, d.app.serial}
	}
	return rank{-int64(d.app.priority), ordinaryClass + step(d.work.left), d.app.serial}
}

func (leastWork) standing(d *demand) rank {
	r, u, p := d.rank, d.user, d.partition
	held, fairShare := p.weigh(&u.allocated), u.fairShare()
	switch {
	case held < fairShare:
	case r[1] == overdueClass && p.clock.since(d.work.waitingSince) >= longestPatience:
	case d.work.gang && float64(len(u.all))+d.app.history.recentJobs*d.app.history.fade(p.clock) > fewGangs:
		r[1] = splitClass + step(held/u.weight)
	case d.work.gang: // it cannot make do with a part of what it asks for, so what its user holds is left out
		r[1] = ordinaryClass + step(u.workLeft)
	case len(u.all) <= fewJobs && d.work.left*smallPart < u.workLeft: // a quick job beside a large one is no split
	case held-p.weigh(&d.allocated) >= fairShare:
		r[1] = splitClass + step(held/u.weight)
	default:
		r[1] = ordinaryClass + step(u.workLeft+recentWeight*d.app.history.recentWork(p.clock))
	}
	return r
}

// admission lets users take turns, so that one's many jobs do not keep another's from starting.
func (leastWork) admission(a *App) rank {
	const turn = 1 << 16
	u := a.home.user
	mine := max(u.nextAdmission, u.share.lastAdmission)
	u.nextAdmission = mine + int64(turn/max(u.weight, 1.0/turn))
	return rank{-int64(a.priority), mine, a.serial}
}

// expendability does not go by work left, which says nothing of what an eviction would discard.
func (leastWork) expendability(d *demand) rank { return fifo{}.rank(d) }

func (o leastWork) overtakes(d, other *demand) bool {
	mine, theirs := d.rank, other.rank
	if d.user != other.user {
		mine, theirs = o.standing(d), o.standing(other)
	}
	shorter := d.work.timeLimit <= other.work.timeLimit || d.expectedTaskSeconds() < other.expectedTaskSeconds()
	return mine.before(&theirs) && (shorter || d.work.overdue || mine[0] < theirs[0])
}

// divisible returns what a leaf's users have to divide among them.
func (h *share) divisible() float64 {
	return max(h.partition.weigh(&h.allocated), float64(h.guarantee[resource.Memory]))
}

// fairShare returns the user's part of the leaf, among those who ask.
func (u *user) fairShare() float64 {
	return u.share.divisible() * u.weight * 1000 / float64(max(u.share.askersWeight, 1))
}

// age brings the estimate up to date, and marks a demand that has waited too long.
func (leastWork) age(d *demand) {
	w, leaf, p := &d.work, d.leaf(), d.partition
	patience := max(patiencePerWork*w.left/max(leaf.divisible(), 1), patiencePerTask*leaf.typicalTaskSeconds())
	switch {
	case w.overdue:
	case p.weigh(&d.allocated) >= leaf.divisible()/2:
		w.waitingSince = p.clock
	case p.clock.since(w.waitingSince).Seconds() >= min(patience, longestPatience.Seconds()):
		w.overdue = true
		for _, k := range d.app.sortedAsks() {
			if k.gang {
				k.unpark()
			}
		}
	}
	d.publish()
}
