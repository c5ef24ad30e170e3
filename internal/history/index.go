package history

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"heddle/internal/ids"
	"heddle/internal/statepb"
)

// indexLayout changes with anything in the file. An index of another layout is rebuilt.
const indexLayout = 1

// The buckets. All but the last are keyed by appKey.
var (
	rowBucket   = []byte("rows")
	appBucket   = []byte("apps")
	chunkBucket = []byte("chunks") // then by the chunk's key
	// By name: the time of its latest content, then the keys of its applications.
	segmentBucket = []byte("segments")
)

const (
	appKeyBytes = 12
	// rowsAtOnce is how many rows a scan reads before it lets go of the memory, and of the file.
	rowsAtOnce = 1 << 16
)

var errRebuild = errors.New("the index must be rebuilt")

// index is a bbolt file with the content of every segment.
type index struct {
	file      string
	clusterID int64

	mu sync.RWMutex
	// db is nil while there is no file.
	db *bbolt.DB
	// damage is set from when a fault is found until the index is whole again.
	damage error
	alarm  chan struct{}
}

func appKey(id ids.App) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(make([]byte, 0, appKeyBytes), uint64(id.Cluster)), uint32(id.Seq))
}

func appOfKey(key []byte) ids.App {
	return ids.App{Cluster: int64(binary.BigEndian.Uint64(key)), Seq: int32(binary.BigEndian.Uint32(key[8:]))}
}

// stamp names a bucket that only an index of this cluster and layout has.
func (x *index) stamp() []byte {
	return fmt.Appendf(nil, "layout %d of cluster %d", indexLayout, x.clusterID)
}

// guard turns into errRebuild the panics and memory faults with which bbolt meets a broken page.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errRebuild, cause)
		}
	}()
	return use()
}

// open returns the names of the segments that the file holds.
func (x *index) open() (names []string, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if _, err := os.Stat(x.file); errors.Is(err, fs.ErrNotExist) && x.db == nil {
		return nil, nil
	}
	if x.damage != nil {
		return nil, x.damage
	}
	err = guard(func() error {
		if err := x.connect(); err != nil {
			return err
		}
		return x.db.View(func(tx *bbolt.Tx) error {
			if tx.Bucket(x.stamp()) == nil {
				return fmt.Errorf("%w: it is of another cluster or release", errRebuild)
			}
			return tx.Bucket(segmentBucket).ForEach(func(name, _ []byte) error {
				names = append(names, string(name))
				return nil
			})
		})
	})
	if err != nil {
		return nil, err
	}
	releasePages(x.db)
	return names, nil
}

// connect needs mu.
func (x *index) connect() (err error) {
	if x.db == nil {
		x.db, err = bbolt.Open(x.file, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	}
	if _, isSystem := errors.AsType[*fs.PathError](err); err != nil && !isSystem && !errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("%w: %w", errRebuild, err)
	}
	return err
}

func (x *index) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.db != nil {
		_ = x.db.Close() // Every write has been synced.
		x.db, x.damage = nil, errors.Join(x.damage, bolterrors.ErrDatabaseNotOpen)
	}
}

func (x *index) discard() error {
	x.close()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.damage = errRebuild
	return os.Remove(x.file)
}

// damaged is ready when a query has found a fault.
func (x *index) damaged() chan struct{} {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.alarm == nil {
		x.alarm = make(chan struct{}, 1)
	}
	return x.alarm
}

func (x *index) mended() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.damage = nil
}

func (x *index) noteFault(err error) error {
	if errors.Is(err, errRebuild) {
		x.mu.Lock()
		x.damage = err
		x.mu.Unlock()
		select {
		case x.damaged() <- struct{}{}:
		default:
		}
	}
	return err
}

