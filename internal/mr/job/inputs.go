package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"heddle/internal/storage"
)

// maxDepth stops a walk through links that lead in a circle.
const maxDepth = 32

// Stores opens each file system once. The zero value is ready for use.
type Stores struct {
	mu   sync.Mutex
	open map[string]storage.FS
}

// Resolve is storage.Resolve, but the file system stays open until Close.
func (s *Stores) Resolve(location string) (storage.FS, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for root, store := range s.open {
		if name, ok := strings.CutPrefix(location, root); ok && strings.HasPrefix(root, "s3:") {
			return store, "/" + name, nil // a key is taken as it is
		} else if ok {
			return store, path.Clean("/" + name), nil
		}
	}
	store, name, err := storage.Resolve(location)
	if err != nil {
		return nil, "", err
	}
	root := store.URL("/")
	if known := s.open[root]; known != nil {
		return known, name, store.Close()
	}
	if s.open == nil {
		s.open = map[string]storage.FS{}
	}
	s.open[root] = store
	return store, name, nil
}

// Roots returns the URLs of the open file systems.
func (s *Stores) Roots() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.open))
}

// Close closes the file systems.
func (s *Stores) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, store := range s.open {
		store.Close()
	}
	s.open = nil
}

// Display returns a URL as users write it: a local one as a plain path.
func Display(url string) string { return strings.TrimPrefix(url, "file://") }

// File is an input file.
type File struct {
	URL  string
	Size int64
	// Version is the one that every map must read.
	Version string
}

// ListInputs returns the files that locations name: files, directories with all beneath them, or globs.
func ListInputs(ctx context.Context, stores *Stores, locations []string) ([]File, error) {
	var files []File
	for _, location := range locations {
		store, name, err := stores.Resolve(location)
		if err != nil {
			return nil, fmt.Errorf("input: %w", err)
		}
		entries, err := match(ctx, store, name)
		if err != nil {
			return nil, fmt.Errorf("input %s: %w", location, err)
		}
		if len(entries) == 0 {
			return nil, fmt.Errorf("the input %s does not exist", location)
		}
		if files, err = appendFiles(ctx, files, store, entries, 0); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func appendFiles(ctx context.Context, files []File, store storage.FS, entries []storage.Entry, depth int) ([]File, error) {
	for _, entry := range entries {
		url := store.URL(entry.Path)
		switch {
		case depth > 0 && hidden(entry.Path):
		case !entry.IsDir:
			if err := checkReadable(url, entry.Size); err != nil {
				return nil, err
			}
			files = append(files, File{url, entry.Size, entry.Version})
		case depth == maxDepth:
			return nil, fmt.Errorf("the input %s is more than %d directories deep", Display(url), maxDepth)
		default:
			children, err := store.List(ctx, entry.Path)
			if err != nil {
				return nil, fmt.Errorf("list the input: %w", err)
			}
			if files, err = appendFiles(ctx, files, store, children, depth+1); err != nil {
				return nil, err
			}
		}
	}
	return files, nil
}

func checkReadable(url string, size int64) error {
	if codec := CodecOf(url); codec != nil && codec.Reader == nil {
		return fmt.Errorf("the input %s is a %s file, which cannot be read: use plain, gzip, zstd or bzip2 files", Display(url), codec.Extension)
	}
	// A pipe has no size, and would pass for an empty file.
	if name, local := strings.CutPrefix(url, "file://"); local && size == 0 {
		if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("the input %s is not a regular file", name)
		}
	}
	return nil
}

func hidden(name string) bool {
	_, base := path.Split(name)
	return strings.IndexAny(base, "._") == 0 && base != "." && base != ".."
}

// match returns what a path names. It is a glob only if nothing has that very name.
func match(ctx context.Context, store storage.FS, name string) ([]storage.Entry, error) {
	entry, err := store.Stat(ctx, name)
	if err == nil {
		return []storage.Entry{entry}, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if !strings.ContainsAny(name, "*?[{") {
		return nil, nil
	}
	dir, base := storage.Split(strings.TrimSuffix(name, "/"))
	parents, err := match(ctx, store, dir)
	if err != nil {
		return nil, err
	}
	patterns, err := expandBraces(strings.ReplaceAll(base, "[!", "[^"))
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
		head, tail, closed := strings.Cut(todo[0], "}")
		open := strings.LastIndex(head, "{")
		if !closed || open < 0 {
			done = append(done, todo[0])
			continue
		}
		for choice := range strings.SplitSeq(head[open+1:], ",") {
			todo = append(todo, head[:open]+choice+tail)
		}
	}
	return done, nil
}
