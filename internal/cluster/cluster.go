// Package cluster runs the lifecycles of applications, attempts, containers and
// nodes over the scheduler.
//
// It only decides. Events and the time go in through the methods of Cluster, and
// Flush hands back the records to store, the messages to send and the facts to
// report. The caller stores first, so no lifecycle needs a "saving" state. The same
// events give the same decisions. A Cluster is not safe for concurrent use.
package cluster

import (
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/scheduler"
)

// Settings are the operator's choices.
type Settings struct {
	// NodeExpiry is how long a node may be silent before it is lost. It is also
	// how long nodes have to report their containers after a restart.
	NodeExpiry time.Duration `yaml:"node_expiry"`
	// MasterExpiry is how long an ApplicationMaster may be silent.
	MasterExpiry time.Duration `yaml:"master_expiry"`
	// GrantExpiry is how long a granted container may stay unlaunched.
	GrantExpiry time.Duration `yaml:"grant_expiry"`
	// FinishGrace is how long an ApplicationMaster may run after reporting its result.
	FinishGrace time.Duration `yaml:"finish_grace"`
	// MaxAttempts is the default for an application; AttemptsLimit is the most it may ask for.
	MaxAttempts   int32 `yaml:"max_attempts"`
	AttemptsLimit int32 `yaml:"max_attempts_limit"`
	// History is how many ended applications stay in memory.
	History        int `yaml:"history"`
	MaxAppsPerUser int `yaml:"max_apps_per_user"`
}

// DefaultSettings returns the settings as installed.
func DefaultSettings() Settings {
	return Settings{
		NodeExpiry:     30 * time.Second,
		MasterExpiry:   10 * time.Minute,
		GrantExpiry:    time.Minute,
		FinishGrace:    30 * time.Second,
		MaxAttempts:    2,
		AttemptsLimit:  100,
		History:        1000,
		MaxAppsPerUser: 20_000,
	}
}

// Config describes one leadership of a cluster.
type Config struct {
	Settings
	Queues *queues.Config
	// Epoch and Start both rise with each leadership. They go into IDs.
	Epoch int32
	Start time.Time
	// Sign returns a container's token.
	Sign func(*heddlev1.ContainerClaims) []byte
}

// Cluster is everything that a ResourceManager knows.
type Cluster struct {
	cfg     Config
	catalog *resource.Catalog
	sched   *scheduler.Scheduler
	timers  timers
	now     time.Time

	apps       map[ids.App]*app
	nodes      map[string]*node
	byKey      map[submissionKey]*app
	liveByUser map[string]int
	// history holds the ended applications that have nothing left running, oldest first.
	history []*app
	lastSeq int32
	// issued maps each ID from NewApp to its user, until it is submitted.
	issued map[int32]string

	// recoveryEnd is set while nodes may still report containers from an earlier epoch.
	recoveryEnd timer

	activeNodes int32
	// figureRows counts the queues and reservations of the last Figures.
	figureRows int

	pending pending
	round   auditRound
}

// New returns an empty cluster.
func New(cfg Config) (*Cluster, error) {
	catalog := &resource.Catalog{}
	sched, err := scheduler.New(cfg.Queues, catalog)
	if err != nil {
		return nil, err
	}
	return &Cluster{
		cfg: cfg, catalog: catalog, sched: sched, now: cfg.Start,
		apps:       map[ids.App]*app{},
		nodes:      map[string]*node{},
		byKey:      map[submissionKey]*app{},
		liveByUser: map[string]int{},
		issued:     map[int32]string{},
	}, nil
}

// Advance sets the time for the events that follow, and fires what is due by then.
func (c *Cluster) Advance(now time.Time) {
	c.now = now
	c.timers.fire(now)
}

// NextDeadline is when to call Advance and Flush if no event comes first. Zero means never.
func (c *Cluster) NextDeadline() time.Time {
	own, scheduled := c.timers.next(), c.sched.NextDeadline()
	if own.IsZero() || !scheduled.IsZero() && scheduled.Before(own) {
		return scheduled
	}
	return own
}

// PlanQueues says what ApplyQueues would do.
func (c *Cluster) PlanQueues(cfg *queues.Config) (*heddlev1.QueuePlan, error) {
	return c.sched.Plan(c.now, cfg)
}

// ApplyQueues changes all queues or none. The caller stores the file.
func (c *Cluster) ApplyQueues(cfg *queues.Config) error {
	return c.sched.Reconfigure(c.now, cfg)
}

// ReservedIdle returns the free room on reserved nodes.
func (c *Cluster) ReservedIdle() resource.Vector { return c.sched.ReservedIdle() }

// ActiveNodes counts the nodes that take containers.
func (c *Cluster) ActiveNodes() int { return int(c.activeNodes) }

// SizeOf returns what a container holds, or nil if it holds nothing.
func (c *Cluster) SizeOf(containerID string) *heddlev1.Resource {
	if _, a := c.ownerOf(containerID); a != nil && a.containers[containerID] != nil {
		return c.catalog.Proto(a.containers[containerID].allocation.Size)
	}
	return nil
}

func (c *Cluster) nowMs() int64 { return c.now.UnixMilli() }

// schedule carries out the scheduler's decisions.
func (c *Cluster) schedule() {
	decisions := c.sched.Schedule(c.now)
	for _, allocation := range decisions.Granted {
		c.grant(allocation)
	}
	for _, warning := range decisions.Warned {
		if victim := warning.Victim.Owner.(*container); !victim.id.IsMaster() && !victim.orphan {
			c.tell(victim.app, news{warning: victim.name})
		}
	}
	for _, eviction := range decisions.Evicted {
		c.evict(eviction)
	}
}
