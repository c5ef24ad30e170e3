package master

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/mr/job"
	engine "heddle/internal/mr/task"
)

func TestPackedCountersAreWholeAndSmall(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := counterNames{numbers: map[job.Counter]int{}}
	for range 200 {
		counters := job.Counters{}
		for range random.IntN(120) {
			counters[job.Counter{Group: "mine", Name: fmt.Sprint("a long name, number ", random.IntN(200))}] = int64(random.Uint64()) >> random.IntN(64)
		}
		packed := names.pack(counters)
		require.Equal(t, counters, job.Counters(maps.Collect(packed.all())))
		require.LessOrEqual(t, len(packed.pairs), 12*len(counters))
	}
}

func TestCountersOutlastTheMasterWithoutBeingKeptAsMaps(t *testing.T) {
	r := newRig(t, 6, 2, 2, nil)
	r.before = func(a *engine.Attempt) error {
		a.Counter("mine", a.ID.Kind.String()).Add(7)
		return nil
	}
	r.onPublish(func(name string) error {
		if name == successFile {
			return errInterrupted
		}
		return nil
	})
	require.ErrorIs(t, r.run(t.Context(), 1), errInterrupted)
	first := r.master
	r.succeeds(2)
	for _, m := range []*master{first, r.master} {
		totals := map[string]int64{}
		for _, counter := range m.final.Counters {
			totals[counter.Name] = counter.Value
		}
		require.Subset(t, totals, map[string]int64{"map": 42, "reduce": 14, "MAP_INPUT_RECORDS": rows})
		for _, a := range m.attempts {
			require.Nil(t, a.Result.Counters)
		}
	}
}
