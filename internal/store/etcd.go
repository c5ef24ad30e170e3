package store

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// By default etcd takes 128 operations and 1.5 MiB in a transaction.
const (
	maxTxnKeys  = 120
	maxTxnBytes = 1 << 20
)

// etcdStore is the state in etcd, for as long as one leadership lasts.
type etcdStore struct {
	*etcd
	lease clientv3.LeaseID
	// term is the revision that made the leader key. It grows with each leadership.
	term    int64
	leading context.Context
	depose  context.CancelFunc

	mu   sync.Mutex
	sent uint64 // transactions in this term
}

func (*etcdStore) Kind() string { return "etcd" }

func (s *etcdStore) Load(ctx context.Context, visit func(Record) error) ([]Damage, error) {
	sealed, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	found := scanAll(sealed, visit)
	moves := []Record{{Key: formatKey, Value: []byte(strconv.Itoa(formatVersion))}}
	for _, record := range found.failed {
		moves = append(moves,
			Record{Key: damagedPrefix + record.Key, Value: append([]byte{}, record.Value...)},
			Record{Key: recordPrefix + record.Key})
	}
	return found.damage, s.write(ctx, moves)
}

func (s *etcdStore) Commit(ctx context.Context, records []Record) error {
	changes := make([]Record, len(records))
	for i, record := range records {
		changes[i].Key = recordPrefix + record.Key
		if record.Value != nil {
			changes[i].Value = seal(record)
		}
	}
	return s.write(ctx, changes)
}

// write applies changes in order, in as few transactions as etcd allows.
func (s *etcdStore) write(ctx context.Context, changes []Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.leading, cancel)()
	for len(changes) > 0 {
		operations, taken := s.nextTransaction(changes)
		s.sent++
		reply, err := s.fenced(ctx, s.sent, operations)
		if err == nil && !reply.Succeeded {
			s.depose()
		}
		if s.leading.Err() != nil {
			return ErrDeposed
		}
		if err != nil {
			return fmt.Errorf("write to etcd: %w", err)
		}
		changes = changes[taken:]
	}
	return nil
}

// nextTransaction covers as many leading changes as fit. A transaction may name a key only once.
func (s *etcdStore) nextTransaction(changes []Record) (operations []clientv3.Op, taken int) {
	position := map[string]int{}
	var size int
	for _, change := range changes {
		size += len(s.prefix) + len(change.Key) + len(change.Value)
		if taken > 0 && (size > maxTxnBytes || len(operations) == maxTxnKeys) {
			break
		}
		taken++
		operation := clientv3.OpDelete(s.prefix + change.Key)
		if change.Value != nil {
			operation = clientv3.OpPut(s.prefix+change.Key, string(change.Value))
		}
		if i, seen := position[change.Key]; seen {
			operations[i] = operation
		} else {
			position[change.Key] = len(operations)
			operations = append(operations, operation)
		}
	}
	return operations, taken
}

// fenced runs the term's nth transaction only while this leadership lasts, and only if no
// later one has run: a copy of it may still lie in a member that hangs. Running it twice is harmless.
func (s *etcdStore) fenced(ctx context.Context, n uint64, operations []clientv3.Op) (*clientv3.TxnResponse, error) {
	fence := func(n uint64) string { return fmt.Sprintf("%016x.%016x", s.term, n) }
	operations = append(operations, clientv3.OpPut(s.prefix+fenceKey, fence(n)))
	return persist(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).If(
			clientv3.Compare(clientv3.CreateRevision(s.prefix+leaderKey), "=", s.term),
			clientv3.Compare(clientv3.Value(s.prefix+fenceKey), "<", fence(n+1)),
		).Then(operations...).Commit()
	})
}
