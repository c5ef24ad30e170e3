package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"heddle/internal/storage"
)

// match returns what a path names, in order. It is a glob only if nothing has that very name.
func match(ctx context.Context, store storage.FS, name string) ([]storage.Entry, error) {
	entry, err := store.Stat(ctx, name)
	if err == nil {
		return []storage.Entry{entry}, nil
	}
	isGlob := strings.ContainsAny(name, `*?[{\`)
	if !errors.Is(err, fs.ErrNotExist) && (!isGlob || !errors.Is(err, syscall.ENAMETOOLONG)) {
		return nil, err
	}
	if !isGlob {
		return nil, nil
	}
	name = strings.TrimSuffix(name, "/")
	steps := splitOutsideBraces(name, '/')
	if last := steps[len(steps)-1]; strings.Contains(last, "/") {
		return matchAlternatives(ctx, store, strings.TrimSuffix(name, last), last)
	}
	dir, base := storage.Split(name)
	patterns, err := expandBraces(strings.ReplaceAll(base, "[!", "[^"))
	if err != nil {
		return nil, err
	}
	parents, err := match(ctx, store, dir)
	if err != nil {
		return nil, err
	}
	var matches []storage.Entry
	for _, parent := range parents {
		if !parent.IsDir {
			continue
		}
		children, err := store.List(ctx, parent.Path)
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			if matchesAny(patterns, path.Base(child.Path)) {
				matches = append(matches, child)
			}
		}
	}
	return matches, nil
}

// matchAlternatives is match for braces that hold whole paths, as in {2023/12,2024/01}.
func matchAlternatives(ctx context.Context, store storage.FS, dir, pattern string) (matches []storage.Entry, err error) {
	alternatives, err := expandBraces(pattern)
	if err != nil {
		return nil, err
	}
	for _, alternative := range alternatives {
		entries, err := match(ctx, store, dir+alternative)
		if err != nil {
			return nil, err
		}
		matches = append(matches, entries...)
	}
	slices.SortFunc(matches, func(a, b storage.Entry) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(matches, func(a, b storage.Entry) bool { return a.Path == b.Path }), nil
}

func matchesAny(patterns []string, name string) bool {
	for _, pattern := range patterns {
		if ok, _ := path.Match(pattern, name); ok && (!hidden(name) || hidden(pattern)) {
			return true
		}
	}
	return false
}

const maxAlternatives = 1000

// expandBraces turns a{b,c} into ab and ac.
func expandBraces(pattern string) ([]string, error) {
	var done []string
	for todo, steps := []string{pattern}, 0; len(todo) > 0; todo, steps = todo[1:], steps+1 {
		if steps+len(todo) > maxAlternatives {
			return nil, fmt.Errorf("the glob has more than %d alternatives", maxAlternatives)
		}
		text := todo[0]
		open, end := firstGroup(text)
		if end < 0 {
			done = append(done, text)
			continue
		}
		for _, choice := range splitOutsideBraces(text[open+1:end], ',') {
			todo = append(todo, text[:open]+choice+text[end+1:])
		}
	}
	return done, nil
}

// firstGroup returns where the outermost braces open and close that are the first to do both, or -1.
func firstGroup(text string) (open, end int) {
	var opened []int
	open, end = -1, -1
	for i := 0; i < len(text) && (end < 0 || len(opened) > 0); i++ {
		switch last := len(opened) - 1; {
		case text[i] == '\\':
			i++
		case text[i] == '{':
			opened = append(opened, i)
		case text[i] == '}' && last >= 0:
			if end < 0 || opened[last] < open {
				open, end = opened[last], i
			}
			opened = opened[:last]
		}
	}
	return open, end
}

// splitOutsideBraces cuts text at each separator that is neither escaped nor between braces.
func splitOutsideBraces(text string, separator byte) (parts []string) {
	start := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '{':
			if open, end := firstGroup(text[i:]); open == 0 {
				i += end
			}
		case separator:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}
