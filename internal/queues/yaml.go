package queues

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"heddle/internal/config"
)

// file is Heddle's YAML. Its top level is also the root queue.
type file struct {
	Sharing             sharing        `yaml:"sharing"`
	MinimumAllocation   Amount         `yaml:"minimum_allocation"`
	MaxAppPriority      int32          `yaml:"max_app_priority"`
	UserMaxParallelApps map[string]int `yaml:"user_max_parallel_apps"`
	Mappings            []Mapping      `yaml:"mappings"`
	MappingsOverride    bool           `yaml:"mappings_override"`
	Locality            Locality       `yaml:"locality"`
	Preemption          Preemption     `yaml:"preemption"`
	ReservedNodeShare   Fraction       `yaml:"reserved_node_share"`
	Backfill            bool           `yaml:"backfill"`
	Root                fileSettings   `yaml:",inline"`
}

type fileQueue struct {
	Name        string               `yaml:"name"`
	Share       fileShare            `yaml:",inline"`
	LabelShares map[string]fileShare `yaml:"label_shares"`
	Priority    int32                `yaml:"priority"`
	Settings    fileSettings         `yaml:",inline"`
}

type fileShare struct {
	Capacity Capacity `yaml:"capacity"`
	Maximum  Capacity `yaml:"maximum"`
}

type fileSettings struct {
	Queues             []fileQueue        `yaml:"queues"`
	MaxApplications    *int               `yaml:"max_applications"`
	MaxParallelApps    *int               `yaml:"max_parallel_apps"`
	State              state              `yaml:"state"`
	Ordering           Ordering           `yaml:"ordering"`
	MinimumUserShare   *Fraction          `yaml:"minimum_user_share"`
	UserLimitFactor    *float64           `yaml:"user_limit_factor"`
	UserWeights        map[string]float64 `yaml:"user_weights"`
	AMShare            *Fraction          `yaml:"am_share"`
	DefaultAppPriority *int32             `yaml:"default_app_priority"`
	PriorityACLs       *[]PriorityACL     `yaml:"priority_acls"`
	Submit             *ACL               `yaml:"submit"`
	Administer         ACL                `yaml:"administer"`
	MaxLifetime        *time.Duration     `yaml:"max_lifetime"`
	DefaultLifetime    *time.Duration     `yaml:"default_lifetime"`
	Labels             *[]string          `yaml:"labels"`
	DefaultLabel       *string            `yaml:"default_label"`
	MaximumAllocation  Amount             `yaml:"maximum_allocation"`
	Preemptable        *bool              `yaml:"preemptable"`
}

func defaultFile() file {
	return file{
		MaxAppPriority:    100,
		Locality:          Locality{HostDelay: 250 * time.Millisecond, RackDelay: 250 * time.Millisecond},
		Preemption:        Preemption{Enabled: true, Interval: time.Second, Grace: 15 * time.Second},
		ReservedNodeShare: 0.5,
	}
}

func parseYAML(name string, content []byte) (*Config, error) {
	f := defaultFile()
	if err := config.Decode(name, content, &f); err != nil {
		return nil, err
	}
	return f.config(), nil
}

// File is a queue configuration that is written inside another YAML file.
type File struct {
	file file `yaml:",inline"`
}

// UnmarshalYAML reads the keys of a queue file, or just its list of queues.
func (f *File) UnmarshalYAML(node *yaml.Node) error {
	f.file = defaultFile()
	var target any = &f.file
	if node.Kind == yaml.SequenceNode {
		target = &f.file.Root.Queues
	}
	return node.Load(target, yaml.WithKnownFields())
}

// Config checks the configuration, and returns it with any warnings.
func (f *File) Config() (*Config, []string, error) {
	cfg := f.file.config()
	if err := cfg.validate(); err != nil {
		return nil, nil, err
	}
	return cfg, cfg.surprises(), nil
}

func (f *file) config() *Config {
	if len(f.Root.Queues) == 0 {
		f.Root.Queues = []fileQueue{{Name: defaultQueue}}
	}
	root := fileQueue{Name: "root", Share: fileShare{Capacity: Percent(100)}, Settings: f.Root}.queue("", Policy{
		Ordering:         LeastWork,
		MinimumUserShare: 1,
		UserLimitFactor:  NoUserLimit,
		AMShare:          0.5,
		Submit:           ACL{Users: []string{Everyone}},
		Labels:           []string{Everyone},
		Preemptable:      true,
	})
	if f.Root.MaxApplications == nil {
		root.MaxApplications = 100_000
	}
	return &Config{
		Root:                root,
		MemoryOnly:          f.Sharing == "memory",
		MinimumAllocation:   f.MinimumAllocation,
		MaxAppPriority:      f.MaxAppPriority,
		UserMaxParallelApps: f.UserMaxParallelApps,
		Mappings:            f.Mappings,
		MappingsOverride:    f.MappingsOverride,
		Locality:            f.Locality,
		Preemption:          f.Preemption,
		ReservedNodeShare:   float64(f.ReservedNodeShare),
		Backfill:            f.Backfill,
	}
}

