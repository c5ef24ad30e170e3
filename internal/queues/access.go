package queues

import (
	"slices"
	"strings"
)

// Everyone stands for every user, or every label.
const Everyone = "*"

// ACL lists who may do something.
type ACL struct {
	Users  []string `yaml:"users"`
	Groups []string `yaml:"groups"`
}

// Allows reports whether the user, or one of the user's groups, is listed.
func (a ACL) Allows(user string, groups []string) bool {
	return slices.Contains(a.Users, Everyone) || slices.Contains(a.Users, user) ||
		slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(a.Groups, group) })
}

// String writes the ACL as Hadoop does: "users groups", or "*".
func (a ACL) String() string {
	if slices.Contains(a.Users, Everyone) {
		return Everyone
	}
	list := func(names []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ",")
	}
	return list(a.Users) + " " + list(a.Groups)
}

func (a ACL) union(b ACL) ACL {
	if len(b.Users)+len(b.Groups) == 0 {
		return a
	}
	return ACL{slices.Concat(a.Users, b.Users), slices.Concat(a.Groups, b.Groups)}
}

// PriorityACL lets some users give their applications a priority of up to Max.
type PriorityACL struct {
	ACL     `yaml:",inline"`
	Max     int32  `yaml:"max"`
	Default *int32 `yaml:"default"`
}

// Mapping sends the applications of a user or a group to a queue.
type Mapping struct {
	// User is a name or Everyone. Either it or Group is set.
	User  string `yaml:"user"`
	Group string `yaml:"group"`
	// Queue may contain %user, %primary_group or %secondary_group.
	Queue string `yaml:"queue"`
}

const defaultQueue = "default"

// Place returns the queue for an application whose submitter asked for the named one.
// As in YARN, asking for "default" is the same as not asking.
func (c *Config) Place(name, user string, groups []string) (*Queue, error) {
	if name == "" {
		name = defaultQueue
	}
	if name == defaultQueue || c.MappingsOverride {
		for _, mapping := range c.Mappings {
			for _, target := range mapping.targets(user, groups) {
				if q, err := c.Find(target); err == nil && q.IsLeaf() {
					return q, nil
				}
			}
		}
	}
	return c.Find(name)
}

// targets returns the queue names that the mapping suggests for a user.
func (m Mapping) targets(user string, groups []string) []string {
	if m.User != Everyone && m.User != user && (m.Group == "" || !slices.Contains(groups, m.Group)) {
		return nil
	}
	// A dot would be taken for a step in the path.
	escape := func(name string) string { return strings.ReplaceAll(name, ".", "_dot_") }
	target := strings.ReplaceAll(m.Queue, "%user", escape(user))
	if len(groups) == 0 {
		return []string{target}
	}
	target = strings.ReplaceAll(target, "%primary_group", escape(groups[0]))
	if !strings.Contains(target, "%secondary_group") {
		return []string{target}
	}
	var targets []string
	for _, group := range groups[1:] {
		targets = append(targets, strings.ReplaceAll(target, "%secondary_group", escape(group)))
	}
	return targets
}

// ParseACL reads what String writes.
func ParseACL(text string) (ACL, error) { return parseACL(text) }
