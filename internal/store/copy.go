package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"heddle/internal/retry"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// unfinishedCopy stands in place of the format while a copy into etcd is under way.
const unfinishedCopy = "unfinished"

// ErrNotEmpty means that a copy would overwrite a cluster's state.
var ErrNotEmpty = errors.New("it already holds a cluster's state")

// Place is where a state is kept: in etcd if that is enabled, and otherwise in File.
type Place struct {
	File string
	Etcd EtcdConfig
}

func (p Place) String() string {
	if p.Etcd.Enabled() {
		return fmt.Sprintf("etcd at %s, prefix %s", strings.Join(p.Etcd.Endpoints, ","), cmp.Or(p.Etcd.Prefix, defaultPrefix))
	}
	return p.File
}

// Snapshot is a state as it was at one moment.
type Snapshot struct {
	Records []Record
	// Damage lists the records that failed their checksums, and are left out.
	Damage []Damage
	// Live is set if a ResourceManager was using the state.
	Live bool
}

// Read changes nothing, and works while a ResourceManager uses the state.
func (p Place) Read(ctx context.Context) (Snapshot, error) {
	read := p.readFile
	if p.Etcd.Enabled() {
		read = p.readEtcd
	}
	sealed, live, err := read(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot := snapshotOf(sealed)
	snapshot.Live = live
	return snapshot, nil
}

func snapshotOf(sealed []Record) (snapshot Snapshot) {
	snapshot.Damage = scanAll(sealed, func(record Record) error {
		snapshot.Records = append(snapshot.Records, record)
		return nil
	}).damage
	return snapshot
}

func (p Place) readFile(ctx context.Context) (sealed []Record, live bool, err error) {
	if info, err := os.Stat(p.File); err != nil {
		return nil, false, err
	} else if info.Size() == 0 {
		return nil, false, fmt.Errorf("%s is empty", p.File)
	}
	db, err := openBolt(p.File, true)
	if errors.Is(err, ErrInUse) {
		sealed, err = fetchLive(ctx, p.File)
		return sealed, true, err
	}
	if err != nil {
		return nil, false, err
	}
	defer db.Close()
	sealed, err = readBolt(db)
	return sealed, false, err
}

func (p Place) readEtcd(ctx context.Context) (sealed []Record, live bool, err error) {
	e, err := p.Etcd.connect()
	if err != nil {
		return nil, false, err
	}
	defer e.client.Close()
	if sealed, err = e.read(ctx); err != nil {
		return nil, false, err
	}
	leader, err := e.get(ctx, leaderKey)
	return sealed, err == nil && len(leader.Kvs) > 0, err
}

// Write makes records the whole state, or leaves none that a ResourceManager would
// start from by mistake. It fails with ErrInUse, and unless replace is set with ErrNotEmpty.
func (p Place) Write(ctx context.Context, records []Record, replace bool) error {
	write := p.writeFile
	if p.Etcd.Enabled() {
		write = p.writeEtcd
	}
	return write(ctx, records, replace)
}

func (p Place) writeFile(_ context.Context, records []Record, replace bool) error {
	_, err := os.Stat(p.File)
	isNew := errors.Is(err, fs.ErrNotExist)
	s, err := openBoltStore(p.File)
	if err != nil {
		return err
	}
	err = s.update(func(tx *bbolt.Tx) error {
		if key, _ := tx.Bucket([]byte(recordBucket)).Cursor().First(); key != nil && !replace {
			return ErrNotEmpty
		}
		if err := tx.DeleteBucket([]byte(recordBucket)); err != nil {
			return err
		}
		if err := tx.DeleteBucket([]byte(shelfBucket)); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
			return err
		}
		bucket, err := tx.CreateBucket([]byte(recordBucket))
		if err != nil {
			return err
		}
		bucket.FillPercent = 1
		return apply(bucket, records)
	})
	if err != nil && isNew {
		_ = os.Remove(p.File)
	}
	return errors.Join(err, s.Close())
}

func (p Place) writeEtcd(ctx context.Context, records []Record, replace bool) error {
	e, err := p.Etcd.connect()
	if err != nil {
		return err
	}
	s, err := e.seize(ctx, p.Etcd.lease())
	if err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", p, err), e.client.Close())
	}
	defer s.Close()
	format, err := s.get(ctx, formatKey)
	if err != nil {
		return err
	}
	old, err := s.list(ctx, recordPrefix, clientv3.WithKeysOnly())
	if err != nil {
		return err
	}
	if stored := format.Kvs[0].Value; string(stored) != unfinishedCopy {
		if err = checkFormat(stored); err == nil && len(old) > 0 && !replace {
			err = ErrNotEmpty
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", p, err)
		}
	}
	if err := s.write(ctx, []Record{{Key: formatKey, Value: []byte(unfinishedCopy)}}); err != nil {
		return err
	}
	for i := range old {
		old[i].Value = nil
	}
	if err := s.Commit(ctx, append(old, records...)); err != nil {
		return err
	}
	return s.write(ctx, []Record{{Key: formatKey, Value: []byte(strconv.Itoa(formatVersion))}})
}

// seize takes the leadership for a copy. It outwaits a leader that has just died, but no other.
func (e *etcd) seize(ctx context.Context, ttl time.Duration) (*etcdStore, error) {
	for deadline := time.Now().Add(2 * ttl); ; {
		won, leader, err := e.campaign(ctx, "heddle state copy", ttl)
		if won != nil || err != nil {
			return won, err
		}
		if time.Now().After(deadline) || retry.Sleep(ctx, standbyInterval) != nil {
			return nil, fmt.Errorf("%w (%s)", ErrInUse, leader)
		}
	}
}
