package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"heddle/internal/queues"
	"heddle/internal/resource"
)

// User is who submits or administers an application.
type User struct {
	Name string
	// Groups starts with the primary group.
	Groups []string
	Admin  bool
}

// ErrDenied is wrapped by the errors that an ACL causes.
var ErrDenied = errors.New("permission denied")

// AppSpec describes an application to admit.
type AppSpec struct {
	ID       string
	User     User
	Queue    string
	Priority *int32
	// Label is for its containers, and for its AM unless MasterLabel is set.
	Label, MasterLabel string
	// Master is zero for an unmanaged AM.
	Master resource.Vector
	// MasterFeatures are what its node must have.
	MasterFeatures []string
	// Expected holds sizes that it will ask for, so that one too large is refused now.
	Expected []resource.Vector
	// ExpectedGangs holds the sizes and counts of gangs that it will ask for.
	ExpectedGangs []Ask
	// SingleAttempt says that it fails if it loses its AM.
	SingleAttempt bool
	// Lifetime is 0 for the queue's default.
	Lifetime time.Duration
	// Recovered marks an application admitted before a restart. Queue is then a
	// full path, and it is never refused.
	Recovered bool
}

// admission decides what may enter a queue: applications, and their asks.
type admission struct{ *core }

// Admit places an application in a queue, or says why not. It becomes active in a later Schedule.
func (s *Scheduler) Admit(now time.Time, spec AppSpec) (*App, error) {
	s.begin(now)
	a := &App{spec: spec, lifetime: spec.Lifetime, admittedAt: now, asks: map[askKey]*ask{}}
	if spec.Recovered {
		a.queue = s.leafOrDraining(spec.Queue, s.admission.drainingPolicy())
		a.priority = *cmp.Or(spec.Priority, &a.queue.DefaultAppPriority)
	} else if err := s.admission.vet(a); err != nil {
		return nil, err
	}
	a.announce(s.partition(a.labelFor("")))
	a.lifetime = a.queue.Lifetime(spec.Lifetime)
	if !spec.Master.IsZero() {
		a.master = s.rounded(a.queue, spec.Master)
	}
	s.enrol(a, a.labelFor(spec.MasterLabel))
	return a, nil
}

func (s *Scheduler) enrol(a *App, masterLabel string) {
	a.serial = s.nextSerial()
	a.listed, a.queued = newEntry(a, a.serial), newEntry(a, a.serial)
	if s.histories[a.spec.User.Name] == nil {
		s.histories[a.spec.User.Name] = &userHistory{}
	}
	a.history = s.histories[a.spec.User.Name]
	a.home = a.addDemand(s.partition(masterLabel))
	s.apps.set(&a.listed, rank{a.serial}, allShapes)
	a.attach(a.queue)
}

// drainingPolicy is for a recovered application whose queue's own settings are gone.
func (x admission) drainingPolicy() queues.Policy {
	policy := x.root.Policy
	policy.Labels, policy.DefaultLabel = []string{queues.Everyone}, ""
	return policy
}

// vet chooses a new application's queue and priority, and checks that it may run there.
func (x admission) vet(a *App) (err error) {
	user := a.spec.User
	found, err := x.cfg.Place(a.spec.Queue, user.Name, user.Groups)
	if err != nil {
		return x.explainMissing(a.spec.Queue, err)
	}
	a.queue = x.queues[found.Path]
	if err := x.checkEntry(a.queue, user, user.Name, nil); err != nil {
		return err
	}
	a.priority, err = x.priorityIn(a.queue, user, a.spec.Priority)
	if err != nil {
		return err
	}
	for _, label := range []string{a.labelFor(""), a.labelFor(a.spec.MasterLabel)} {
		if err := x.checkLabel(a, a.queue, label); err != nil {
			return err
		}
	}
	if err := x.checkSize(a, a.queue, a.spec.Master); err != nil {
		return fmt.Errorf("the ApplicationMaster: %w", err)
	}
	for _, size := range a.spec.Expected {
		if err := x.checkSize(a, a.queue, size); err != nil {
			return err
		}
	}
	for _, gang := range a.spec.ExpectedGangs {
		if err := cmp.Or(gang.check(), x.checkSize(a, a.queue, gang.Size)); err != nil {
			return err
		}
	}
	return nil
}

