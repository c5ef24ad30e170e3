package logs

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/logs/aggregate"
	"heddle/internal/resource"
)

func TestFollowingGoesOnThroughUploadsAndARestart(t *testing.T) {
	r := newRig(t, resource.MiB)
	dir := r.open(2)
	r.append(dir, "stdout", "old\nlast\n")
	follower := r.begin(&heddlev1.LogRequest{Follow: true, TailLines: 1, SkipMasters: true})
	r.awaitText(follower, "2/stdout", "last\n")
	r.append(dir, "stdout", "live")
	r.awaitText(follower, "2/stdout", "last\nlive")
	r.roll()

	r.stop()
	r.append(dir, "stdout", "\nwhile\ndown\n")
	r.start(1, 2)
	r.awaitText(follower, "2/stdout", "last\nlive\nwhile\ndown\n")
	r.append(r.open(3), "stdout", "new\ncontainer\n")
	r.close(2)
	r.close(3)
	// The ApplicationMaster is still running, and is not waited for.
	close(r.ended)
	r.collector.Load().FinishApp(testApp)
	got := r.end(follower)
	require.Equal(t, "last\nlive\nwhile\ndown\n", got["2/stdout"])
	require.Equal(t, "new\ncontainer\n", got["3/stdout"])
}

func TestFollowingNamedContainersEndsWithThem(t *testing.T) {
	r := newRig(t, resource.MiB)
	r.open(1)
	r.append(r.open(2), "stdout", "stored")
	r.close(2)
	r.roll()
	follower := r.begin(&heddlev1.LogRequest{Follow: true, ContainerIds: []string{containerID(2).String(), containerID(3).String()}})
	r.awaitText(follower, "2/stdout", "stored")
	r.append(r.open(3), "stdout", "later")
	r.close(3)
	require.Equal(t, map[string]string{"2/stdout": "stored", "3/stdout": "later"}, r.end(follower))
}

func TestFollowingManyShortContainers(t *testing.T) {
	r := newRig(t, resource.MiB)
	follower, want := r.begin(&heddlev1.LogRequest{Follow: true}), map[string]string{}
	for seq := 1; seq <= 2000; seq++ {
		want[fmt.Sprint(seq, "/stdout")] = fmt.Sprintln(seq)
		r.append(r.open(seq), "stdout", fmt.Sprintln(seq))
		if r.close(seq); seq%700 == 0 {
			r.roll()
		}
	}
	r.finish()
	require.Equal(t, want, r.end(follower))
}

// Whatever has been uploaded, cut locally or restarted, every way of reading agrees with what was written.
func TestReadsAgreeWithWhatWasWritten(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			r := newRig(t, 128*resource.KiB)
			written, running, next := map[string]string{}, map[int]string{}, 1
			follower := r.begin(&heddlev1.LogRequest{Follow: true})
			for range 60 {
				seqs := slices.Sorted(maps.Keys(running))
				switch step := random.IntN(20); {
				case len(running) == 0 || step == 0:
					running[next] = r.open(next)
					next++
				case step == 1:
					r.close(seqs[0])
					delete(running, seqs[0])
				case step == 2:
					r.stop()
					r.start(seqs...)
				case step < 14:
					seq, name := seqs[random.IntN(len(seqs))], []string{"stdout", "stderr"}[random.IntN(2)]
					text := numberedLines(next*1000, next*1000+3000)[:random.IntN(20_000)]
					written[fmt.Sprint(seq, "/", name)] += text
					r.append(running[seq], name, text)
					// The cap then removes only what the store has.
					r.roll()
					r.collector.Load().checkRunning()
				default:
					requireRandomRead(r, random, written)
				}
			}
			for seq := range running {
				r.close(seq)
			}
			r.finish()
			for range 10 {
				requireRandomRead(r, random, written)
			}
			followed := r.end(follower)
			delete(followed, "") // On a slow machine, a restart is long enough to be mentioned.
			require.True(t, maps.Equal(written, followed))
		})
	}
}

func requireRandomRead(r *rig, random *rand.Rand, written map[string]string) {
	n, m := 1+random.IntN(1<<random.IntN(18)), 1+random.IntN(100_000)
	req, expect := &heddlev1.LogRequest{}, func(text string) string { return text }
	switch random.IntN(4) {
	case 0:
		req.TailLines, expect = int64(n), func(text string) string {
			lines := slices.Collect(strings.Lines(text))
			return strings.Join(lines[max(0, len(lines)-n):], "")
		}
	case 1:
		req.TailBytes, expect = int64(n), func(text string) string { return text[max(0, len(text)-n):] }
	case 2:
		req.Offset, req.Length, expect = int64(n), int64(m), func(text string) string { return text[min(n, len(text)):min(n+m, len(text))] }
	}
	got := r.read(req)
	require.Len(r.t, got, len(written))
	for name, text := range written {
		require.True(r.t, expect(text) == got[name], "%s with %v: want %d bytes, got %d", name, req, len(expect(text)), len(got[name]))
	}
}

func TestARotationDuringAReadIsMarked(t *testing.T) {
	r := newRig(t, 64*resource.MiB)
	dir, l := r.open(1), r.collector.Load()
	r.append(dir, "syslog", strings.Repeat("a", 2*aggregate.BlockBytes))
	var got []*heddlev1.LogChunk
	require.NoError(t, l.Read(t.Context(), &heddlev1.LogRequest{AppId: testApp.String()}, func(chunk *heddlev1.LogChunk) error {
		if got = append(got, chunk); len(got) == 2 {
			require.NoError(t, os.Rename(dir+"/syslog", dir+"/syslog.1"))
			r.append(dir, "syslog", strings.Repeat("b", 2*aggregate.BlockBytes))
			l.checkRunning()
		}
		return nil
	}))
	require.Len(t, got, 3)
	require.Contains(t, got[2].Missing, "rotated")
	require.EqualValues(t, aggregate.BlockBytes, got[2].MissingBytes)
}
