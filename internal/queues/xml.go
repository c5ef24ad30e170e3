package queues

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Keys that Hadoop keeps in yarn-site.xml. They are honoured when added to the queue file.
const (
	allocationPrefix = "yarn.scheduler."
	monitorKey       = "yarn.resourcemanager.scheduler.monitor.enable"
	preemptionPrefix = "yarn.resourcemanager.monitor.capacity.preemption."
)

// importer builds a Config from a capacity-scheduler.xml, with Hadoop's defaults.
type importer struct {
	*properties
	cfg    *Config
	legacy bool // siblings may not mix modes
	queues int
	// named holds, by the text before them, the label and user names that are part of keys.
	named map[string][]string
}

func parseXML(name string, content []byte) (*Config, []string, error) {
	all, err := readProperties(name, content)
	if err != nil {
		return nil, nil, err
	}
	if all.byName[hadoopPrefix+"root.queues"] == nil {
		return nil, nil, fmt.Errorf("%s defines no queues: it needs %sroot.queues", name, hadoopPrefix)
	}
	defaults := defaultFile()
	x := &importer{properties: all, legacy: true, named: namesInKeys(all), cfg: &Config{
		Hadoop:              true,
		MemoryOnly:          true,
		UserMaxParallelApps: map[string]int{},
		Locality:            defaults.Locality,
		Preemption:          Preemption{Interval: 3 * time.Second, Grace: 15 * time.Second},
		ReservedNodeShare:   float64(defaults.ReservedNodeShare),
	}}
	x.cluster()
	x.locality()
	x.preemption()
	x.cfg.Root = x.queue("root", "root", &Queue{Policy: Policy{Labels: []string{Everyone}, Preemptable: true}})
	x.allocationLimits()
	x.applicationLimits()
	x.mappings()
	x.reportUnused()
	return x.cfg, x.warnings, x.err
}

func namesInKeys(all *properties) map[string][]string {
	named := map[string][]string{}
	for _, p := range all.inOrder {
		for _, marker := range []string{".accessible-node-labels.", ".user-settings.", "capacity.user."} {
			before, after, _ := strings.Cut(p.Name, marker)
			if end := strings.LastIndex(after, "."); end > 0 {
				named[before+marker] = append(named[before+marker], after[:end])
			}
		}
	}
	return named
}

func (x *importer) cluster() {
	c := x.cfg
	read(x.properties, &x.legacy, parseBool, hadoopPrefix+"legacy-queue-mode.enabled")
	read(x.properties, &c.MaxAppPriority, parseInt[int32], "yarn.cluster.max-application-priority")
	read(x.properties, &c.MemoryOnly, func(text string) (bool, error) {
		class := strings.TrimSpace(text[strings.LastIndex(text, ".")+1:])
		if class != "DefaultResourceCalculator" && class != "DominantResourceCalculator" {
			return false, fmt.Errorf("%q is neither the DefaultResourceCalculator nor the DominantResourceCalculator", text)
		}
		return class == "DefaultResourceCalculator", nil
	}, hadoopPrefix+"resource-calculator")
	prefix := hadoopPrefix + "user."
	if limit := lookup(x.properties, parseInt[int], prefix+"max-parallel-apps"); limit != nil {
		c.UserMaxParallelApps[Everyone] = *limit
	}
	for _, user := range x.named[prefix] {
		if limit := lookup(x.properties, parseInt[int], prefix+user+".max-parallel-apps"); limit != nil {
			c.UserMaxParallelApps[user] = *limit
		}
	}
}

// locality keeps only whether there is a delay: Hadoop counts heartbeats where Heddle counts time.
func (x *importer) locality() {
	delays := map[string]*time.Duration{"node-locality-delay": &x.cfg.Locality.HostDelay, "rack-locality-additional-delay": &x.cfg.Locality.RackDelay}
	for _, name := range []string{"node-locality-delay", "rack-locality-additional-delay"} {
		switch count := lookup(x.properties, parseInt[int], hadoopPrefix+name); {
		case count == nil:
		case *count == 0 || *count < 0 && name == "node-locality-delay":
			*delays[name] = 0
		case *count > 0:
			x.warn(x.byName[hadoopPrefix+name], fmt.Sprintf("%s%s counts heartbeats, which Heddle does not wait for: any count above 0 means %s", hadoopPrefix, name, *delays[name]))
		}
	}
}