// checkAsk vets a request, which replaces known if that is not nil.
func (x admission) checkAsk(a *App, known *ask, request *Ask, label string) error {
	switch err := request.check(); {
	case a.removed:
		return fmt.Errorf("%s has ended", a.spec.ID)
	case err != nil || known != nil && known.shape.partition.label == label:
		return err
	case len(a.asks) >= maxAsks:
		return fmt.Errorf("an application may have at most %d different asks waiting: give equal asks one request ID and a count", maxAsks)
	}
	if err := x.checkLabel(a, a.queue, label); err != nil {
		return err
	}
	return x.checkSize(a, a.queue, request.Size)
}

// explainMissing improves on "unknown queue" for one that is still listed as draining.
func (x admission) explainMissing(name string, err error) error {
	if q := cmp.Or(x.queues[name], x.queues["root."+name]); q != nil && q.removed {
		return fmt.Errorf("queue %s has been removed: it is draining, and takes no new applications", q.Path)
	}
	return err
}

// checkEntry reports why by may not put one more of owner's applications in q.
// For a move, from is the queue that it leaves.
func (x admission) checkEntry(q *queue, by User, owner string, from *queue) error {
	switch {
	case !q.IsLeaf():
		return fmt.Errorf("%s is a parent queue: name a queue beneath it, such as %s", q.Path, q.Children[0].Path)
	case !by.Admin && !q.Submit.Allows(by.Name, by.Groups) && !q.Administer.Allows(by.Name, by.Groups):
		return fmt.Errorf("%w: user %s may not submit to queue %s (see %s)", ErrDenied, by.Name, q.Path, x.cfg.Key(q.Path, queues.SetSubmit))
	case q.Stopped:
		return fmt.Errorf("queue %s is stopped, and takes no new applications (see %s)", q.Path, x.cfg.Key(q.Path, queues.SetState))
	}
	for level := q; level != nil && !level.contains(from); level = level.parent {
		if level.apps >= level.MaxApplications {
			return fmt.Errorf("queue %s already has its maximum of %d applications (see %s)",
				level.Path, level.MaxApplications, x.cfg.Key(level.Path, queues.SetMaxApplications))
		}
	}
	if limit := q.maxAppsPerUser(); q.appsByUser[owner] >= limit {
		return fmt.Errorf("user %s already has the maximum of %d applications in queue %s (see %s)",
			owner, limit, q.Path, x.cfg.Key(q.Path, queues.SetMaxApplications))
	}
	return nil
}

func (q *queue) contains(other *queue) bool {
	for other != nil && other != q {
		other = other.parent
	}
	return other == q
}

func (q *queue) maxAppsPerUser() int {
	if q.UserLimitFactor == queues.NoUserLimit {
		return q.MaxApplications
	}
	return min(q.MaxApplications, max(int(roundDown(float64(q.MaxApplications)*q.MinimumUserShare*q.UserLimitFactor)), 1))
}

// priorityIn returns the priority that a user gets in q on asking for one, or for none.
func (x admission) priorityIn(q *queue, user User, asked *int32) (int32, error) {
	standard, most := &q.DefaultAppPriority, q.DefaultAppPriority
	for _, acl := range q.PriorityACLs {
		if acl.Allows(user.Name, user.Groups) {
			standard, most = cmp.Or(acl.Default, standard), max(most, acl.Max)
		}
	}
	priority := min(*cmp.Or(asked, standard), x.cfg.MaxAppPriority)
	if asked != nil && priority > most && len(q.PriorityACLs) > 0 && !user.Admin {
		return 0, fmt.Errorf("%w: user %s may use priorities up to %d in queue %s (see %s)",
			ErrDenied, user.Name, most, q.Path, x.cfg.Key(q.Path, queues.SetPriorityACLs))
	}
	return priority, nil
}

func (x admission) checkLabel(a *App, q *queue, label string) error {
	// After a restart, the nodes that have the label may not be back yet.
	const maxPartitions = 1000
	if x.labels[label] == nil && (!a.spec.Recovered || len(x.partitions) >= maxPartitions) {
		return fmt.Errorf("unknown node label %q: no node has it, and no queue names it", label)
	}
	if !q.MayUse(label) {
		return fmt.Errorf("queue %s may not use nodes labelled %q (see %s)", q.Path, label, x.cfg.Key(q.Path, queues.SetLabels))
	}
	return nil
}

// usualMaximum is the maximum allocation of a cluster that configures none and has no larger node.
func usualMaximum() resource.Vector { return resource.Of(8192, 4) }

