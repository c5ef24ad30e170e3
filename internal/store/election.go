package store

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"heddle/internal/retry"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// A standby asks, and a leader renews, with separate requests. A watch or a
// keep-alive stream is tied to one member, and outwaits the lease when that member hangs.
const (
	standbyInterval  = 200 * time.Millisecond
	renewalsPerLease = 8
)

const warnInterval = 30 * time.Second

// ErrDeposed means that this process no longer leads, and can write nothing more.
var ErrDeposed = errors.New("this ResourceManager no longer leads")

// Lead stands by until this process is the leader, however long etcd stays out of reach.
func Lead(ctx context.Context, cfg EtcdConfig, self Peer, log *zap.Logger) (Store, error) {
	e, err := cfg.connect()
	if err != nil {
		return nil, err
	}
	var announced bool
	var reported string
	var warned time.Time
	for {
		var won *etcdStore
		var leader string
		if !announced {
			err = e.announce(ctx, self)
			announced = err == nil
		}
		if announced {
			won, leader, err = e.campaign(ctx, self.Address, cfg.lease())
		}
		switch {
		case won != nil:
			return won, nil
		case ctx.Err() != nil:
		case err != nil && time.Since(warned) > warnInterval:
			reported, warned = "", time.Now()
			log.Warn("cannot take part in the election; trying on", zap.Error(err))
		case err == nil && leader != reported:
			reported = leader
			log.Info("standing by", zap.String("leader", leader))
		}
		if retry.Sleep(ctx, standbyInterval) != nil {
			_ = e.client.Close()
			return nil, ctx.Err()
		}
	}
}

func (e *etcd) announce(ctx context.Context, self Peer) error {
	value, err := json.Marshal(self)
	if err != nil {
		return err
	}
	_, err = persist(ctx, func(ctx context.Context) (*clientv3.PutResponse, error) {
		return e.client.Put(ctx, e.prefix+peerPrefix+self.Address, string(value))
	})
	return err
}

type grantedLease struct {
	*clientv3.LeaseGrantResponse
	asked time.Time
}

// campaign takes the leadership if it is free, and otherwise names the leader.
func (e *etcd) campaign(ctx context.Context, name string, ttl time.Duration) (*etcdStore, string, error) {
	current, err := e.get(ctx, leaderKey)
	if err != nil {
		return nil, "", err
	}
	if len(current.Kvs) > 0 {
		return nil, string(current.Kvs[0].Value), nil
	}
	lease, err := persist(ctx, func(ctx context.Context) (grantedLease, error) {
		asked := time.Now()
		reply, err := e.client.Grant(ctx, int64(ttl/time.Second))
		return grantedLease{reply, asked}, err
	})
	if err != nil {
		return nil, "", err
	}
	reply, err := persist(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return e.client.Txn(ctx).Then(
			e.create(leaderKey, name, clientv3.WithLease(lease.ID)),
			e.create(fenceKey, "0"),
			e.create(formatKey, strconv.Itoa(formatVersion)),
			clientv3.OpGet(e.prefix+leaderKey),
		).Commit()
	})
	if err != nil {
		return nil, "", err
	}
	leader := reply.Responses[len(reply.Responses)-1].GetResponseRange().Kvs[0]
	if clientv3.LeaseID(leader.Lease) != lease.ID {
		return nil, string(leader.Value), nil
	}
	won := &etcdStore{etcd: e, lease: lease.ID, term: leader.CreateRevision}
	won.leading, won.depose = context.WithCancel(context.Background())
	go won.hold(lease.asked, ttl)
	return won, name, nil
}

// create writes a key unless it exists.
func (e *etcd) create(key, value string, options ...clientv3.OpOption) clientv3.Op {
	absent := clientv3.Compare(clientv3.CreateRevision(e.prefix+key), "=", 0)
	return clientv3.OpTxn([]clientv3.Cmp{absent}, []clientv3.Op{clientv3.OpPut(e.prefix+key, value, options...)}, nil)
}

// hold renews the lease until that fails. It counts from when a renewal was
// sent, so that this process stops leading before etcd lets another start.
func (s *etcdStore) hold(renewed time.Time, ttl time.Duration) {
	defer s.depose()
	confirmed := make(chan time.Time)
	ticker := time.NewTicker(ttl / renewalsPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			go s.renew(ttl, confirmed)
		case sent := <-confirmed:
			if sent.After(renewed) {
				renewed = sent
			}
		case <-time.After(time.Until(renewed.Add(ttl))):
			return
		case <-s.leading.Done():
			return
		}
	}
}

func (s *etcdStore) renew(ttl time.Duration, confirmed chan<- time.Time) {
	sent := time.Now()
	ctx, cancel := context.WithTimeout(s.leading, ttl)
	defer cancel()
	if _, err := s.client.KeepAliveOnce(ctx, s.lease); err != nil {
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			s.depose()
		}
		return
	}
	// The lease outlives a key that an operator deletes.
	leader, err := s.get(ctx, leaderKey)
	if err != nil {
		return
	}
	if len(leader.Kvs) == 0 || leader.Kvs[0].CreateRevision != s.term {
		s.depose()
		return
	}
	select {
	case confirmed <- sent:
	case <-ctx.Done():
	}
}

func (s *etcdStore) Deposed() <-chan struct{} { return s.leading.Done() }

func (s *etcdStore) Close() error {
	s.depose()
	ctx, cancel := context.WithTimeout(s.client.Ctx(), 2*time.Second)
	defer cancel()
	// A lease that cannot be revoked runs out.
	_, _ = persist(ctx, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return s.client.Revoke(ctx, s.lease)
	})
	return s.client.Close()
}