func (x *importer) preemption() {
	p := &x.cfg.Preemption
	if read(x.properties, &p.Enabled, parseBool, monitorKey); !p.Enabled {
		return
	}
	p.Tolerance = 0.1
	read(x.properties, &p.Interval, parseTime(time.Millisecond), preemptionPrefix+"monitoring_interval")
	read(x.properties, &p.Grace, parseTime(time.Millisecond), preemptionPrefix+"max_wait_before_kill")
	read(x.properties, (*float64)(&p.Tolerance), parsePart(1), preemptionPrefix+"max_ignored_over_capacity")
	if observe := lookup(x.properties, parseBool, preemptionPrefix+"observe_only"); observe != nil && *observe {
		p.Enabled = false
	}
}

func (x *importer) queue(name, path string, parent *Queue) *Queue {
	q := &Queue{Name: name, Path: path, Policy: parent.Policy, MaxApplications: Unlimited, MaxParallelApps: Unlimited, LabelShares: map[string]Share{}}
	prefix := hadoopPrefix + path + "."
	var children []string
	read(x.properties, &children, parseList, prefix+"queues")
	if x.queues++; x.queues > maxQueues || strings.Count(path, ".") > maxDepth {
		x.fail(prefix+"queues", fmt.Errorf("a configuration has at most %d queues, nested at most %d deep", maxQueues, maxDepth))
		return q
	}
	read(x.properties, &q.MaxParallelApps, parseInt[int], prefix+"max-parallel-apps", hadoopPrefix+"max-parallel-apps")
	x.inheritable(q, prefix)
	x.labels(q, prefix)
	x.shares(q, prefix, parent)
	x.ordering(q, prefix, parent, len(children) == 0)
	x.leafSettings(q, prefix, len(children) == 0)
	for _, child := range children {
		q.Children = append(q.Children, x.queue(child, path+"."+child, q))
	}
	x.checkSiblings(q, prefix)
	return q
}

func (x *importer) inheritable(q *Queue, prefix string) {
	read(x.properties, &q.Stopped, func(text string) (bool, error) {
		var word state
		err := word.UnmarshalText([]byte(strings.TrimSpace(text)))
		return word == "stopped", err
	}, prefix+"state")
	if disabled := lookup(x.properties, parseBool, prefix+"disable_preemption"); disabled != nil {
		q.Preemptable = !*disabled
	}
	q.setLifetimes(
		lookup(x.properties, parseTime(time.Second), prefix+"maximum-application-lifetime"),
		lookup(x.properties, parseTime(time.Second), prefix+"default-application-lifetime"))

	// A right that any ancestor grants holds. The root lets everyone submit, but, unlike Hadoop's, nobody administer.
	var submit, administer ACL
	if q.Path == "root" {
		submit.Users = []string{Everyone}
	}
	read(x.properties, &submit, parseACL, prefix+"acl_submit_applications")
	read(x.properties, &administer, parseACL, prefix+"acl_administer_queue")
	if p := x.byName[prefix+"acl_submit_applications"]; p != nil && slices.Contains(q.Submit.Users, Everyone) && !slices.Contains(submit.Users, Everyone) {
		x.warn(p, p.Name+" has no effect: a queue above it lets everyone submit")
	}
	q.Submit, q.Administer = q.Submit.union(submit), q.Administer.union(administer)

	weights := map[string]float64{}
	for _, user := range x.named[prefix+"user-settings."] {
		if weight := lookup(x.properties, parseNumber, prefix+"user-settings."+user+".weight"); weight != nil {
			weights[user] = *weight
		}
	}
	q.UserWeights = overlay(q.UserWeights, weights)
	own := x.memoryAndVCores(prefix + "maximum-allocation")
	if amount := lookup(x.properties, parseAmount, prefix+"maximum-allocation"); amount != nil {
		own = overlay(own, *amount)
	}
	q.MaximumAllocation = overlay(q.MaximumAllocation, own)
}

// memoryAndVCores reads the pair of keys that end in -mb and -vcores.
func (x *importer) memoryAndVCores(key string) Amount {
	amount := Amount{}
	for _, pair := range [][2]string{{Memory, "-mb"}, {VCores, "-vcores"}} {
		if quantity := lookup(x.properties, parseInt[int64], key+pair[1]); quantity != nil && *quantity >= 0 {
			amount[pair[0]] = *quantity
		}
	}
	return amount
}

func (x *importer) labels(q *Queue, prefix string) {
	if labels := lookup(x.properties, parseList, prefix+"accessible-node-labels"); labels != nil && q.Path != "root" {
		q.Labels = *labels
	}
	if !q.MayUse(q.DefaultLabel) {
		q.DefaultLabel = ""
	}
	read(x.properties, &q.DefaultLabel, parseText, prefix+"default-node-label-expression")
}

