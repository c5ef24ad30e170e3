// Package store keeps the ResourceManager's state durable, in a bbolt file or
// in etcd, and decides which of several ResourceManagers leads.
package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"heddle/internal/statepb"
)

// formatVersion covers the layout here and the meaning of the records. See docs/formats.md.
const formatVersion = 2

// Record is one piece of state. A nil Value deletes the key.
type Record = statepb.Record

// Damage names a record that Load has set aside.
type Damage struct {
	Key   string
	Cause error
}

// Peer is a ResourceManager that has led or stood by.
type Peer struct {
	Address       string `json:"address"`
	WebAddress    string `json:"web_address,omitempty"`
	HadoopAddress string `json:"hadoop_address,omitempty"`
}

// Store is a cluster's durable state, as its leading ResourceManager holds it.
type Store interface {
	// Load calls visit for every record in key order; visit may keep the bytes.
	// A record that fails its checksum, or that visit refuses, is set aside:
	// it is kept, but never loaded again. A state of an earlier format is marked
	// as being of this one, and its records are the caller's to upgrade.
	Load(ctx context.Context, visit func(Record) error) ([]Damage, error)
	// Commit makes records durable, in order. After an error any prefix of them
	// may have been stored, and the call may be repeated.
	Commit(ctx context.Context, records []Record) error
	// Deposed is closed when this process may no longer lead.
	Deposed() <-chan struct{}
	// Peers lists every ResourceManager that has led or stood by.
	Peers(ctx context.Context) ([]Peer, error)
	// Kind is "bbolt" or "etcd".
	Kind() string
	// Close gives up leadership at once.
	Close() error
}

var errChecksum = errors.New("its checksum does not match")

// seal appends a checksum, which covers the key too: a value under the wrong key is damage.
func seal(record Record) []byte {
	sealed := append(make([]byte, 0, len(record.Value)+crc32.Size), record.Value...)
	return binary.BigEndian.AppendUint32(sealed, checksum(record))
}

// unseal returns a record that shares the bytes of sealed.
func unseal(key string, sealed []byte) (Record, error) {
	end := len(sealed) - crc32.Size
	if end < 0 {
		return Record{}, errChecksum
	}
	record := Record{Key: key, Value: sealed[:end:end]}
	if checksum(record) != binary.BigEndian.Uint32(sealed[end:]) {
		return Record{}, errChecksum
	}
	return record, nil
}

func checksum(record Record) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(record.Key)), crc32.IEEETable, record.Value)
}

// findings are the records that a scan could not use.
type findings struct {
	damage []Damage
	// failed holds the same records, as they were stored.
	failed []Record
}

func scanAll(sealed []Record, visit func(Record) error) (found findings) {
	for _, stored := range sealed {
		record, err := unseal(stored.Key, stored.Value)
		if err == nil {
			err = visit(record)
		}
		if err != nil {
			found.damage = append(found.damage, Damage{Key: stored.Key, Cause: err})
			found.failed = append(found.failed, stored)
		}
	}
	return found
}

func checkFormat(stored []byte) error {
	version, err := strconv.Atoi(string(stored))
	switch {
	case string(stored) == unfinishedCopy:
		return errors.New("a copy into it did not finish: run heddle state copy again")
	case err != nil || version < 1:
		return fmt.Errorf("this is not Heddle's state: its format is %q", stored)
	case version > formatVersion:
		return fmt.Errorf("the state has format %d, and this release reads up to %d: run a newer Heddle", version, formatVersion)
	}
	return nil
}
