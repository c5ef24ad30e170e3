package localize

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
)

// Held is a pinned cache entry that only the NodeManager can reach. Release takes its Name.
type Held struct{ Name, Path string }

// writeError is a failure of one caller's write, which says nothing about another's.
type writeError struct {
	caller *int
	err    error
}

func (e *writeError) Error() string { return e.err.Error() }

// Hold returns the entry for key, which write makes at path if it is missing. uses, if set, is as in Owner.
// Users may share such an entry, so a caller is only ever told how its own write failed.
func (c *Cache) Hold(ctx context.Context, key string, uses func(name string), write func(ctx context.Context, path string) error) (Held, error) {
	sum, caller := sha256.Sum256([]byte("held "+key)), new(int)
	for {
		e, err := c.acquire(ctx, hex.EncodeToString(sum[:16]), Owner{Account: account.Self(), Uses: uses}, func(ctx context.Context, path string) error {
			if err := write(ctx, path); err != nil {
				return &writeError{caller, err}
			}
			return nil
		})
		switch failure, inWrite := errors.AsType[*writeError](err); {
		case err == nil:
			return Held{Name: e.name, Path: c.contentOf(e)}, nil
		case !inWrite:
			return Held{}, err
		case failure.caller == caller:
			return Held{}, failure.err
		}
	}
}

// Dir is where all entries are.
func (c *Cache) Dir() string { return c.dir }

// Located is a user's file that the NodeManager reads itself, with that user's rights.
type Located struct {
	from  source
	limit int64
}

// Locate checks that a file is there, without fetching it.
func (c *Cache) Locate(ctx context.Context, owner Owner, file *heddlev1.ShippedFile) (Located, error) {
	from, err := locate(ctx, owner, file)
	return Located{from, c.limits.FileBytes}, err
}

// Identity changes whenever the file's content does.
func (l Located) Identity() string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(l.from.identity)))
}

// Read returns the content of a small file.
func (l Located) Read(ctx context.Context, limit int64) ([]byte, error) {
	if l.from.saveTree != nil {
		return nil, errors.New("it is a directory")
	}
	var content bytes.Buffer
	allowed := &allowance{limit: limit}
	err := l.from.copy(ctx, &budget{ctx: ctx, to: &content, allowed: allowed})
	if allowed.spent.Load() > limit {
		return nil, fmt.Errorf("it has more than %d bytes", limit)
	}
	return content.Bytes(), err
}

// Unpack expands an archive, or copies a directory, into a new directory.
func (l Located) Unpack(ctx context.Context, dir string) error {
	allowed := &allowance{limit: l.limit}
	if l.from.saveTree != nil {
		return l.from.saveTree(ctx, dir, allowed)
	}
	return saveUnpacked(ctx, dir, l.from, allowed)
}