func (x *importer) shares(q *Queue, prefix string, parent *Queue) {
	share := func(prefix string) Share {
		share := Share{Percent(0), Percent(100)}
		read(x.properties, &share.Capacity, parseHadoopCapacity, prefix+"capacity")
		read(x.properties, &share.Maximum, parseMaximum, prefix+"maximum-capacity")
		if q.Path != "root" {
			return share
		}
		if p := x.byName[prefix+"capacity"]; p != nil && share.Capacity.Value != 100 {
			x.warn(p, p.Name+" has no effect: the root has the whole cluster")
		}
		if p := x.byName[prefix+"maximum-capacity"]; p != nil && share.Maximum.Value != 100 {
			x.warn(p, p.Name+" has no effect: the root has the whole cluster")
		}
		return Share{Percent(100), Percent(100)}
	}
	q.Share = share(prefix)
	for _, label := range x.named[prefix+"accessible-node-labels."] {
		if _, done := q.LabelShares[label]; !done && q.MayUse(label) {
			q.LabelShares[label] = share(prefix + "accessible-node-labels." + label + ".")
		}
	}
	if parent.ChildrenByPriority {
		read(x.properties, &q.Priority, parseInt[int32], prefix+"priority")
	}
}

func (x *importer) ordering(q *Queue, prefix string, parent *Queue, leaf bool) {
	q.Ordering, q.ChildrenByPriority = FIFO, parent.ChildrenByPriority
	key := prefix + "ordering-policy"
	policy := lookup(x.properties, parseText, key)
	if policy == nil {
		return
	}
	switch word := strings.ToLower(*policy); word {
	case "fifo", "fifo-with-partitions", "fair":
		x.byName[key].used = leaf
		if leaf && word == "fair" {
			q.Ordering = Fair
			read(x.properties, &q.SizeBasedWeight, parseBool, key+".fair.enable-size-based-weight")
		}
	case "utilization", "priority-utilization":
		x.byName[key].used = !leaf
		q.ChildrenByPriority = word == "priority-utilization"
	default:
		x.fail(key, fmt.Errorf("%q is not known: write fifo or fair for a leaf, utilization or priority-utilization for a parent", *policy))
	}
}

// leafSettings reads the settings that Hadoop does not pass down: a parent has only the defaults.
func (x *importer) leafSettings(q *Queue, prefix string, leaf bool) {
	keys := func(name string) []string {
		if leaf {
			return []string{prefix + name, hadoopPrefix + name}
		}
		return []string{hadoopPrefix + name}
	}
	q.MinimumUserShare, q.UserLimitFactor, q.AMShare = 1, 1, 0.1
	read(x.properties, &q.MinimumUserShare, parsePart(100), keys("minimum-user-limit-percent")...)
	read(x.properties, &q.UserLimitFactor, parseNumber, keys("user-limit-factor")...)
	read(x.properties, &q.AMShare, parsePart(1), keys("maximum-am-resource-percent")...)
	if leaf {
		read(x.properties, &q.DefaultAppPriority, parseInt[int32], prefix+"default-application-priority")
		read(x.properties, &q.PriorityACLs, parsePriorityACLs, prefix+"acl_application_max_priority")
	}
}

func (x *importer) checkSiblings(q *Queue, prefix string) {
	if q.IsLeaf() {
		return
	}
	zeroAllowed := q.Share.Capacity.Mode == Percentage && q.Share.Capacity.Value == 0
	read(x.properties, &zeroAllowed, parseBool, prefix+"allow-zero-capacity-sum")
	var modes []Mode
	for _, child := range q.Children {
		if capacity := child.Share.Capacity; (capacity.Mode != Percentage || capacity.Value > 0) && !slices.Contains(modes, capacity.Mode) {
			modes = append(modes, capacity.Mode)
		}
	}
	switch {
	case len(modes) == 0 && !zeroAllowed && x.legacy:
		x.fail(prefix+"queues", errors.New("the capacities of these queues add up to 0%, not 100%"))
	case len(modes) > 1 && x.legacy:
		x.fail(prefix+"queues", fmt.Errorf("these queues mix %s and %s capacities, which needs %slegacy-queue-mode.enabled set to false", modes[0], modes[1], hadoopPrefix))
	}
}

