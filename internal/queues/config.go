// Package queues holds the queue configuration: the one model into which
// Heddle's YAML and Hadoop's capacity-scheduler.xml both load.
package queues

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"time"
)

// Config is a validated queue configuration. It is not changed once loaded.
type Config struct {
	Root *Queue
	// Hadoop is set for an XML file, whose settings go by Hadoop's names.
	Hadoop bool
	// MemoryOnly leaves vcores out of every decision.
	MemoryOnly bool
	// Asks are rounded up to a multiple of MinimumAllocation.
	MinimumAllocation Amount
	MaxAppPriority    int32
	// UserMaxParallelApps is by user name, with Everyone for the rest.
	UserMaxParallelApps map[string]int
	Mappings            []Mapping
	// MappingsOverride lets a mapping beat a queue that the submitter named.
	MappingsOverride bool
	Locality         Locality
	Preemption       Preemption
	// ReservedNodeShare is the fraction of the nodes that one application may reserve.
	ReservedNodeShare float64
	// Backfill lets a container use a reserved node if that does not delay the reservation.
	Backfill bool
}

// Locality says how long an ask holds out for the places that it prefers.
type Locality struct {
	HostDelay time.Duration `yaml:"host_delay"`
	// RackDelay follows HostDelay.
	RackDelay time.Duration `yaml:"rack_delay"`
}

// Preemption says when a queue takes back its guarantee by force.
type Preemption struct {
	Enabled bool `yaml:"enabled"`
	// Interval is how long an ask waits before victims are sought, and the time between searches.
	Interval time.Duration `yaml:"interval"`
	// Grace runs from the warning to the kill.
	Grace time.Duration `yaml:"grace"`
	// Tolerance is how far over its guarantee a queue may be and still be left alone.
	Tolerance Fraction `yaml:"tolerance"`
}

// Queue is one queue, with everything that it inherits filled in.
type Queue struct {
	Name, Path string
	Children   []*Queue
	// Share is the queue's part of the unlabelled nodes, and LabelShares that of labelled ones.
	Share       Share
	LabelShares map[string]Share
	// Priority counts among siblings whose parent has ChildrenByPriority.
	Priority           int32
	ChildrenByPriority bool
	// Beyond MaxApplications, applications are refused; beyond MaxParallelApps, they wait.
	MaxApplications, MaxParallelApps int
	Policy
}

// Unlimited is a count that is never reached.
const Unlimited = 1<<31 - 1

// Policy holds the settings that a queue can pass down to its children.
type Policy struct {
	Stopped  bool
	Ordering Ordering
	// SizeBasedWeight gives applications that ask for more a larger share, under Fair.
	SizeBasedWeight bool
	// MinimumUserShare is the least fraction of the queue to which competition can reduce a user.
	MinimumUserShare float64
	// UserLimitFactor caps a user at this multiple of the guarantee; NoUserLimit lifts the cap.
	UserLimitFactor float64
	UserWeights     map[string]float64
	// AMShare is the fraction of the queue that ApplicationMasters may hold.
	AMShare            float64
	DefaultAppPriority int32
	// PriorityACLs, if there are any, list who may use which application priorities.
	PriorityACLs       []PriorityACL
	Submit, Administer ACL
	// Lifetimes are 0 where there is no limit.
	MaxLifetime, DefaultLifetime time.Duration
	// Labels lists the node labels that the queue may use, or Everyone for all.
	Labels            []string
	DefaultLabel      string
	MaximumAllocation Amount
	Preemptable       bool
}

// Ordering says whose turn it is in a leaf.
type Ordering string

// The orderings.
const (
	LeastWork Ordering = "least_work"
	FIFO      Ordering = "fifo"
	Fair      Ordering = "fair"
)

// UnmarshalText reads an ordering's name.
func (o *Ordering) UnmarshalText(text []byte) error { return choose(o, text, FIFO, Fair, LeastWork) }

// NoUserLimit is the UserLimitFactor that lets one user reach the queue's maximum.
const NoUserLimit = -1

// Default returns the configuration of a cluster that has no queue file.
func Default() *Config {
	file := defaultFile()
	return file.config()
}

// Parse reads Heddle's YAML or a capacity-scheduler.xml. The warnings name keys
// that have no effect and settings that may surprise.
func Parse(name string, content []byte) (cfg *Config, warnings []string, err error) {
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	if len(bytes.TrimSpace(content)) == 0 {
		return nil, nil, fmt.Errorf("%s is empty: for a single queue, write queues: [{name: default}]", name)
	}
	if isXML(name, content) {
		cfg, warnings, err = parseXML(name, content)
	} else {
		cfg, err = parseYAML(name, content)
	}
	if err != nil {
		return nil, nil, err
	}
	if err := cfg.validate(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	return cfg, append(warnings, cfg.surprises()...), nil
}

// All yields every queue, parents before their children.
func (c *Config) All() iter.Seq[*Queue] {
	return func(yield func(*Queue) bool) { c.Root.walk(yield) }
}

func (q *Queue) walk(yield func(*Queue) bool) bool {
	if !yield(q) {
		return false
	}
	for _, child := range q.Children {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}

// IsLeaf reports whether the queue takes applications rather than holding other queues.
func (q *Queue) IsLeaf() bool { return len(q.Children) == 0 }

// MayUse reports whether the queue may run on nodes with the label.
func (q *Queue) MayUse(label string) bool {
	return label == "" || slices.Contains(q.Labels, Everyone) || slices.Contains(q.Labels, label)
}

// UserWeight returns the factor on a user's limit.
func (q *Queue) UserWeight(user string) float64 {
	if weight, ok := q.UserWeights[user]; ok {
		return weight
	}
	return 1
}

// MaxParallelAppsOf returns how many applications a user may run at once in the whole cluster.
func (c *Config) MaxParallelAppsOf(user string) int {
	for _, name := range [...]string{user, Everyone} {
		if limit, ok := c.UserMaxParallelApps[name]; ok {
			return limit
		}
	}
	return Unlimited
}
