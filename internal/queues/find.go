package queues

import (
	"errors"
	"fmt"
	"iter"
	"strings"
)

// ErrUnknown means that no queue has a name.
var ErrUnknown = errors.New("unknown queue")

// FindPath is the one meaning of a queue's name: a full path, or else the end of exactly one.
// Leaves are preferred, since they are what users name. all yields each path, and whether it is a leaf.
func FindPath(name string, all iter.Seq2[string, bool]) (string, error) {
	var leaves, foundLeaves, foundParents []string
	for path, isLeaf := range all {
		if path == name {
			return path, nil
		}
		start, found := strings.CutSuffix(path, name)
		found = found && strings.HasSuffix(start, ".")
		switch {
		case found && isLeaf:
			foundLeaves = append(foundLeaves, path)
		case found:
			foundParents = append(foundParents, path)
		case isLeaf:
			leaves = append(leaves, path)
		}
	}
	found := foundLeaves
	if len(found) == 0 {
		found = foundParents
	}
	switch len(found) {
	case 0:
		return "", fmt.Errorf("%w %.200q; the queues are %s", ErrUnknown, name, listPaths(leaves))
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("the queue name %q is ambiguous: write one of %s", name, listPaths(found))
}

// Find returns the queue that FindPath does.
func (c *Config) Find(name string) (*Queue, error) {
	path, err := FindPath(name, func(yield func(string, bool) bool) {
		for q := range c.All() {
			if !yield(q.Path, q.IsLeaf()) {
				return
			}
		}
	})
	for q := range c.All() {
		if q.Path == path {
			return q, nil
		}
	}
	return nil, err
}

func listPaths(paths []string) string {
	const shown = 12
	if len(paths) > shown {
		return fmt.Sprintf("%s, and %d more", strings.Join(paths[:shown], ", "), len(paths)-shown)
	}
	return strings.Join(paths, ", ")
}