func (f fileQueue) queue(prefix string, inherited Policy) *Queue {
	q := &Queue{
		Name:               f.Name,
		Path:               prefix + f.Name,
		Share:              f.Share.share(),
		LabelShares:        map[string]Share{},
		Priority:           f.Priority,
		ChildrenByPriority: true,
		MaxApplications:    Unlimited,
		MaxParallelApps:    Unlimited,
		Policy:             f.Settings.policy(inherited),
	}
	override(&q.MaxApplications, f.Settings.MaxApplications)
	override(&q.MaxParallelApps, f.Settings.MaxParallelApps)
	for label, share := range f.LabelShares {
		q.LabelShares[label] = share.share()
	}
	for _, child := range f.Settings.Queues {
		q.Children = append(q.Children, child.queue(q.Path+".", q.Policy))
	}
	return q
}

func (f fileShare) share() Share {
	share := Share(f)
	if share.Capacity.Mode == "" {
		share.Capacity = Capacity{Mode: Weight, Value: 1}
	}
	if share.Maximum.Mode == "" {
		share.Maximum = Percent(100)
	}
	return share
}

func (f fileSettings) policy(p Policy) Policy {
	if f.State != "" {
		p.Stopped = f.State == "stopped"
	}
	p.Ordering = cmp.Or(f.Ordering, p.Ordering)
	override(&p.MinimumUserShare, (*float64)(f.MinimumUserShare))
	override(&p.UserLimitFactor, f.UserLimitFactor)
	override(&p.AMShare, (*float64)(f.AMShare))
	override(&p.DefaultAppPriority, f.DefaultAppPriority)
	override(&p.PriorityACLs, f.PriorityACLs)
	override(&p.Submit, f.Submit)
	override(&p.Labels, f.Labels)
	override(&p.DefaultLabel, f.DefaultLabel)
	override(&p.Preemptable, f.Preemptable)
	p.setLifetimes(f.MaxLifetime, f.DefaultLifetime)
	p.Administer = p.Administer.union(f.Administer)
	p.UserWeights = overlay(p.UserWeights, f.UserWeights)
	p.MaximumAllocation = overlay(p.MaximumAllocation, f.MaximumAllocation)
	return p
}

// setLifetimes applies a queue's own lifetimes. An inherited default gives way to a shorter maximum.
func (p *Policy) setLifetimes(maximum, standard *time.Duration) {
	override(&p.MaxLifetime, maximum)
	if p.MaxLifetime > 0 {
		p.DefaultLifetime = min(p.DefaultLifetime, p.MaxLifetime)
	}
	override(&p.DefaultLifetime, standard)
}

// Lifetime returns how long an application may live that asked for the given time, 0 being for ever.
func (p *Policy) Lifetime(asked time.Duration) time.Duration {
	lifetime := cmp.Or(max(asked, 0), p.DefaultLifetime, p.MaxLifetime)
	if p.MaxLifetime > 0 {
		return min(lifetime, p.MaxLifetime)
	}
	return lifetime
}

func override[T any](target, value *T) {
	if value != nil {
		*target = *value
	}
}

// overlay returns base with the entries of top, changing neither.
func overlay[M ~map[string]V, V any](base, top M) M {
	if len(top) == 0 {
		return base
	}
	merged := M{}
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	return merged
}

type (
	sharing string
	state   string
)

func (s *sharing) UnmarshalText(text []byte) error { return choose(s, text, "dominant", "memory") }
func (s *state) UnmarshalText(text []byte) error   { return choose(s, text, "running", "stopped") }

func choose[T ~string](target *T, text []byte, choices ...T) error {
	word := T(strings.ToLower(string(text)))
	if !slices.Contains(choices, word) {
		var names []string
		for _, choice := range choices {
			names = append(names, string(choice))
		}
		return fmt.Errorf("%q is not known here: write %s", text, strings.Join(names, " or "))
	}
	*target = word
	return nil
}

// UnmarshalYAML reads "25%", "2w" or an Amount.
func (c *Capacity) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Kind == yaml.ScalarNode {
		*c, err = parseCapacity(node.Value)
		return err
	}
	*c = Capacity{Mode: Absolute}
	return c.Amount.UnmarshalYAML(node)
}

// UnmarshalYAML reads a mapping such as {memory: 8g, vcores: 4}.
func (a *Amount) UnmarshalYAML(node *yaml.Node) error {
	var texts map[string]string
	if err := node.Decode(&texts); err != nil || len(texts) == 0 {
		return errors.New("write an amount like {memory: 8g, vcores: 4}")
	}
	if bare, err := strconv.Atoi(texts[Memory]); err == nil && bare != 0 {
		return fmt.Errorf("memory needs a unit: write %[1]dm or %[1]dg", bare)
	}
	*a = Amount{}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		if err := a.set(strings.ToLower(name), texts[name]); err != nil {
			return err
		}
	}
	return nil
}
