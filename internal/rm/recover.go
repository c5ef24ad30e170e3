package rm

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/queues"
	"heddle/internal/statepb"
	"heddle/internal/view"
)

// The keys of the server's own records. The core has others.
const (
	keysKey     = "keys"
	termKey     = "term"
	joinKey     = "join"
	queuesKey   = "queues"
	tokenPrefix = "token/"
	// The keys and the term are stored twice: without them no node would trust the cluster again.
	spareSuffix = ".spare"
)

// stored is what earlier leaderships left.
type stored struct {
	keys    *statepb.Keys
	term    *statepb.Term
	join    *statepb.Join
	queues  *statepb.Queues
	tokens  []*heddlev1.Token
	core    cluster.Stored
	model   view.Stored
	journal history.Journal
	// upgraded replace the records of an earlier format.
	upgraded []statepb.Record
	count    int
}

func (st *stored) add(r statepb.Record) error {
	st.count++
	switch strings.TrimSuffix(r.Key, spareSuffix) {
	case keysKey:
		return decode(r, &st.keys)
	case termKey:
		// A torn write leaves the copies different, but then the later term never served.
		return decode(r, &st.term)
	case joinKey:
		return decode(r, &st.join)
	case queuesKey:
		return decode(r, &st.queues)
	}
	upgraded, err := upgrade(r)
	switch {
	case err != nil:
		return err
	case upgraded != nil:
		return st.addUpgraded(upgraded)
	case strings.HasPrefix(r.Key, tokenPrefix):
		token, err := statepb.Decode[statepb.Token](r.Value)
		if err == nil {
			st.tokens = append(st.tokens, token.API())
		}
		return err
	case view.IsKey(r.Key):
		return st.model.Add(r)
	case history.IsJournalKey(r.Key):
		return st.journal.Add(r)
	}
	return st.core.Add(r)
}

func (st *stored) addUpgraded(records []statepb.Record) error {
	for _, r := range slices.Backward(records) {
		if err := st.add(r); err != nil {
			return err
		}
	}
	st.upgraded = append(st.upgraded, records...)
	return nil
}

// decode sets *into, unless the record is damaged.
func decode[T any, M interface {
	*T
	proto.Message
}](r statepb.Record, into *M) error {
	message, err := statepb.Decode[T, M](r.Value)
	if err == nil {
		*into = message
	}
	return err
}

// indexFile is where a ResourceManager keeps its index of the history.
func indexFile(dataDir string) string { return filepath.Join(dataDir, "history.index") }

// recover begins a new term over the stored state. Its records are in the loop's first batch.
func (s *Server) recover(ctx context.Context) (*stored, error) {
	st := &stored{}
	damage, err := s.opts.Store.Load(ctx, st.add)
	if err != nil {
		return nil, err
	}
	for _, d := range damage {
		s.log.Error("set aside a damaged record", zap.String("key", d.Key), zap.Error(d.Cause))
	}
	s.loop.metrics.damaged.Add(float64(len(damage)))
	s.loop.batch.records = append(st.upgraded, st.model.Reconcile(&st.core)...)
	if err := s.recoverKeys(st); err != nil {
		return nil, err
	}
	s.beginTerm(st.term)
	queueConfig, err := s.recoverQueues(st.queues)
	if err != nil {
		return nil, err
	}
	s.loop.core, err = cluster.New(cluster.Config{
		Settings: s.opts.Settings.Settings, Queues: queueConfig, Epoch: s.epoch, Start: s.startedAt, Sign: s.signContainer,
	})
	if err != nil {
		return nil, err
	}
	s.loop.core.Advance(time.Now())
	s.loop.core.Recover(&st.core)
	for _, token := range st.tokens {
		s.access.tokens.add(token)
	}
	return st, nil
}

func (s *Server) recoverKeys(st *stored) (err error) {
	if st.count > 0 && (st.keys == nil || st.term == nil) {
		return errors.New("both copies of the cluster's keys or epoch are damaged: restore a backup with 'heddle state copy'")
	}
	if st.keys == nil {
		keys, err := auth.NewKeys()
		if err != nil {
			return err
		}
		st.keys = &statepb.Keys{Signing: keys.Signing, Secret: keys.Secret, ClusterId: time.Now().UnixMilli()}
	}
	if st.join == nil {
		st.join = &statepb.Join{Secret: rand.Text()}
	}
	s.loop.put(keysKey, st.keys)
	s.loop.put(keysKey+spareSuffix, st.keys)
	s.loop.put(joinKey, st.join)
	s.joinSecret.Store(&st.join.Secret)
	s.clusterID = st.keys.ClusterId
	s.authority, err = auth.NewAuthority(auth.Keys{Signing: st.keys.Signing, Secret: st.keys.Secret}, s.opts.CertificateLifetime)
	return err
}

func (s *Server) beginTerm(last *statepb.Term) {
	term := &statepb.Term{StartedAtMs: s.clusterID}
	if last != nil {
		term = &statepb.Term{Epoch: last.Epoch + 1, StartedAtMs: max(time.Now().UnixMilli(), last.StartedAtMs+1)}
	}
	s.epoch, s.startedAt = term.Epoch, time.UnixMilli(term.StartedAtMs)
	s.loop.put(termKey, term)
	s.loop.put(termKey+spareSuffix, term)
}

// recoverQueues keeps the stored queues, unless the start-up file has changed since it was last read.
func (s *Server) recoverQueues(record *statepb.Queues) (*queues.Config, error) {
	if file := s.opts.Queues; file != nil {
		digest := sha256.Sum256(file.Content)
		if !bytes.Equal(digest[:], record.GetStartupDigest()) {
			record = &statepb.Queues{File: &statepb.Queues_File{Name: file.Name, Content: file.Content}, StartupDigest: digest[:]}
			s.loop.audit("queues applied", cluster.ByCluster, "file", file.Name)
			s.loop.put(queuesKey, record)
		} else if !bytes.Equal(file.Content, record.File.GetContent()) {
			s.log.Info("keeping the queues that were applied at run time, since the start-up file has not changed",
				zap.String("applied", record.File.GetName()), zap.String("file", file.Name))
		}
	}
	if record == nil {
		return queues.Default(), nil
	}
	s.startupDigest = record.StartupDigest
	config, warnings, err := parseQueues(record.File)
	for _, warning := range warnings {
		s.log.Warn(warning)
	}
	return config, err
}
