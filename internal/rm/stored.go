package rm

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/history"
	"heddle/internal/statepb"
	"heddle/internal/storage"
	"heddle/internal/store"
)

// This file reads the stored state for those who do not lead: standbys and backups.

// Contents describes a stored state.
type Contents struct {
	ClusterID int64 `json:"cluster_id"`
	Epoch     int32 `json:"epoch"`
	Apps      int   `json:"apps"`
	// LiveApps have not ended, so a ResourceManager that starts from this state goes on with them.
	LiveApps int `json:"live_apps"`
	// OlderApps have left memory for the history. Here it counts only those in the journal.
	OlderApps int `json:"older_apps"`
	Tokens    int `json:"tokens"`
	// Damaged has the keys of the records that cannot be used.
	Damaged []string `json:"damaged"`
}

// epochLeap is more leaderships than a cluster has had in a short time. In a long time it has fewer than one a minute.
const epochLeap = 100

// Transplant describes a snapshot, and returns its records for use elsewhere or later.
// Their epoch is above any that the original can have reached by now: nodes refuse a lower one than they have seen.
func Transplant(snapshot store.Snapshot, now time.Time) (Contents, []store.Record, error) {
	contents := Contents{Damaged: []string{}}
	for _, damage := range snapshot.Damage {
		contents.Damaged = append(contents.Damaged, damage.Key)
	}
	var st stored
	var records []store.Record
	for _, record := range snapshot.Records {
		if st.add(record) != nil {
			contents.Damaged = append(contents.Damaged, record.Key)
		} else if !strings.HasPrefix(record.Key, termKey) {
			records = append(records, record)
		}
	}
	if st.keys == nil || st.term == nil {
		return contents, nil, errors.New("it lacks a cluster's keys or epoch: it is empty, or damaged beyond use")
	}
	contents.ClusterID, contents.Epoch, contents.Tokens = st.keys.ClusterId, st.term.Epoch, len(st.tokens)
	contents.Apps, contents.LiveApps = st.core.Apps()
	contents.OlderApps = st.journal.Apps()
	age := max(0, now.Sub(time.UnixMilli(st.term.StartedAtMs)))
	term := &statepb.Term{Epoch: st.term.Epoch + epochLeap + int32(age.Minutes()), StartedAtMs: st.term.StartedAtMs + age.Milliseconds()}
	for _, key := range []string{termKey, termKey + spareSuffix} {
		records = append(records, statepb.NewRecord(key, term))
	}
	return contents, records, nil
}

// Standby is what a ResourceManager that does not lead knows of its cluster.
type Standby struct {
	JoinToken auth.JoinToken
	observer  *store.Observer
	authority *auth.Authority
	clusterID int64
}

// ReadStandby fails until a leader has founded the cluster.
func ReadStandby(ctx context.Context, observer *store.Observer) (*Standby, error) {
	st, err := observe(ctx, observer, keysKey, joinKey)
	if err != nil {
		return nil, err
	}
	if st.keys == nil || st.join == nil {
		return nil, errors.New("the cluster has no keys yet")
	}
	authority, err := auth.NewAuthority(auth.Keys{Signing: st.keys.Signing, Secret: st.keys.Secret}, auth.DefaultLifetime)
	if err != nil {
		return nil, err
	}
	return &Standby{auth.JoinToken{CA: authority.Fingerprint(), Secret: st.join.Secret}, observer, authority, st.keys.ClusterId}, nil
}

// AdminTokens returns the lasting admin's tokens that a leader has made for name, oldest first.
func (s *Standby) AdminTokens(ctx context.Context, name string) (bearers []string, err error) {
	st, err := observe(ctx, s.observer, tokenPrefix)
	slices.SortFunc(st.tokens, func(a, b *heddlev1.Token) int { return int(a.CreatedAtMs - b.CreatedAtMs) })
	for _, t := range st.tokens {
		if t.User == name && t.Admin && !t.ReadOnly && t.ExpiresAtMs == 0 {
			bearers = append(bearers, s.authority.Bearer(auth.UserToken, t.Id))
		}
	}
	return bearers, err
}

// IndexHistory indexes what the leader has added to the history, so that a failover has little left to do.
func (s *Standby) IndexHistory(ctx context.Context, logStore, dataDir string, log *zap.Logger) error {
	files, root, err := storage.Resolve(logStore)
	if err != nil {
		return err
	}
	defer files.Close()
	return history.UpdateIndex(ctx, history.Options{
		Segments: history.DirIn(files, root, s.clusterID), IndexFile: indexFile(dataDir), ClusterID: s.clusterID, Log: log,
	})
}

func observe(ctx context.Context, observer *store.Observer, prefixes ...string) (st stored, err error) {
	for _, prefix := range prefixes {
		records, err := observer.Records(ctx, prefix)
		if err != nil {
			return st, err
		}
		for _, record := range records {
			// Setting damage aside is the leader's business.
			_ = st.add(record)
		}
	}
	return st, nil
}
