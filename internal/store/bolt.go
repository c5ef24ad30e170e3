package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	metaBucket    = "meta"
	recordBucket  = "records"
	damagedBucket = "damaged"
	formatKey     = "format"
)

// ErrInUse means that another process holds the state.
var ErrInUse = errors.New("a ResourceManager is using it")

type boltStore struct{ db *bbolt.DB }

// OpenBolt opens the state in one file, which it makes if need be.
func OpenBolt(path string) (Store, error) {
	s, err := openBoltStore(path)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func openBoltStore(path string) (*boltStore, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := openBolt(path, false)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(guard(func() error { return db.Update(prepare) }), syncDirectory(filepath.Dir(path))); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &boltStore{db}, nil
}

func openBolt(path string, readOnly bool) (db *bbolt.DB, err error) {
	err = guard(func() error {
		// The wait lets a process that was just killed finish dying.
		db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: readOnly, FreelistType: bbolt.FreelistMapType})
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrInUse
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return db, nil
}

// prepare lays out a new file, and checks the format of any other before it marks it as being of this one.
func prepare(tx *bbolt.Tx) error {
	if name, _ := tx.Cursor().First(); name != nil {
		if err := checkLayout(tx); err != nil {
			return err
		}
	}
	for _, name := range []string{metaBucket, recordBucket, damagedBucket} {
		if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
			return err
		}
	}
	return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte(strconv.Itoa(formatVersion)))
}

func checkLayout(tx *bbolt.Tx) error {
	if info, err := os.Stat(tx.DB().Path()); err == nil && info.Size() < tx.Size() {
		return fmt.Errorf("the file is cut short, at %d of %d bytes: move it away and restore a backup", info.Size(), tx.Size())
	}
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return checkFormat(nil)
	}
	return checkFormat(meta.Get([]byte(formatKey)))
}

// guard turns into errors the panics and memory faults with which bbolt meets a broken page.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the file's structure is damaged (%v): move it away and restore a backup", cause)
		}
	}()
	return use()
}

func syncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// readBolt returns every record as it is stored.
func readBolt(db *bbolt.DB) (sealed []Record, err error) {
	err = guard(func() error {
		return db.View(func(tx *bbolt.Tx) error {
			if err := checkLayout(tx); err != nil {
				return err
			}
			return tx.Bucket([]byte(recordBucket)).ForEach(func(key, value []byte) error {
				sealed = append(sealed, Record{Key: string(key), Value: bytes.Clone(value)})
				return nil
			})
		})
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", db.Path(), err)
	}
	return sealed, nil
}

func (s *boltStore) Load(_ context.Context, visit func(Record) error) ([]Damage, error) {
	sealed, err := readBolt(s.db)
	if err != nil {
		return nil, err
	}
	found := scanAll(sealed, visit)
	if len(found.failed) == 0 {
		return nil, nil
	}
	return found.damage, s.update(func(tx *bbolt.Tx) error {
		records, damaged := tx.Bucket([]byte(recordBucket)), tx.Bucket([]byte(damagedBucket))
		for _, record := range found.failed {
			if err := errors.Join(damaged.Put([]byte(record.Key), record.Value), records.Delete([]byte(record.Key))); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *boltStore) Commit(_ context.Context, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	return s.update(func(tx *bbolt.Tx) error { return apply(tx.Bucket([]byte(recordBucket)), records) })
}

func apply(bucket *bbolt.Bucket, records []Record) (err error) {
	for _, record := range records {
		if record.Value == nil {
			err = bucket.Delete([]byte(record.Key))
		} else {
			err = bucket.Put([]byte(record.Key), seal(record))
		}
		if err != nil {
			return fmt.Errorf("record %q: %w", record.Key, err)
		}
	}
	return nil
}

func (s *boltStore) update(change func(*bbolt.Tx) error) error {
	if err := guard(func() error { return s.db.Update(change) }); err != nil {
		return fmt.Errorf("write %s: %w", s.db.Path(), err)
	}
	return nil
}

func (*boltStore) Deposed() <-chan struct{}              { return nil }
func (*boltStore) Peers(context.Context) ([]Peer, error) { return nil, nil }
func (*boltStore) Kind() string                          { return "bbolt" }
func (s *boltStore) Close() error                        { return s.db.Close() }
