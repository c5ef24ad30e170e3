package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"heddle/internal/config"
)

var (
	workloads = flag.Uint64("workloads", 400, "how many seeded workloads to check for liveness")
	firstSeed = flag.Uint64("first-seed", 0, "the seed of the first workload")
)

// workload is a random simulation file. Its jobs are kept apart, so that each can also be run alone.
type workload struct {
	*rand.Rand
	cluster      string
	jobs         []string
	largest      int // node, in GiB
	labels, gpus bool
}

func (w *workload) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

// rarely returns one of the choices once in so many times, and otherwise nothing.
func (w *workload) rarely(times int, choices ...string) string {
	if w.IntN(times) > 0 {
		return ""
	}
	return w.pick(choices...) + ", "
}

func newWorkload(seed uint64) *workload {
	w := &workload{Rand: rand.New(rand.NewPCG(seed, 1))}
	var nodes []string
	for range 1 + w.IntN(3) {
		nodes = append(nodes, w.nodes(""))
	}
	w.labels = w.IntN(4) == 0
	if w.labels {
		nodes = append(nodes, w.nodes("label: ssd, "))
	}
	w.gpus = strings.Contains(strings.Join(nodes, ""), "gpu")
	w.cluster = fmt.Sprintf("seed: %d\nnodes: [%s]\n", seed, strings.Join(nodes, ", "))
	return w
}

func (w *workload) nodes(label string) string {
	gib := 2 << w.IntN(4)
	w.largest = max(w.largest, gib)
	return fmt.Sprintf("{%s%scount: %s, memory: %dg, vcores: %s}", label, w.rarely(3, "resources: {gpu: 1}", "resources: {gpu: 4}"),
		w.pick("1", "1", "2", "3"), gib, w.pick("2", "4", "16"))
}

func (w *workload) queue(name, more string) string {
	return fmt.Sprintf("{%s%s%s%s%s%s%sname: %s%s}", w.rarely(2, "capacity: 0w", "capacity: 3w", "capacity: 9w"), w.rarely(3, "maximum: 50%", "maximum: 75%"),
		w.rarely(3, "ordering: fifo", "ordering: fair"), w.rarely(3, "am_share: 10%", "am_share: 100%"),
		w.rarely(4, "minimum_user_share: 25%", "user_limit_factor: 1", "user_weights: {ann: 0.5}"),
		w.rarely(8, "max_parallel_apps: 2"), w.rarely(8, "preemptable: false"), name, more)
}

// addQueues returns the leaves.
func (w *workload) addQueues() (leaves []string) {
	list, leaves := w.queue("a", ""), []string{"a"}
	if w.IntN(3) > 0 {
		list, leaves = list+", "+w.queue("b", ""), append(leaves, "b")
	}
	if w.IntN(3) == 0 {
		list, leaves = list+", "+w.queue("team", ", queues: ["+w.queue("c", "")+", "+w.queue("d", "")+"]"), append(leaves, "c", "d")
	}
	w.cluster += fmt.Sprintf("queues: {%s%s%s%s%smaximum_allocation: {memory: 64g, vcores: 64}, queues: [%s]}\n", w.rarely(2, "backfill: true"),
		w.rarely(4, "preemption: {enabled: false}"), w.rarely(6, "sharing: memory"), w.rarely(8, "minimum_allocation: {memory: 512m}"),
		w.rarely(10, "user_max_parallel_apps: {ann: 1}"), list)
	return leaves
}

// size returns a container's memory, which mostly fits the largest node.
func (w *workload) size() string {
	for {
		size := []int{512, 1024, 1024, 1900, 3072, 3900, 7168, 12288}[w.IntN(8)]
		if size < w.largest<<10 || w.IntN(10) == 0 {
			return fmt.Sprint(size, "m")
		}
	}
}

