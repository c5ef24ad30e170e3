package localize

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/dirs"
	"heddle/internal/storage"
)

const (
	// Links are followed, so these also end a loop of them.
	maxTreeEntries = 100_000
	maxTreeDepth   = 32
	// treeEntryBytes is what each entry counts against the allowance, beside its content.
	treeEntryBytes = 4 << 10
)

// tree is a shipped directory, as it was when it was listed.
type tree struct {
	// members has each directory before what it holds.
	members []treeMember
}

type treeMember struct {
	storage.Entry
	// name is its path within the tree.
	name string
}

// copier writes the content of one of a tree's files.
type copier func(file storage.Entry, to io.Writer) error

func listTree(root string, list func(dir string) ([]storage.Entry, error)) (*tree, error) {
	t := &tree{}
	var visit func(dir, name string, depth int) error
	visit = func(dir, name string, depth int) error {
		entries, err := list(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			base := path.Base(entry.Path)
			switch {
			case base == "." || !filepath.IsLocal(base):
				return fmt.Errorf("%s holds %q, which cannot name a file", dir, entry.Path)
			case len(t.members) == maxTreeEntries || depth == maxTreeDepth:
				return fmt.Errorf("%s holds more than %d entries or %d levels: ship it as an archive", root, maxTreeEntries, maxTreeDepth)
			}
			t.members = append(t.members, treeMember{entry, path.Join(name, base)})
			if entry.IsDir {
				if err := visit(entry.Path, path.Join(name, base), depth+1); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return t, visit(root, "", 0)
}

// identity changes with any member. A directory's own time does not.
func (t *tree) identity() string {
	sum := sha256.New()
	for _, m := range t.members {
		fmt.Fprintf(sum, "%q %t %d %d\n", m.name, m.IsDir, m.Size, m.ModTime.UnixNano())
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (t *tree) save(ctx context.Context, dir string, copyFile copier, allowed *allowance) error {
	if err := dirs.Make(dir, 0o755); err != nil {
		return err
	}
	for _, m := range t.members {
		err := errors.Join(ctx.Err(), allowed.spend(treeEntryBytes))
		if at := filepath.Join(dir, m.name); err == nil && m.IsDir {
			err = dirs.Make(at, 0o755)
		} else if err == nil {
			err = save(ctx, at, source{copy: func(_ context.Context, to io.Writer) error { return copyFile(m.Entry, to) }}, allowed)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}

// listLocal reads a directory of this host with an account's rights.
func listLocal(as account.Account, dir string) (entries []storage.Entry, err error) {
	err = as.Do(func() error {
		names, err := os.ReadDir(dir)
		for _, name := range names {
			at := filepath.Join(dir, name.Name())
			info, err := os.Stat(at)
			if err != nil {
				return err
			}
			entries = append(entries, entryOf(at, info))
		}
		return err
	})
	return entries, err
}

func entryOf(path string, info fs.FileInfo) storage.Entry {
	return storage.Entry{Path: path, Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir()}
}

// isWildcard reports whether a URL is shipped as NAME/*, which puts what it holds straight into the container's directory.
func isWildcard(file *heddlev1.ShippedFile) bool {
	return file.GetUrl() != "" && filepath.Base(file.Name) == "*"
}

// spread links everything in a cached directory into dir. A name that is taken there stays as it is.
func spread(as account.Account, cached, dir string) error {
	var entries []os.DirEntry
	err := as.Do(func() (err error) {
		entries, err = os.ReadDir(cached)
		return err
	})
	for _, entry := range entries {
		if err := os.Symlink(filepath.Join(cached, entry.Name()), filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return err
}
