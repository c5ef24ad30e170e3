package queues

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"heddle/internal/resource"
)

// Limits on a configuration's size.
const (
	maxQueues = 10_000
	maxDepth  = 16
	maxLabels = 100
	maxDelay  = 24 * time.Hour
)

// percentSlack is how far sibling percentages may be from 100, so that thirds can be written.
const percentSlack = 0.05

func (c *Config) validate() error {
	if len(slices.Collect(c.All())) > maxQueues || len(c.Labels()) > maxLabels {
		return fmt.Errorf("a configuration has at most %d queues and %d labels", maxQueues, maxLabels)
	}
	if err := c.validateCluster(); err != nil {
		return err
	}
	name := regexp.MustCompile(`^[\p{L}\p{N}_][\p{L}\p{N}_@+-]*$`)
	for q := range c.All() {
		if !name.MatchString(q.Name) || utf8.RuneCountInString(q.Name) > 128 {
			return fmt.Errorf("queue %q needs a name of letters, digits, - and _", q.Path)
		}
		if err := c.validateQueue(q); err != nil {
			return err
		}
		if err := c.validateChildren(q); err != nil {
			return err
		}
	}
	for _, label := range append(c.Labels(), "") {
		if err := c.validateShares(c.Root, c.Root.Share, label); err != nil {
			return err
		}
	}
	if err := c.validateMappings(); err != nil {
		return err
	}
	return c.Declare(&resource.Catalog{})
}

// Labels returns the node labels that the configuration names, sorted.
func (c *Config) Labels() []string {
	labels := map[string]bool{}
	for q := range c.All() {
		for _, label := range slices.Concat(q.Labels, slices.Collect(maps.Keys(q.LabelShares)), []string{q.DefaultLabel}) {
			labels[label] = true
		}
	}
	delete(labels, "")
	delete(labels, Everyone)
	return slices.Sorted(maps.Keys(labels))
}

// Declare adds the named resources that the configuration mentions to a catalog.
func (c *Config) Declare(catalog *resource.Catalog) error {
	names := Amount{}
	maps.Copy(names, c.MinimumAllocation)
	for q := range c.All() {
		maps.Copy(names, q.MaximumAllocation)
		for _, share := range append(slices.Collect(maps.Values(q.LabelShares)), q.Share) {
			maps.Copy(names, share.Capacity.Amount)
			maps.Copy(names, share.Maximum.Amount)
		}
	}
	delete(names, Memory)
	delete(names, VCores)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if _, err := catalog.Declare(name); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) validateCluster() error {
	for _, delay := range []time.Duration{c.Locality.HostDelay, c.Locality.RackDelay, c.Preemption.Grace, c.Preemption.Interval} {
		if delay < 0 || delay > maxDelay {
			return fmt.Errorf("locality and preemption times must be from 0s to %s, not %s", maxDelay, delay)
		}
	}
	if c.Preemption.Interval < time.Millisecond {
		return errors.New("the preemption interval must be at least 1ms")
	}
	for _, limit := range c.UserMaxParallelApps {
		if limit < 0 {
			return fmt.Errorf("%s cannot be negative", c.Key("", SetUserMaxParallelApps))
		}
	}
	return nil
}

