package history

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/internal/ids"
	"heddle/internal/statepb"
	"heddle/internal/storage"
)

// site is what outlasts a leadership: the state and the log store.
type site struct {
	t         *testing.T
	logStore  string
	retention time.Duration
	epoch     int32
	mu        sync.Mutex
	state     map[string][]byte
}

func newSite(t *testing.T) *site {
	return &site{t: t, logStore: t.TempDir(), retention: time.Hour, state: map[string][]byte{}}
}

func (s *site) dir() Dir { return DirIn(storage.Local(), s.logStore, 7) }

func (s *site) commit(_ context.Context, records []statepb.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		if s.state[r.Key] = r.Value; r.Value == nil {
			delete(s.state, r.Key)
		}
	}
	return nil
}

func (s *site) stateBytes() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range s.state {
		n += len(value)
	}
	return n
}

func (s *site) segments() []string {
	names, err := s.dir().Names(s.t.Context())
	require.NoError(s.t, err)
	return names
}

// lead runs a history whose index is in dataDir. Application 1 is always in use.
func (s *site) lead(dataDir string) (h *History, stop func()) {
	var journal Journal
	for _, key := range slices.Sorted(maps.Keys(s.state)) {
		require.NoError(s.t, journal.Add(statepb.Record{Key: key, Value: s.state[key]}))
	}
	s.epoch++
	h = New(Options{
		Segments: s.dir(), IndexFile: filepath.Join(dataDir, "index"), ClusterID: 7, Epoch: s.epoch,
		Commit: s.commit, Retention: s.retention, Log: zap.NewNop(),
	}, journal)
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx, func(id ids.App) bool { return id == number(1) }) })
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return h, stop
}

func number(n int) ids.App { return ids.App{Cluster: 7, Seq: int32(n)} }

// ended is an application of about 10 KiB with two containers.
func ended(n int, at time.Time) *statepb.Past {
	id, ms := number(n).String(), at.UnixMilli()
	return &statepb.Past{
		Apps: []*statepb.EndedApp{{
			Life:  &statepb.Life{Id: id, Name: fmt.Sprint("job ", n), Tags: []string{"a", "ü"}, FinishedAtMs: ms, Diagnostics: strings.Repeat("x", 10_000)},
			Tally: &statepb.Tally{MemoryMibMs: int64(1000 * n)},
		}},
		Chunks: Pack(id, []*statepb.Container{{Number: 1, FinishedAtMs: ms}, {Number: 2, ExitCode: 1, FinishedAtMs: ms}}),
	}
}

func (s *site) fill(h *History, from, to int, at time.Time) {
	for n := from; n <= to; n++ {
		// Applications do not end in the order of their IDs.
		require.NoError(s.t, h.Append(s.t.Context(), ended(from+(n-from)*7%(to-from+1), at), nil))
	}
	require.Eventually(s.t, func() bool { return s.stateBytes() < segmentBytes }, time.Minute, time.Millisecond, "the state must stay small")
}

func listed(t *testing.T, h *History, before ids.App) (numbers []int) {
	require.NoError(t, h.Scan(t.Context(), before, 0, func(s *Summary) bool {
		require.Equal(t, []any{fmt.Sprint("job ", s.ID.Seq), []string{"a", "ü"}, int64(s.ID.Seq)}, []any{s.Name, s.Tags, s.MemoryMiBSeconds})
		numbers = append(numbers, int(s.ID.Seq))
		return true
	}))
	return numbers
}

func downFrom(high, low int) (numbers []int) {
	for n := high; n >= low; n-- {
		numbers = append(numbers, n)
	}
	return numbers
}

func TestAnotherLeaderHasTheWholeHistory(t *testing.T) {
	s := newSite(t)
	h, stop := s.lead(t.TempDir())
	now := time.Now()
	s.fill(h, 1, 250, now)
	require.NoError(t, h.Append(t.Context(), ended(3, now), nil), "as after a crash")
	require.Equal(t, downFrom(250, 1), listed(t, h, ids.App{}))
	stop()
	require.NotEmpty(t, s.segments())

	h, _ = s.lead(t.TempDir())
	require.Equal(t, downFrom(250, 1), listed(t, h, ids.App{}))
	require.Equal(t, downFrom(99, 1), listed(t, h, number(100)))
	for _, n := range []int{1, 3, 250} {
		app, err := h.App(t.Context(), number(n))
		require.NoError(t, err)
		require.Equal(t, number(n).String(), app.Life.Id)
		chunks, err := h.Chunks(t.Context(), number(n))
		require.NoError(t, err)
		require.Len(t, chunks, 1)
		containers, err := Unpack(chunks[0])
		require.NoError(t, err)
		require.Equal(t, []any{2, int32(1)}, []any{len(containers), chunks[0].Failed})
	}
	unknown, err := h.App(t.Context(), number(251))
	require.NoError(t, err)
	require.Nil(t, unknown)
}

