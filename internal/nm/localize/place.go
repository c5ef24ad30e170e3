package localize

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/dirs"
)

// parallelFetches is how many files one container fetches at a time.
const parallelFetches = 4

// Owner is whose files are fetched, and with what rights.
type Owner struct {
	User    string
	Account account.Account
	// Secrets may hold the user's credentials for HDFS and S3.
	Secrets map[string][]byte
	// Download writes a file that the user uploaded to the ResourceManager.
	Download func(ctx context.Context, digest string, to io.Writer) error
	// Uses, if set, hears of each cache entry as soon as it is wanted, while it may still be being fetched.
	Uses func(name string)
}

// Place makes files appear, read-only and executable, in dir, which the owner cannot yet reach.
// It returns the cache entries to Release when the container is gone, also on failure.
func (c *Cache) Place(ctx context.Context, dir string, owner Owner, files []*heddlev1.ShippedFile) ([]string, error) {
	if err := makeParents(dir, owner.Account, files); err != nil {
		return nil, err
	}
	pins, allowed := make([]string, len(files)), &allowance{limit: c.limits.FileBytes}
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(parallelFetches)
	for i, file := range files {
		fetches.Go(func() (err error) {
			if pins[i], err = c.place(ctx, filepath.Join(dir, file.Name), owner, file, allowed); err != nil {
				return fmt.Errorf("cannot fetch the shipped file %q: %w", file.Name, err)
			}
			return nil
		})
	}
	err := fetches.Wait()
	// These come last, so that they never take the name of another file.
	for i, file := range files {
		if err == nil && isWildcard(file) {
			err = c.placeWildcard(dir, owner, file, pins[i])
		}
	}
	return slices.DeleteFunc(pins, func(name string) bool { return name == "" }), err
}

func (c *Cache) placeWildcard(dir string, owner Owner, file *heddlev1.ShippedFile, pin string) error {
	if err := spread(owner.Account, filepath.Join(c.dir, pin, contentName), dir); err != nil {
		return fmt.Errorf("cannot place the files of %q, which must be a directory or an archive: %w", file.Name, err)
	}
	return nil
}

func makeParents(dir string, owner account.Account, files []*heddlev1.ShippedFile) error {
	made := map[string]bool{".": true}
	for _, file := range files {
		if isWildcard(file) {
			continue
		}
		for parent := filepath.Dir(file.Name); !made[parent]; parent = filepath.Dir(parent) {
			made[parent] = true
			path := filepath.Join(dir, parent)
			if err := errors.Join(os.MkdirAll(path, 0o700), owner.Give(path)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cache) place(ctx context.Context, path string, owner Owner, file *heddlev1.ShippedFile, allowed *allowance) (pin string, err error) {
	from, err := locate(ctx, owner, file)
	if err != nil {
		return "", err
	}
	if from.inline && !file.Archive {
		return "", save(ctx, path, from, allowed)
	}
	identity, kept := from.identity, ""
	if file.Archive && from.open != nil {
		identity = c.zips.identify(ctx, from, c.limits.FileBytes)
	}
	if file.Archive && file.KeepArchive {
		kept = filepath.Base(file.Name)
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %d %t %q %q", owner.User, owner.Account.UID, file.Archive, kept, identity))
	fetched := false
	e, err := c.acquire(ctx, hex.EncodeToString(key[:16]), owner, func(ctx context.Context, path string) error {
		fetched = true
		if from.saveTree != nil {
			return from.saveTree(ctx, path, allowed)
		}
		if !file.Archive {
			return save(ctx, path, from, allowed)
		}
		if err := saveUnpacked(ctx, path, from, allowed); err != nil || kept == "" {
			return err
		}
		return save(ctx, filepath.Join(path, kept), from, allowed)
	})
	if err != nil {
		return "", err
	}
	if !fetched {
		if err := allowed.spend(e.bytes); err != nil {
			return e.name, err
		}
	}
	if isWildcard(file) {
		return e.name, nil
	}
	// With a hard link, a script finds the files that were shipped beside it.
	if file.Archive || from.saveTree != nil || os.Link(c.contentOf(e), path) != nil {
		err = os.Symlink(c.contentOf(e), path)
	}
	return e.name, err
}

func save(ctx context.Context, path string, from source, allowed *allowance) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	err = from.copy(ctx, &budget{ctx: ctx, to: file, allowed: allowed})
	return errors.Join(err, file.Chmod(0o555), closeProgram(file))
}

func saveUnpacked(ctx context.Context, dir string, from source, allowed *allowance) error {
	if err := dirs.Make(dir, 0o755); err != nil {
		return err
	}
	open := from.open
	if open == nil {
		packed := dir + ".packed"
		defer os.Remove(packed)
		if err := save(ctx, packed, from, allowed); err != nil {
			return err
		}
		open = func() (*os.File, error) { return os.Open(packed) }
	}
	archive, err := open()
	if err != nil {
		return err
	}
	defer archive.Close()
	return unpack(ctx, archive, dir, allowed)
}

// closeProgram closes a file and waits until it can be run. A container that was being forked
// meanwhile holds it open for writing a moment longer, and the lock lasts until that copy is closed too.
func closeProgram(file *os.File) error {
	reader, err := os.Open(file.Name())
	if err != nil {
		return errors.Join(err, file.Close())
	}
	defer reader.Close()
	locked := syscall.Flock(int(file.Fd()), syscall.LOCK_EX) == nil
	if err := file.Close(); err != nil || !locked {
		return err
	}
	return syscall.Flock(int(reader.Fd()), syscall.LOCK_SH)
}

func uniqueSuffix() string { return rand.Text()[:8] }
