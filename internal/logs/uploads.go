package logs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/resource"
	"heddle/internal/storage"
)

const (
	// uploadKept is how long before a submission its files may have been uploaded or asked for.
	uploadKept = 24 * time.Hour
	// uploadGrace takes its place while room is short.
	uploadGrace = 10 * time.Minute
)

// Uploads are the files that users ship with their jobs, each under its SHA-256 digest.
// Users share nothing, so a digest alone reveals nothing.
type Uploads struct {
	store      *Store
	unfinished unfinished
	openedAt   time.Time
	// asked holds the time.Time at which each file was last asked for, by path.
	asked sync.Map
	// turns holds a *sync.Mutex for each user, so that two uploads cannot both take the last of a share.
	turns sync.Map
}

func newUploads(s *Store) *Uploads { return &Uploads{store: s, openedAt: time.Now()} }

func (u *Uploads) dir() string { return path.Join(u.store.root, "_files") }

func (u *Uploads) path(user, digest string) (string, error) {
	if sum, err := hex.DecodeString(digest); err != nil || len(sum) != sha256.Size {
		return "", status.Errorf(codes.InvalidArgument, "%.80q is not a SHA-256 digest in hex", digest)
	}
	if !fs.ValidPath(user) || user == "." || strings.Contains(user, "/") {
		return "", status.Errorf(codes.InvalidArgument, "%.80q is not a user's name", user)
	}
	return path.Join(u.dir(), user, digest), nil
}

// Has says whether a user has uploaded some content, and keeps it for another day.
func (u *Uploads) Has(ctx context.Context, user, digest string) (bool, error) {
	file, err := u.path(user, digest)
	if err != nil {
		return false, err
	}
	if _, err = u.store.fs.Stat(ctx, file); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	u.asked.Store(file, time.Now())
	return err == nil, err
}

// Open reads an uploaded file.
func (u *Uploads) Open(ctx context.Context, user, digest string) (io.ReadCloser, error) {
	file, err := u.path(user, digest)
	if err != nil {
		return nil, err
	}
	content, err := u.store.fs.Open(ctx, file, 0, -1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, status.Errorf(codes.NotFound, "%s has uploaded no file with the digest %s, or it went unused for too long: ship it again", user, digest)
	}
	return content, err
}

// Put stores content under its digest. That is known only at its end, so it waits on the state's disk meanwhile.
func (u *Uploads) Put(ctx context.Context, user string, content io.Reader) (digest string, err error) {
	spool, err := os.CreateTemp(u.store.config.StateDir, ".upload")
	if err != nil {
		return "", err
	}
	defer spool.Close()
	os.Remove(spool.Name())
	hash, owner := sha256.New(), func() string { return user }
	claim := u.store.room.claim(ctx, owner)
	size, err := io.Copy(io.MultiWriter(spoolGuard{claim}, spool, hash), content)
	claim.end(false)
	if err != nil {
		return "", err
	}
	digest = hex.EncodeToString(hash.Sum(nil))
	file, err := u.path(user, digest)
	if err != nil {
		return "", err
	}
	turn, _ := u.turns.LoadOrStore(user, &sync.Mutex{})
	turn.(*sync.Mutex).Lock()
	defer turn.(*sync.Mutex).Unlock()
	if err := u.fitShare(ctx, user, file, size); err != nil {
		return "", err
	}
	u.unfinished.RLock()
	defer u.unfinished.RUnlock()
	return digest, u.store.write(ctx, file, owner, io.NewSectionReader(spool, 0, size))
}

// spoolGuard refuses the bytes of an upload that the state's disk has no room for.
type spoolGuard struct{ claim *claim }

func (g spoolGuard) Write(p []byte) (int, error) {
	r := g.claim.room
	if !r.sharesStateDisk {
		if r.state.shortfall(int64(len(p))) > 0 {
			return 0, r.state.nearlyFull()
		}
		return len(p), nil
	}
	if g.claim.bytes.Load()+int64(len(p)) > r.uploadShare() {
		return 0, overShare(g.claim.user(), r.uploadShare())
	}
	return g.claim.Write(p)
}

func overShare(user string, share int64) error {
	return noRoom{message: fmt.Sprintf("the files that %s's jobs need would take more than %s, which is one user's share of the log store: "+
		"ship large files by their URL, or wait for jobs to end", user, resource.Size(share>>10<<10))}
}

// fitShare makes room in a user's share for a new file, from their oldest files that no job needs.
func (u *Uploads) fitShare(ctx context.Context, user, added string, size int64) error {
	files, err := u.store.entries(ctx, path.Dir(added))
	files = slices.DeleteFunc(files, func(file storage.Entry) bool { return file.Path == added })
	for _, file := range files {
		size += file.Size
	}
	share := u.store.room.uploadShare()
	if err != nil || size <= share {
		return err
	}
	live, err := u.store.liveApps(ctx, time.Now())
	if err != nil {
		return err
	}
	slices.SortFunc(files, func(a, b storage.Entry) int { return a.ModTime.Compare(b.ModTime) })
	for _, file := range files {
		if u.needed(file, live.since(user), uploadGrace) {
			continue
		}
		if err := u.remove(ctx, file.Path); err != nil {
			return err
		}
		u.store.room.held.Add(-file.Size)
		if size -= file.Size; size <= share {
			return nil
		}
	}
	return overShare(user, share)
}

// needed reports whether a file was used recently enough to belong to an application submitted since the given time.
// The store's opening counts as a use, since it does not know of earlier ones.
func (u *Uploads) needed(file storage.Entry, submitted time.Time, grace time.Duration) bool {
	t := submitted.Add(-grace)
	asked, ok := u.asked.Load(file.Path)
	return file.ModTime.After(t) || u.openedAt.After(t) || ok && asked.(time.Time).After(t)
}

func (u *Uploads) remove(ctx context.Context, file string) error {
	u.asked.Delete(file)
	return u.store.fs.RemoveAll(ctx, file)
}

func (u *Uploads) each(ctx context.Context, visit func(user string, file storage.Entry) error) error {
	return u.store.eachDir(ctx, u.dir(), func(dir storage.Entry, files []storage.Entry) (err error) {
		for _, file := range files {
			err = errors.Join(err, visit(path.Base(dir.Path), file))
		}
		return err
	})
}