// allocationLimits applies the cluster's container sizes. They belong in yarn-site.xml,
// so where they are not given, a queue's maximum shows that the cluster's is at least as large.
func (x *importer) allocationLimits() {
	c := x.cfg
	minimum, given := x.memoryAndVCores(allocationPrefix+"minimum-allocation"), x.memoryAndVCores(allocationPrefix+"maximum-allocation")
	c.MinimumAllocation = overlay(Amount{Memory: 1024, VCores: 1}, minimum)
	maximum := Amount{Memory: 8192, VCores: 4}
	for q := range c.All() {
		for name := range maximum {
			maximum[name] = max(maximum[name], q.MaximumAllocation[name])
		}
	}
	maximum = overlay(maximum, given)
	for q := range c.All() {
		q.MaximumAllocation = overlay(maximum, q.MaximumAllocation)
	}
	if len(minimum)+len(given) == 0 && x.byName[monitorKey] == nil {
		x.warnings = append(x.warnings, fmt.Sprintf("%s: settings from yarn-site.xml have Hadoop's defaults (containers of 1024 to %d MB, no preemption): "+
			"to change them, add yarn.scheduler.minimum-allocation-mb, yarn.scheduler.maximum-allocation-mb or %s to this file", x.file, maximum[Memory], monitorKey))
	}
}

// applicationLimits gives each leaf its own limit, or its part of the cluster's.
func (x *importer) applicationLimits() {
	c := x.cfg
	c.Root.MaxApplications = 10_000
	read(x.properties, &c.Root.MaxApplications, parseInt[int], hadoopPrefix+"maximum-applications")
	largest := map[*Queue]float64{}
	labels := c.Labels()
	for _, label := range append(labels[:min(len(labels), maxLabels)], "") {
		for q, part := range c.parts(label) {
			largest[q] = max(largest[q], part.capacity)
		}
	}
	for q := range c.All() {
		if !q.IsLeaf() {
			continue
		}
		q.MaxApplications = int(float64(c.Root.MaxApplications)*largest[q] + 1e-6)
		limit := lookup(x.properties, parseInt[int], hadoopPrefix+q.Path+".maximum-applications", hadoopPrefix+"global-queue-max-application")
		if limit != nil && *limit >= 0 {
			q.MaxApplications = *limit
		}
	}
}

func (x *importer) mappings() {
	key := hadoopPrefix + "queue-mappings"
	read(x.properties, &x.cfg.Mappings, parseMappings, key)
	read(x.properties, &x.cfg.MappingsOverride, parseBool, key+"-override.enable")
	if !slices.ContainsFunc(x.inOrder, func(p *property) bool { return strings.Contains(p.Name, ".auto-") }) {
		return
	}
	x.cfg.Mappings = slices.DeleteFunc(x.cfg.Mappings, func(m Mapping) bool {
		_, err := x.cfg.Find(m.Queue)
		missing := err != nil && !strings.Contains(m.Queue, "%")
		if missing {
			x.warn(x.byName[key], fmt.Sprintf("the mapping to %s has no effect: Heddle does not create queues by itself", m.Queue))
		}
		return missing
	})
}

func (x *importer) reportUnused() {
	paths := map[string]*Queue{}
	for q := range x.cfg.All() {
		paths[q.Path] = q
	}
	for _, p := range x.inOrder {
		if !p.used {
			x.warn(p, p.Name+" has no effect: "+whyUnused(strings.TrimPrefix(p.Name, hadoopPrefix), paths))
		}
	}
}

func whyUnused(key string, paths map[string]*Queue) string {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(key, part) })
	}
	dot := max(strings.LastIndex(key, "."), 0)
	q, setting := paths[key[:dot]], strings.TrimPrefix(key[dot:], ".")
	switch {
	case has("heartbeat", "asynchronously", "rack-locality-full-reset", "multi-node", "continue-look"):
		return "Heddle schedules on events, not on heartbeats"
	case has("auto-create", "auto-queue-creation", "leaf-queue-template"):
		return "Heddle does not create queues by itself"
	case has("mapping-rule"):
		return "Heddle reads mappings only from " + hadoopPrefix + "queue-mappings"
	case q != nil && setting == "priority":
		return "its parent's ordering-policy is not priority-utilization"
	case q != nil && !q.IsLeaf() && has("user-limit", "ordering-policy", "am-resource", "maximum-applications", "priority"):
		return "it applies only to leaf queues, and is not inherited"
	case q == nil && strings.HasPrefix(key, "root.") && slices.Contains([]string{"capacity", "maximum-capacity", "state", "queues"}, setting):
		return cmp.Or(labelProblem(key, paths), fmt.Sprintf("no parent lists a queue %s", key[:dot]))
	}
	return "Heddle does not use this key"
}

func labelProblem(key string, paths map[string]*Queue) string {
	if path, _, found := strings.Cut(key, ".accessible-node-labels."); found && paths[path] != nil {
		return "the queue may not use this label"
	}
	return ""
}