// view does nothing while there is no file.
func (x *index) view(read func(*bbolt.Tx) error) error {
	x.mu.RLock()
	db, err := x.db, x.damage
	x.mu.RUnlock()
	if db != nil && err == nil {
		err = x.noteFault(guard(func() error { return db.View(read) }))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return nil
}

func (x *index) update(change func(*bbolt.Tx) error) error {
	x.mu.Lock()
	err := guard(x.connect)
	db := x.db
	x.mu.Unlock()
	if err != nil {
		return x.noteFault(err)
	}
	defer releasePages(db)
	return x.noteFault(guard(func() error {
		return db.Update(func(tx *bbolt.Tx) error {
			for _, name := range [][]byte{x.stamp(), rowBucket, appBucket, chunkBucket, segmentBucket} {
				bucket, err := tx.CreateBucketIfNotExists(name)
				if err != nil {
					return err
				}
				bucket.FillPercent = 0.9 // Keys come nearly in order.
			}
			return change(tx)
		})
	}))
}

func (x *index) add(segment string, past *statepb.Past) error {
	return x.update(func(tx *bbolt.Tx) (err error) {
		apps := map[ids.App]bool{}
		for _, app := range past.Apps {
			summary := summarize(app)
			key := appKey(summary.ID)
			apps[summary.ID] = true
			err = errors.Join(err, tx.Bucket(rowBucket).Put(key, summary.row()), tx.Bucket(appBucket).Put(key, statepb.Encode(app)))
		}
		for _, chunk := range past.Chunks {
			id := appID(chunk.AppId)
			apps[id] = true
			err = errors.Join(err, tx.Bucket(chunkBucket).Put(append(appKey(id), chunk.Key...), statepb.Encode(chunk)))
		}
		contents := binary.BigEndian.AppendUint64(nil, uint64(latestMs(past)))
		for id := range apps {
			contents = append(contents, appKey(id)...)
		}
		return errors.Join(err, tx.Bucket(segmentBucket).Put([]byte(segment), contents))
	})
}

// remove deletes some applications, and a segment's entry unless its name is empty.
func (x *index) remove(segment string, apps []ids.App) error {
	return x.update(func(tx *bbolt.Tx) (err error) {
		for _, id := range apps {
			key, cursor := appKey(id), tx.Bucket(chunkBucket).Cursor()
			err = errors.Join(err, tx.Bucket(rowBucket).Delete(key), tx.Bucket(appBucket).Delete(key))
			for found, _ := cursor.Seek(key); err == nil && bytes.HasPrefix(found, key); found, _ = cursor.Seek(key) {
				err = cursor.Delete()
			}
		}
		return errors.Join(err, tx.Bucket(segmentBucket).Delete([]byte(segment)))
	})
}

// segmentsBefore returns the applications of each segment whose content is all older than a time.
func (x *index) segmentsBefore(ms int64) (map[string][]ids.App, error) {
	old := map[string][]ids.App{}
	return old, x.view(func(tx *bbolt.Tx) error {
		return tx.Bucket(segmentBucket).ForEach(func(name, contents []byte) error {
			if int64(binary.BigEndian.Uint64(contents)) < ms {
				for key := range slices.Chunk(contents[8:], appKeyBytes) {
					old[string(name)] = append(old[string(name)], appOfKey(key))
				}
			}
			return nil
		})
	})
}

func (x *index) app(id ids.App) (app *statepb.EndedApp, err error) {
	err = x.view(func(tx *bbolt.Tx) (err error) {
		if value := tx.Bucket(appBucket).Get(appKey(id)); value != nil {
			if app, err = statepb.Decode[statepb.EndedApp](value); app.GetLife() == nil {
				app = nil
				return fmt.Errorf("%w: %s is damaged", errRebuild, id)
			}
		}
		return err
	})
	return app, err
}

func (x *index) chunks(id ids.App) (chunks []*statepb.Chunk, err error) {
	err = x.view(func(tx *bbolt.Tx) error {
		prefix, cursor := appKey(id), tx.Bucket(chunkBucket).Cursor()
		for key, value := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
			chunk, err := statepb.Decode[statepb.Chunk](value)
			if err != nil {
				return fmt.Errorf("%w: %w", errRebuild, err)
			}
			chunks = append(chunks, chunk)
		}
		return nil
	})
	return chunks, err
}

func (x *index) scan(ctx context.Context, before ids.App, sinceMs int64, visit func(*Summary) bool) error {
	var summary Summary
	for more := true; more; {
		more = false
		err := x.view(func(tx *bbolt.Tx) error {
			cursor := tx.Bucket(rowBucket).Cursor()
			key, row := cursor.Last()
			if before != (ids.App{}) && key != nil && bytes.Compare(key, appKey(before)) >= 0 {
				cursor.Seek(appKey(before))
				key, row = cursor.Prev()
			}
			for read := 1; key != nil && !more; read++ {
				if before = appOfKey(key); finishedAtMs(row) >= sinceMs {
					summary.ID = before
					if summary.read(row); !visit(&summary) {
						break
					}
				}
				key, row = cursor.Prev()
				more = read == rowsAtOnce
			}
			dropMapped(tx)
			return nil
		})
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
	}
	return nil
}

// releasePages keeps the mapped file from counting as the process's memory. The kernel still caches it.
func releasePages(db *bbolt.DB) {
	_ = db.View(func(tx *bbolt.Tx) error {
		dropMapped(tx)
		return nil
	})
}