func TestADamagedIndexIsRebuiltAndADamagedSegmentCostsOnlyItself(t *testing.T) {
	s, dataDir := newSite(t), t.TempDir()
	h, stop := s.lead(dataDir)
	s.fill(h, 1, 120, time.Now())
	s.fill(h, 121, 240, time.Now())
	stop()
	require.NoError(t, os.WriteFile(filepath.Join(dataDir, "index"), []byte(strings.Repeat("garbage", 10_000)), 0o600))
	h, stop = s.lead(dataDir)
	require.Len(t, listed(t, h, ids.App{}), 240)
	stop()

	require.NoError(t, s.dir().Write(t.Context(), s.segments()[0], []byte("garbage")))
	found, err := Copy(t.Context(), s.dir(), nil)
	require.NoError(t, err)
	require.Len(t, found.Damaged, 1)
	h, _ = s.lead(t.TempDir())
	left := listed(t, h, ids.App{})
	require.Less(t, len(left), 240)
	require.Subset(t, left, downFrom(240, 121))
}

func TestWhatHasExpiredGoesButNotTheContainersOfALiveApplication(t *testing.T) {
	s := newSite(t)
	h, stop := s.lead(t.TempDir())
	long := time.Now().Add(-2 * s.retention)
	stop()
	require.NoError(t, h.Append(t.Context(), &statepb.Past{Chunks: ended(1, long).Chunks}, nil))
	h, stop = s.lead(t.TempDir())
	require.Eventually(t, func() bool { return s.stateBytes() == 0 }, time.Minute, time.Millisecond)
	require.NoError(t, h.Append(t.Context(), ended(2, long), nil))
	stop()
	h, stop = s.lead(t.TempDir())
	require.Eventually(t, func() bool { return s.stateBytes() == 0 }, time.Minute, time.Millisecond)
	require.NoError(t, h.Append(t.Context(), ended(3, time.Now()), nil))
	require.Equal(t, []int{3}, listed(t, h, ids.App{}))
	require.Len(t, s.segments(), 2)

	require.NoError(t, h.expire(t.Context(), func(id ids.App) bool { return id == number(1) }))
	require.Len(t, s.segments(), 1)
	for n, want := range map[int]int{1: 1, 2: 0, 3: 1} {
		chunks, err := h.Chunks(t.Context(), number(n))
		require.NoError(t, err)
		require.Len(t, chunks, want, "application %d", n)
	}
	stop()
}

func TestTheJournalWaitsForALogStoreThatIsOutOfReach(t *testing.T) {
	s := newSite(t)
	h, _ := s.lead(t.TempDir())
	require.Empty(t, listed(t, h, ids.App{}))
	obstacle := filepath.Join(s.logStore, DirName)
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	for n := 1; n <= 150; n++ {
		require.NoError(t, h.Append(t.Context(), ended(n, time.Now()), nil))
	}
	require.Len(t, listed(t, h, ids.App{}), 150)
	require.Greater(t, s.stateBytes(), segmentBytes)
	require.NoError(t, os.Remove(obstacle))
	require.Eventually(t, func() bool { return s.stateBytes() < segmentBytes }, time.Minute, time.Millisecond)
	require.Len(t, listed(t, h, ids.App{}), 150)
}

func TestASizeToTryLeavesRoomAboveThePeak(t *testing.T) {
	use := func(askedMiB, peakMiB int64, exitCode int32) OverAsk {
		tally := &statepb.Tally{}
		tally.Add(&statepb.Container{Number: 1, Size: &statepb.Resource{MemoryMib: 1 << 20}, FinishedAtMs: 10_000, PeakMemoryBytes: 1}, 0)
		tally.Add(&statepb.Container{Number: 2, Size: &statepb.Resource{MemoryMib: askedMiB}, FinishedAtMs: 10_000, PeakMemoryBytes: peakMiB << 20, ExitCode: exitCode}, 0)
		return UseOf(tally).OverAsk
	}
	require.Equal(t, OverAsk{8192, 1000, 1280, 69120}, use(8192, 1000, 0))
	require.Zero(t, use(1536, 1000, 0), "too little to gain")
	require.Zero(t, use(8192, 0, 0), "never measured")
	require.Zero(t, use(8192, 1000, -104), "killed for memory")
}

var saveSegment = flag.String("save-segment", "", "write a segment to this file, as a new format's sample")

func TestASegmentOfEveryFormatOpens(t *testing.T) {
	if *saveSegment != "" {
		content, err := encodeSegment(ended(1, time.UnixMilli(1_800_000_000_000)))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(*saveSegment, content, 0o644))
	}
	s := newSite(t)
	s.retention = 200 * 365 * 24 * time.Hour
	found, err := Copy(t.Context(), Dir{storage.Local(), "testdata"}, s.dir())
	require.NoError(t, err)
	require.Empty(t, found.Damaged)
	h, _ := s.lead(t.TempDir())
	require.Equal(t, []int{1}, listed(t, h, ids.App{}))
	chunks, err := h.Chunks(t.Context(), number(1))
	require.NoError(t, err)
	containers, err := Unpack(chunks[0])
	require.NoError(t, err)
	require.EqualValues(t, 1, containers[1].ExitCode)
}