func (w *workload) job(queue string, durations ...string) string {
	var stages []string
	for range 1 + w.IntN(2) {
		gpus := ""
		if w.gpus {
			gpus = w.rarely(4, "resources: {gpu: 1}", "resources: {gpu: 2}")
		}
		stages = append(stages, fmt.Sprintf("{%s%s%s%scount: %s, memory: %s, vcores: %s, duration: %s}",
			w.rarely(3, "gang: true"), w.rarely(3, "time_limit: 20m", "time_limit: 20h"), gpus,
			w.rarely(2, "jitter: 50%"), w.pick("1", "1", "2", "3", "5"), w.size(),
			w.pick("1", "1", "1", "2"), w.pick(durations...)))
	}
	label := ""
	if w.labels {
		label = w.rarely(3, "label: ssd")
	}
	return fmt.Sprintf("%s%s%squeue: %s, user: %s, am: {memory: %s, vcores: %s}, stages: [%s]", label, w.rarely(2, "announce: false"),
		w.rarely(8, "priority: 5"), queue, w.pick("ann", "bob", "cy"), w.pick("128m", "128m", "512m", "1g"), w.pick("0", "0", "1"), strings.Join(stages, ", "))
}

func (w *workload) addJobs(leaves []string, durations ...string) {
	for range 2 + w.IntN(5) {
		w.jobs = append(w.jobs, fmt.Sprintf("at: %s, copies: %s, every: %s, %s", w.pick("0s", "0s", "1s", "20s", "3m"),
			w.pick("1", "1", "2", "4", "10"), w.pick("0s", "5s"), w.job(w.pick(leaves...), durations...)))
	}
}

// text returns the file with some of the jobs. Each is named by its index.
func (w *workload) text(jobs ...string) string {
	text := w.cluster + "jobs:\n"
	for i, job := range jobs {
		text += fmt.Sprintf("- {name: '%d', %s}\n", i, job)
	}
	return text
}

func (w *workload) run(t *testing.T, jobs ...string) *Report {
	text, scenario := w.text(jobs...), &Scenario{Until: 200 * time.Hour}
	require.NoError(t, config.Decode("workload", []byte(text), scenario), text)
	require.NoError(t, scenario.Check(""), text)
	report, err := Run(t.Context(), scenario)
	require.NoError(t, err, text)
	return report
}

// endsAlone runs one copy of a job on the idle cluster.
func (w *workload) endsAlone(t *testing.T, job string) bool {
	if _, rest, found := strings.Cut(job, "every: "); found {
		_, job, _ = strings.Cut(rest, ", ")
	}
	return len(w.run(t, job).Unfinished) == 0
}

func TestEveryJobThatCouldRunAloneEnds(t *testing.T) {
	ended, impossible := 0, 0
	for seed := *firstSeed; seed < *firstSeed+*workloads; seed++ {
		w := newWorkload(seed)
		w.addJobs(w.addQueues(), "1s", "10s", "1m", "10m")
		report, unfinished := w.run(t, w.jobs...), map[string]bool{}
		for _, job := range report.Jobs {
			if job.EndedSeconds == nil {
				impossible, unfinished[job.Name] = impossible+1, true
			} else {
				ended++
			}
		}
		for i, job := range w.jobs {
			if unfinished[fmt.Sprint(i)] && w.endsAlone(t, job) {
				t.Errorf("seed %d: job %d ends alone, but not in\n%s", seed, i, w.text(w.jobs...))
				break
			}
		}
		assert.Less(t, report.Seconds, 200*3600.0, "seed %d never comes to rest", seed)
	}
	t.Logf("%d jobs ended, and %d could not run even alone", ended, impossible)
	require.Greater(t, ended, impossible)
}

// Two queues with next to no guarantee fill the cluster for ten hours. Then the queue that is guaranteed the rest gets a short job.
func TestAQueueBelowItsGuaranteeGetsItInBoundedTime(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*workloads/4; seed++ {
		w := newWorkload(seed)
		w.cluster += "queues: {" + w.rarely(2, "backfill: true") + "maximum_allocation: {memory: 64g, vcores: 64}, " +
			"queues: [{name: a, capacity: 0.05%}, {name: b, capacity: 0.05%}, {name: prod}]}\n"
		w.addJobs([]string{"a", "b"}, "1m", "10h")
		urgent := w.job("prod", "10s")
		jobs := append([]string{"at: 10m, " + urgent}, w.jobs...)
		w.cluster += "until: 30m\n"
		for _, job := range w.run(t, jobs...).Jobs {
			if job.Name == "0" && job.EndedSeconds == nil && w.endsAlone(t, urgent) {
				t.Errorf("seed %d: job 0 is kept waiting in\n%s", seed, w.text(jobs...))
			}
		}
	}
}
