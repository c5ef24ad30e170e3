package job

import (
	"cmp"
	"context"
	"fmt"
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

// Subdirectories is a way to treat the directories that an input directory holds.
type Subdirectories int

// The ways to treat them.
const (
	ReadSubdirectories Subdirectories = iota
	SkipSubdirectories
	RefuseSubdirectories
)

// ListInputs returns the files that locations name: files, directories, globs, or lists of those with commas.
func ListInputs(ctx context.Context, stores *Stores, locations []string, subdirectories Subdirectories) ([]File, error) {
	l := &lister{stores: stores, subdirectories: subdirectories}
	for _, location := range locations {
		if err := l.addLocation(ctx, location); err != nil {
			return nil, err
		}
	}
	return l.files, nil
}

type lister struct {
	stores         *Stores
	subdirectories Subdirectories
	files          []File
}

func (l *lister) addLocation(ctx context.Context, location string) error {
	store, name, err := l.stores.Resolve(location)
	if err != nil {
		return fmt.Errorf("input: %w", err)
	}
	entries, err := match(ctx, store, name)
	if len(entries) > 0 {
		return l.add(ctx, store, entries, 0)
	}
	// A comma makes a list only if nothing has that very name. A long list is not even a valid name.
	if list := splitOutsideBraces(location, ','); len(list) > 1 && !slices.Contains(list, "") {
		for _, item := range list {
			if err := l.addLocation(ctx, item); err != nil {
				return err
			}
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("input %s: %w", location, err)
	}
	return fmt.Errorf("the input %s does not exist", location)
}

func (l *lister) add(ctx context.Context, store storage.FS, entries []storage.Entry, depth int) error {
	for _, entry := range entries {
		url := store.URL(entry.Path)
		switch {
		case depth > 0 && hidden(entry.Path):
		case !entry.IsDir:
			if err := cmp.Or(entry.Unreadable, checkReadable(url, entry.Size)); err != nil {
				return err
			}
			l.files = append(l.files, File{url, entry.Size, entry.Version})
		case depth > 0 && l.subdirectories == SkipSubdirectories:
		case depth > 0 && l.subdirectories == RefuseSubdirectories:
			return fmt.Errorf("the input holds the directory %s, and %s is false", Display(url), keyRecursive)
		case depth == maxDepth:
			return fmt.Errorf("the input %s is more than %d directories deep", Display(url), maxDepth)
		default:
			children, err := store.List(ctx, entry.Path)
			if err != nil {
				return fmt.Errorf("list the input: %w", err)
			}
			if err := l.add(ctx, store, children, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkReadable(url string, size int64) error {
	if codec := CodecOf(url); codec != nil && codec.Reader == nil && size > 0 {
		return fmt.Errorf("the input %s is a %s file, which cannot be read: use plain, gzip, zstd, bzip2, deflate or Snappy files", Display(url), codec.Extension)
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
