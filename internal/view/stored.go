package view

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/internal/cluster"
	"heddle/internal/ids"
	"heddle/internal/statepb"
)

// The keys of the records that a Model writes.
const (
	countersKey = "counters"
	tallyPrefix = "tally/"
)

// Stored gathers the records of earlier leaderships. The zero value is empty.
type Stored struct {
	counters *statepb.Counters
	tallies  map[string]*statepb.Tally
}

// IsKey reports whether a record of the state is a Model's.
func IsKey(key string) bool { return key == countersKey || strings.HasPrefix(key, tallyPrefix) }

// TallyRecord is an application's tally as it is stored.
func TallyRecord(appID string, tally *statepb.Tally) statepb.Record {
	return statepb.NewRecord(tallyPrefix+appID, tally)
}

// Add takes one record, or says what is wrong with it.
func (s *Stored) Add(r statepb.Record) (err error) {
	if r.Key == countersKey {
		s.counters, err = statepb.Decode[statepb.Counters](r.Value)
		return err
	}
	tally, err := statepb.Decode[statepb.Tally](r.Value)
	if err != nil {
		return err
	}
	if s.tallies == nil {
		s.tallies = map[string]*statepb.Tally{}
	}
	s.tallies[strings.TrimPrefix(r.Key, tallyPrefix)] = tally
	return nil
}

// Reconcile finishes a write that was cut short: it drops from core the applications that the history
// and the counters already have. It returns the deletions of their records, and of tallies without an application.
func (s *Stored) Reconcile(core *cluster.Stored) (deletions []statepb.Record) {
	archived, orphans := map[string]bool{}, maps.Clone(s.tallies)
	for _, id := range s.counters.GetArchived() {
		archived[id] = true
	}
	core.Keep(func(id string) bool {
		if archived[id] {
			deletions = append(deletions, statepb.Record{Key: cluster.AppKey(id)})
		} else {
			delete(orphans, id)
		}
		return !archived[id]
	})
	for _, id := range slices.Sorted(maps.Keys(orphans)) {
		delete(s.tallies, id)
		deletions = append(deletions, statepb.Record{Key: tallyPrefix + id})
	}
	return deletions
}

func (s *Stored) startingCounters() *statepb.Counters {
	counters := &statepb.Counters{Queues: map[string]*statepb.Counters_Queue{}}
	proto.Merge(counters, s.counters)
	return counters
}

func (s *Stored) takeTally(id ids.App) *statepb.Tally {
	if len(s.tallies) > 0 {
		if tally := s.tallies[id.String()]; tally != nil {
			delete(s.tallies, id.String())
			return tally
		}
	}
	return &statepb.Tally{}
}
