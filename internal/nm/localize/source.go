package localize

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/storage"
)

// source is where a shipped file's content comes from.
type source struct {
	// identity changes whenever the content does.
	identity string
	inline   bool
	copy     func(ctx context.Context, to io.Writer) error
	// open is set for a file of this host, which can be unpacked without a copy.
	open func() (*os.File, error)
	// saveTree is set for a directory, in place of copy.
	saveTree func(ctx context.Context, dir string, allowed *allowance) error
}

// locate checks, with the owner's rights, that a file is as the application expects.
func locate(ctx context.Context, owner Owner, file *heddlev1.ShippedFile) (source, error) {
	switch from := file.Source.(type) {
	case *heddlev1.ShippedFile_Content:
		sum := sha256.Sum256(from.Content)
		return source{identity: hex.EncodeToString(sum[:]), inline: true, copy: func(_ context.Context, to io.Writer) error {
			_, err := to.Write(from.Content)
			return err
		}}, nil
	case *heddlev1.ShippedFile_Digest:
		return uploaded(owner, from.Digest), nil
	case *heddlev1.ShippedFile_Url:
		if url := strings.ToLower(from.Url); strings.HasPrefix(url, "/") || strings.HasPrefix(url, "file:/") {
			return localFile(owner, file)
		}
		return remoteFile(ctx, owner, file)
	}
	return source{}, errors.New("it has no source")
}

func uploaded(owner Owner, digest string) source {
	return source{identity: digest, copy: func(ctx context.Context, to io.Writer) error {
		sum := sha256.New()
		if err := owner.Download(ctx, digest, io.MultiWriter(to, sum)); err != nil {
			return err
		}
		if got := hex.EncodeToString(sum.Sum(nil)); got != digest {
			return fmt.Errorf("its content has the digest %s, not %s", got, digest)
		}
		return nil
	}}
}

func localFile(owner Owner, file *heddlev1.ShippedFile) (source, error) {
	_, path, err := storage.Resolve(file.GetUrl())
	if err != nil {
		return source{}, err
	}
	as := owner.Account
	seen, err := statLocal(as, path)
	var members *tree
	if err == nil && seen.IsDir {
		members, err = listTree(path, func(dir string) ([]storage.Entry, error) { return listLocal(as, dir) })
	}
	if err != nil {
		return source{}, fmt.Errorf("as the account %q: %w", as.Name, err)
	}
	copyFile := func(file storage.Entry, to io.Writer) error {
		opened, err := openUnchanged(as, file)
		if err != nil {
			return err
		}
		defer opened.Close()
		return copyExactly(to, opened, file.Size)
	}
	from := source{}
	if seen.IsDir {
		from.saveTree = func(ctx context.Context, dir string, allowed *allowance) error {
			return members.save(ctx, dir, copyFile, allowed)
		}
	} else {
		from.open = func() (*os.File, error) { return openUnchanged(as, seen) }
		from.copy = func(_ context.Context, to io.Writer) error { return copyFile(seen, to) }
	}
	from.identity, err = identify(file, seen, members)
	return from, err
}

// statLocal describes a directory, or a file that the account can read.
func statLocal(as account.Account, path string) (storage.Entry, error) {
	var info fs.FileInfo
	err := as.Do(func() (err error) {
		info, err = os.Stat(path)
		return err
	})
	if err != nil || !info.IsDir() {
		var opened *os.File
		if opened, info, err = as.Open(path); err != nil {
			return storage.Entry{}, err
		}
		opened.Close()
	}
	return entryOf(path, info), nil
}

func openUnchanged(as account.Account, seen storage.Entry) (*os.File, error) {
	opened, now, err := as.Open(seen.Path)
	if err == nil && (now.Size() != seen.Size || !now.ModTime().Equal(seen.ModTime)) {
		opened.Close()
		return nil, fmt.Errorf("%s changed while it was being fetched", seen.Path)
	}
	return opened, err
}

func remoteFile(ctx context.Context, owner Owner, file *heddlev1.ShippedFile) (source, error) {
	if !strings.Contains(file.GetUrl(), "://") {
		return source{}, fmt.Errorf("%q is not an absolute path or a URL", file.GetUrl())
	}
	use := func(ctx context.Context, work func(store storage.FS, path string) error) (err error) {
		// The user chooses the server, and the HDFS client panics on some malformed replies.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the server of %s sent a reply that cannot be understood: %v", file.GetUrl(), cause)
			}
		}()
		store, path, err := storage.ResolveFor(ctx, file.GetUrl(), owner.User, owner.Secrets)
		if err != nil {
			return err
		}
		defer store.Close()
		return work(store, path)
	}
	var seen storage.Entry
	var members *tree
	err := use(ctx, func(store storage.FS, path string) (err error) {
		if seen, err = store.Stat(ctx, path); err == nil && seen.IsDir {
			members, err = listTree(path, func(dir string) ([]storage.Entry, error) { return store.List(ctx, dir) })
		}
		return err
	})
	if err != nil {
		return source{}, err
	}
	from := source{}
	if seen.IsDir {
		from.saveTree = func(ctx context.Context, dir string, allowed *allowance) error {
			return use(ctx, func(store storage.FS, _ string) error {
				return members.save(ctx, dir, remoteCopier(ctx, store), allowed)
			})
		}
	} else {
		from.copy = func(ctx context.Context, to io.Writer) error {
			return use(ctx, func(store storage.FS, _ string) error { return remoteCopier(ctx, store)(seen, to) })
		}
	}
	from.identity, err = identify(file, seen, members)
	return from, err
}

func remoteCopier(ctx context.Context, store storage.FS) copier {
	return func(file storage.Entry, to io.Writer) error {
		content, err := store.OpenVersion(ctx, file.Path, file.Version, 0, -1)
		if err != nil {
			return err
		}
		defer content.Close()
		return copyExactly(to, content, file.Size)
	}
}

// identify checks that what was seen is what was submitted. A directory comes with its members.
func identify(file *heddlev1.ShippedFile, seen storage.Entry, members *tree) (string, error) {
	if !seen.IsDir && file.SizeBytes != 0 && file.SizeBytes != seen.Size {
		return "", fmt.Errorf("%s changed after it was submitted: it had %d bytes, and has %d", file.GetUrl(), file.SizeBytes, seen.Size)
	}
	// A directory in a bucket has no time.
	if file.ModifiedAtMs != 0 && !seen.ModTime.IsZero() && file.ModifiedAtMs != seen.ModTime.UnixMilli() {
		return "", fmt.Errorf("%s changed after it was submitted: it was last written at %s, and now at %s", file.GetUrl(),
			time.UnixMilli(file.ModifiedAtMs).UTC().Format(time.RFC3339Nano), seen.ModTime.UTC().Format(time.RFC3339Nano))
	}
	if seen.IsDir {
		return file.GetUrl() + " directory " + members.identity(), nil
	}
	return fmt.Sprint(file.GetUrl(), " ", seen.Size, seen.ModTime.UnixNano()), nil
}

func copyExactly(to io.Writer, from io.Reader, size int64) error {
	copied, err := io.Copy(to, from)
	if err == nil && copied != size {
		return fmt.Errorf("it changed while it was being fetched: read %d bytes of %d", copied, size)
	}
	return err
}
