package store

import (
	"bytes"
	"context"
	"io/fs"

	"go.etcd.io/bbolt"
)

// shelfBucket is in backups only. A running cluster has its history's segments in the log store.
const shelfBucket = "history"

// Shelf holds the segments of the history in a backup's file.
type Shelf struct{ db *bbolt.DB }

// OpenShelf opens a backup that exists. The caller closes it.
func OpenShelf(file string, readOnly bool) (*Shelf, error) {
	db, err := openBolt(file, readOnly)
	return &Shelf{db}, err
}

// Close lets others open the file.
func (s *Shelf) Close() error { return s.db.Close() }

func (s *Shelf) view(read func(*bbolt.Bucket) error) error {
	return guard(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			if bucket := tx.Bucket([]byte(shelfBucket)); bucket != nil {
				return read(bucket)
			}
			return nil
		})
	})
}

// Names lists the segments.
func (s *Shelf) Names(context.Context) (names []string, err error) {
	err = s.view(func(bucket *bbolt.Bucket) error {
		return bucket.ForEach(func(name, _ []byte) error {
			names = append(names, string(name))
			return nil
		})
	})
	return names, err
}

// Read returns one segment.
func (s *Shelf) Read(_ context.Context, name string) (content []byte, err error) {
	err = s.view(func(bucket *bbolt.Bucket) error {
		content = bytes.Clone(bucket.Get([]byte(name)))
		return nil
	})
	if err == nil && content == nil {
		err = fs.ErrNotExist
	}
	return content, err
}

// Write adds one segment.
func (s *Shelf) Write(_ context.Context, name string, content []byte) error {
	return (&boltStore{s.db}).update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(shelfBucket))
		if err != nil {
			return err
		}
		return bucket.Put([]byte(name), content)
	})
}
