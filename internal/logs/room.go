package logs

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/internal/diskspace"
	"heddle/internal/resource"
)

// room holds the store within its size, and off the end of its disk.
type room struct {
	store *Store
	// own is the store's disk, which is nil on HDFS and S3.
	own, state      *volume
	sharesStateDisk bool
	limit           int64

	// held counts what is stored or being written. Each survey corrects it for what nodes wrote themselves.
	held   atomic.Int64
	claims sync.Map // of *claim

	clearing sync.Mutex
	// stuckUntil spares the store another survey soon after one that found nothing to drop.
	stuckUntil time.Time
}

func newRoom(s *Store) (r *room, err error) {
	r = &room{store: s, limit: math.MaxInt64}
	if r.state, err = volumeOf(s.config.StateDir); err != nil {
		return nil, err
	}
	if strings.HasPrefix(s.fs.URL(s.root), "file:") {
		if r.own, err = volumeOf(s.root); err != nil {
			return nil, err
		}
		r.sharesStateDisk = diskspace.SameDisk(s.root, s.config.StateDir)
	}
	if s.config.Size > 0 {
		r.limit = int64(s.config.Size)
	} else if r.sharesStateDisk && r.own.size > 0 {
		r.limit = r.own.size / 2
	}
	return r, nil
}

// uploadShare is the most that one user's uploads may hold. Unlike logs, they cannot be dropped while a job needs them.
func (r *room) uploadShare() int64 {
	if r.own != nil && r.own.size > 0 {
		return min(r.limit, r.own.size) / 4
	}
	return r.limit / 4
}

// shortfall is how much must go before more bytes, which held already counts, may be written.
func (r *room) shortfall(more int64) int64 {
	over := r.held.Load() - r.limit
	if r.own == nil {
		return over
	}
	return max(over, r.own.shortfall(more))
}

// noRoom refuses a write.
type noRoom struct {
	message string
	// tooLarge means that the file itself is the cause, so that waiting will not help.
	tooLarge bool
}

func (e noRoom) Error() string              { return e.message }
func (e noRoom) GRPCStatus() *status.Status { return status.New(codes.ResourceExhausted, e.message) }

// A claim takes room for one file as it is written.
type claim struct {
	room  *room
	ctx   context.Context
	user  func() string
	bytes atomic.Int64
}

func (r *room) claim(ctx context.Context, user func() string) *claim {
	c := &claim{room: r, ctx: ctx, user: sync.OnceValue(user)}
	r.claims.Store(c, nil)
	return c
}

// Write takes room for p, which the caller is about to store.
func (c *claim) Write(p []byte) (int, error) {
	r, more := c.room, int64(len(p))
	if c.bytes.Load() == 0 && r.own != nil && r.own.lacksInodes() {
		return 0, noRoom{message: fmt.Sprintf("the disk of %s has nearly run out of inodes: delete files there", r.own.dir)}
	}
	c.bytes.Add(more)
	r.held.Add(more)
	if r.shortfall(more) <= 0 {
		return len(p), nil
	}
	// A file's size is known only at its end. One that is most of the store already may never fit, so nothing more goes for it.
	if c.bytes.Load() <= r.held.Load()/2 {
		if err := r.clear(c.ctx, c, more); err != nil {
			return 0, err
		}
	}
	if r.held.Load() > r.limit {
		return 0, noRoom{fmt.Sprintf("the log store is at its limit of %s: raise log_store_size", resource.Size(r.limit)), c.bytes.Load() > r.limit/4}
	}
	if r.shortfall(more) > 0 {
		refusal := r.own.nearlyFull()
		refusal.tooLarge = c.bytes.Load() > r.own.keptFree()
		return 0, refusal
	}
	return len(p), nil
}

// end gives the room back, unless the file was stored.
func (c *claim) end(stored bool) {
	c.room.claims.Delete(c)
	if !stored {
		c.room.held.Add(-c.bytes.Load())
	}
}

// recount sets held from what a survey found, and returns the claims that it added.
func (r *room) recount(stored int64) (claims []*claim) {
	for key := range r.claims.Range {
		claims = append(claims, key.(*claim))
		stored += key.(*claim).bytes.Load()
	}
	r.held.Store(stored)
	return claims
}

// clear drops the oldest files of whoever holds most, until the store has room again and some to spare.
// It stops when that is the writer and they have nothing left to drop. Without a writer, it gives way to the state.
func (r *room) clear(ctx context.Context, writer *claim, more int64) error {
	r.clearing.Lock()
	defer r.clearing.Unlock()
	began := time.Now()
	if r.shortfall(more) <= 0 || began.Before(r.stuckUntil) && r.held.Load() <= r.limit {
		return nil
	}
	users, stored, err := r.store.survey(ctx)
	if err != nil {
		return err
	}
	for _, c := range r.recount(stored) {
		users.of(c.user()).bytes += c.bytes.Load()
	}
	due := r.shortfall(more)
	if due <= 0 {
		return nil
	}
	// When something else has filled the disk, giving up the last logs would gain little and lose much.
	var kept int64
	if r.held.Load() <= r.limit {
		kept = r.own.keptFree()
	}
	dropped := map[string]int64{}
	defer r.report(dropped)
	for due += stored / 10; due > 0 && stored > kept; {
		largest := users.largest(writer)
		if largest == nil || len(largest.files) == 0 {
			break
		}
		file := largest.takeOldest()
		if err := file.drop(ctx, file.Path); err != nil {
			return err
		}
		r.held.Add(-file.Size)
		due, stored, dropped[largest.user] = due-file.Size, stored-file.Size, dropped[largest.user]+file.Size
	}
	if due > 0 && (writer == nil || stored <= kept) {
		r.stuckUntil = time.Now().Add(time.Second + 20*time.Since(began))
	}
	return nil
}

func (r *room) report(dropped map[string]int64) {
	for _, user := range slices.Sorted(maps.Keys(dropped)) {
		r.store.config.Log.Warn("the log store is short of room, so the oldest files of the user who holds most were dropped",
			zap.String("user", user), zap.Int64("bytes", dropped[user]))
	}
}