func (c *Config) validateQueue(q *Queue) error {
	problem := func(setting Setting, format string, args ...any) error {
		return fmt.Errorf("%s %s", c.Key(q.Path, setting), fmt.Sprintf(format, args...))
	}
	switch {
	case strings.Count(q.Path, ".") > maxDepth:
		return fmt.Errorf("queue %s is nested more than %d deep", q.Path, maxDepth)
	case q.UserLimitFactor != NoUserLimit && !(q.UserLimitFactor > 0 && q.UserLimitFactor <= 1e6):
		return problem(SetUserLimitFactor, "is %v: it must be above 0 and at most a million, or -1 for no limit", q.UserLimitFactor)
	case q.MaxApplications < 0:
		return problem(SetMaxApplications, "cannot be negative")
	case q.MaxParallelApps < 0:
		return problem(SetMaxParallelApps, "cannot be negative")
	case q.MaxLifetime < 0 || q.DefaultLifetime < 0:
		return fmt.Errorf("a lifetime of queue %s is negative", q.Path)
	case q.MaxLifetime > 0 && q.DefaultLifetime > q.MaxLifetime:
		return problem(SetDefaultLifetime, "is %s, above the maximum lifetime of %s", q.DefaultLifetime, q.MaxLifetime)
	case !q.MayUse(q.DefaultLabel):
		return problem(SetDefaultLabel, "is %q, which is not in %s", q.DefaultLabel, c.Key(q.Path, SetLabels))
	}
	if name, over := c.MinimumAllocation.exceeds(q.MaximumAllocation); over {
		return problem(SetMaximumAllocation, "has less %s than the minimum allocation", name)
	}
	if name, over := q.MaximumAllocation.exceeds(c.Root.MaximumAllocation); over {
		return problem(SetMaximumAllocation, "has more %s than the cluster's maximum allocation", name)
	}
	for _, user := range slices.Sorted(maps.Keys(q.UserWeights)) {
		if weight := q.UserWeights[user]; !(weight >= 0 && weight <= 1000) {
			return fmt.Errorf("the weight of user %s in queue %s is %v: it must be from 0 to 1000", user, q.Path, weight)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(q.LabelShares)) {
		if !q.MayUse(label) {
			return fmt.Errorf("queue %s has a capacity for label %q, which is not in %s", q.Path, label, c.Key(q.Path, SetLabels))
		}
	}
	return nil
}

func (c *Config) validateChildren(q *Queue) error {
	seen := map[string]bool{}
	for _, child := range q.Children {
		if seen[child.Name] {
			return fmt.Errorf("queue %s is defined twice", child.Path)
		}
		seen[child.Name] = true
		if q.Stopped && !child.Stopped {
			return fmt.Errorf("%s is running, but its parent is stopped", c.Key(child.Path, SetState))
		}
		for _, label := range child.Labels {
			if !q.MayUse(label) {
				return fmt.Errorf("%s has %q, which its parent may not use", c.Key(child.Path, SetLabels), label)
			}
		}
	}
	return nil
}

// validateShares checks how q, which itself has the share own, divides a label among its descendants.
func (c *Config) validateShares(q *Queue, own Share, label string) error {
	if q.IsLeaf() {
		return nil
	}
	sums, absolute := map[Mode]float64{}, Amount{}
	for i, share := range c.ChildShares(q, label) {
		child := q.Children[i]
		if err := share.validate(); err != nil {
			return fmt.Errorf("%s %w", c.LabelKey(child.Path, label, SetMaximum), err)
		}
		if err := c.validateShares(child, share, label); err != nil {
			return err
		}
		sums[share.Capacity.Mode] += share.Capacity.Value
		for name, quantity := range share.Capacity.Amount {
			absolute[name] += quantity
		}
	}
	where := q.Path
	if label != "" {
		where += " for label " + label
	}
	if name, over := absolute.exceeds(own.Capacity.Amount); over {
		return fmt.Errorf("the queues under %s are guaranteed more %s (%d) than it is (%d)", where, name, absolute[name], own.Capacity.Amount[name])
	}
	percent := sums[Percentage]
	if percent > 100+percentSlack || percent > 0 && percent < 100-percentSlack && sums[Weight] == 0 {
		return fmt.Errorf("the capacities of the queues under %s add up to %v%%, not 100%%", where, math.Round(percent*1000)/1000)
	}
	return nil
}

func (s Share) validate() error {
	if s.Maximum.Mode == Weight {
		return errors.New("cannot be a weight: write a percentage or an amount")
	}
	if s.Capacity.Mode == Percentage && s.Maximum.Mode == Percentage && s.Maximum.Value < s.Capacity.Value {
		return fmt.Errorf("is %v%%, below the capacity of %v%%", s.Maximum.Value, s.Capacity.Value)
	}
	if name, over := s.Capacity.Amount.exceeds(s.Maximum.Amount); over {
		return fmt.Errorf("has less %s than the capacity", name)
	}
	return nil
}

func (c *Config) validateMappings() error {
	placeholders := strings.NewReplacer("%user", "", "%primary_group", "", "%secondary_group", "")
	for i, m := range c.Mappings {
		switch {
		case (m.User == "") == (m.Group == "") || m.Queue == "":
			return fmt.Errorf("mapping %d needs a queue, and either a user or a group", i+1)
		case strings.Contains(placeholders.Replace(m.Queue), "%"):
			return fmt.Errorf("mapping %d: %q may contain only %%user, %%primary_group and %%secondary_group", i+1, m.Queue)
		case strings.Contains(m.Queue, "%"):
			continue
		}
		if q, err := c.Find(m.Queue); err != nil {
			return fmt.Errorf("mapping %d: %w", i+1, err)
		} else if !q.IsLeaf() {
			return fmt.Errorf("mapping %d: %s is a parent queue, and takes no applications", i+1, q.Path)
		}
	}
	return nil
}