func (x admission) checkSize(a *App, q *queue, size resource.Vector) error {
	most := q.maxSize
	if !x.largest.IsZero() && !a.spec.Recovered {
		for i, implied := range x.largest.Max(usualMaximum()) {
			if most[i] == unlimited && i <= resource.VCores {
				most[i] = implied
			}
		}
	}
	for i, amount := range size {
		if amount < 0 || amount > math.MaxInt32 {
			return fmt.Errorf("%d is not a possible amount of %s", amount, x.catalog.Names()[i])
		}
		if amount <= most[i] {
			continue
		}
		source := x.cfg.Key(q.Path, queues.SetMaximumAllocation)
		if q.maxSize[i] == x.root.maxSize[i] {
			source = x.cfg.Key("", queues.SetMaximumAllocation)
		}
		if q.maxSize[i] == unlimited {
			source += "; the largest node has " + x.catalog.Quantity(i, x.largest[i])
		}
		return fmt.Errorf("a container of %s is above the maximum allocation of %s in queue %s (see %s)",
			x.catalog.Quantity(i, amount), x.catalog.Quantity(i, most[i]), q.Path, source)
	}
	return nil
}

// MaximumAllocation returns the largest container that an application, or with nil
// any application, can expect: the configured maximum, or the largest node if that is less.
func (s *Scheduler) MaximumAllocation(a *App) resource.Vector {
	if a == nil {
		return s.maximumAllocation(s.root)
	}
	return s.maximumAllocation(a.queue)
}

func (c *core) maximumAllocation(q *queue) resource.Vector {
	most := q.maxSize
	for i := range most {
		if !c.largest.IsZero() {
			most[i] = min(most[i], c.largest[i])
		} else if most[i] == unlimited {
			most[i] = usualMaximum()[i]
		}
		most[i] = min(most[i], math.MaxInt32)
	}
	return most
}

// MayAdminister reports whether by may kill, move or inspect the application.
func (s *Scheduler) MayAdminister(by User, a *App) bool {
	return by.Admin || by.Name == a.spec.User.Name || a.queue.Administer.Allows(by.Name, by.Groups)
}

// Move changes an application's queue, unless that is "", and its priority, unless that is nil.
// Its containers go with it.
func (s *Scheduler) Move(now time.Time, a *App, by User, queue string, priority *int32) (err error) {
	if a.removed {
		return fmt.Errorf("%s has ended", a.spec.ID)
	}
	if !s.MayAdminister(by, a) {
		return fmt.Errorf("%w: user %s may not move %s", ErrDenied, by.Name, a.spec.ID)
	}
	s.begin(now)
	from, to, turn := a.queue, a.queue, a.priority
	if queue != "" {
		to, err = s.admission.destination(a, by, queue)
		if err != nil {
			return err
		}
	}
	if priority != nil || to != from {
		turn, err = s.admission.priorityIn(to, by, cmp.Or(priority, &a.priority))
		if err != nil {
			return err
		}
	}
	a.detach()
	a.priority = turn
	a.attach(to)
	s.dropIfDrained(from)
	s.activator.retryAll()
	s.preemptor.reviewSoon()
	return nil
}

// destination returns the named queue if the application may move there.
func (x admission) destination(a *App, by User, name string) (*queue, error) {
	found, err := x.cfg.Find(name)
	if err != nil {
		return nil, x.explainMissing(name, err)
	}
	to := x.queues[found.Path]
	if to == a.queue {
		return to, nil
	}
	if err := x.checkEntry(to, by, a.spec.User.Name, a.queue); err != nil {
		return nil, err
	}
	x.resize()
	for _, d := range a.demands {
		if err := x.checkLabel(a, to, d.partition.label); err != nil {
			return nil, err
		}
		for h := to.shares[d.partition.id]; !h.queue.contains(a.queue); h = h.parent {
			if held := x.counted(d.allocated); overruns(&h.used, &held, &h.limit) {
				return nil, fmt.Errorf("%s holds %s, which would take queue %s over its maximum of %s",
					a.spec.ID, x.catalog.Format(d.allocated), h.queue.Path, x.catalog.Format(h.maximum))
			}
		}
	}
	for _, k := range a.sortedAsks() {
		if err := x.checkSize(a, to, k.key.size); err != nil {
			return nil, err
		}
	}
	return to, nil
}
