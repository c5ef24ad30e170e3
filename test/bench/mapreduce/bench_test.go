//go:build bench

// Package mapreduce times whole `heddle mr` commands on a running cluster of two
// nodes, beside DuckDB and GNU sort, and requires that all give the same output.
package mapreduce

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/test/bench/corpus"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

var rounds = flag.Int("rounds", 3, "how many times to run each program; the median counts")

func TestMain(m *testing.M) { testcluster.Main(m) }

// contender is one way of doing a job.
type contender struct {
	name string
	// run returns its time, and the files that it wrote beneath the path "out".
	run func() (time.Duration, []string)
}

type bench struct {
	*testcluster.Cluster
	t *testing.T
}

// newBench starts two nodes that each offer the host's cores, as they do by default.
func newBench(t *testing.T) *bench {
	return &bench{testcluster.Start(t, testcluster.Options{Nodes: 2, NodeMemory: "8g", NodeVcores: runtime.NumCPU()}), t}
}

func (b *bench) timed(cmd *exec.Cmd) (time.Duration, string) {
	cmd.Dir = b.Dir
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	output, err := cmd.Output()
	require.NoError(b.t, err, "%s\n%s", cmd, &stderr)
	return time.Since(start), string(output)
}

func (b *bench) job(name, program string, args ...string) contender {
	return contender{name, func() (time.Duration, []string) {
		cmd := b.Command(program, append(slices.Clone(args), "--output", "out")...)
		elapsed, summary := b.timed(cmd)
		require.NotContains(b.t, summary, "NUM_FAILED")
		parts, err := filepath.Glob(b.Path("out/part-*"))
		require.NoError(b.t, err)
		return elapsed, parts
	}}
}

func (b *bench) heddle(args ...string) contender {
	return b.job("Heddle", testcluster.Binary(b.t), append([]string{"mr"}, args...)...)
}

func (b *bench) user(job, input string) contender {
	program := testcluster.Build(b.t, "heddle/test/bench/mapreduce/userjob")
	return b.job("user's "+job, "env", "JOB="+job, program, "--input", input, "--env", "JOB="+job)
}

func (b *bench) shell(name, script string) contender {
	return contender{name, func() (time.Duration, []string) {
		elapsed, _ := b.timed(exec.Command("sh", "-c", "export LC_ALL=C; "+script+" > out"))
		return elapsed, []string{b.Path("out")}
	}}
}

func (b *bench) gnuSort(input string) contender {
	return b.shell("GNU sort", fmt.Sprintf("sort --buffer-size=4G --parallel=%d %s", runtime.NumCPU(), input))
}

// duckDB times only the query, leaving out the start of Python.
func (b *bench) duckDB(query, input string) contender {
	const script = "import duckdb, sys, time\n" +
		"db = duckdb.connect(); db.execute('SET enable_progress_bar = false')\n" +
		"start = time.time(); db.execute(sys.argv[1]); print(time.time() - start)"
	library := toolcache.PyPI(b.t, "duckdb==2.0.0")
	lines := fmt.Sprintf(`read_csv('%s', columns = {'line': 'VARCHAR'}, header = false, delim = '\t', quote = '', escape = '', auto_detect = false)`, input)
	statement := fmt.Sprintf(`COPY (%s) TO 'out' (FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '')`, fmt.Sprintf(query, lines))
	return contender{"DuckDB", func() (time.Duration, []string) {
		cmd := exec.Command("python3", "-c", script, statement)
		cmd.Env = append(os.Environ(), "PYTHONPATH="+library)
		_, output := b.timed(cmd)
		seconds, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
		require.NoError(b.t, err)
		return time.Duration(seconds * float64(time.Second)), []string{b.Path("out")}
	}}
}

const (
	sortQuery  = "SELECT line FROM %s ORDER BY line"
	countQuery = "SELECT word, count(*) FROM (SELECT unnest(string_split(line, ' ')) AS word FROM %s) GROUP BY word"
)

// race runs the contenders in turn, prints their times and the first's share of each, and returns the first's.
func (b *bench) race(ordered bool, contenders ...contender) time.Duration {
	times := make([][]time.Duration, len(contenders))
	var want string
	for round := range *rounds {
		for i, c := range contenders {
			syscall.Sync() // so that nobody pays for another's writing
			elapsed, files := c.run()
			if times[i] = append(times[i], elapsed); round == 0 {
				got := corpus.Digest(b.t, ordered, files...)
				if i == 0 {
					want = got
				}
				require.Equal(b.t, want, got, "%s's output", c.name)
			}
			require.NoError(b.t, os.RemoveAll(b.Path("out")))
		}
	}
	median := func(i int) time.Duration { return slices.Sorted(slices.Values(times[i]))[*rounds/2] }
	for i, c := range contenders {
		fmt.Printf("%-32s %-14s %6.2f s  (%.2f to %.2f)  ratio %.2f\n", b.t.Name(), c.name,
			median(i).Seconds(), slices.Min(times[i]).Seconds(), slices.Max(times[i]).Seconds(), float64(median(0))/float64(median(i)))
	}
	return median(0)
}

func TestSort(t *testing.T) {
	b := newBench(t)
	corpus.Generate(t, b.Path("in"), corpus.Gigabyte, corpus.RandomLines(100))
	b.race(true, b.heddle("sort", "--input", "in"), b.duckDB(sortQuery, "in"), b.gnuSort("in"), b.user("sort", "in"))
}

func TestWordCount(t *testing.T) {
	for _, shape := range []struct {
		name string
		size int
		line corpus.LineMaker
	}{
		{"zipf", 500 * corpus.Megabyte, corpus.Words(true)},
		{"uniform", 500 * corpus.Megabyte, corpus.Words(false)},
		{"few", 500 * corpus.Megabyte, corpus.Tokens(1000, 6)},
		{"long", 500 * corpus.Megabyte, corpus.Tokens(1_000_000, 40)},
		{"distinct", 100 * corpus.Megabyte, corpus.Tokens(1<<60, 12)},
	} {
		t.Run(shape.name, func(t *testing.T) {
			b := newBench(t)
			corpus.Generate(t, b.Path("in"), shape.size, shape.line)
			b.race(false, b.heddle("wordcount", "--input", "in"), b.duckDB(countQuery, "in"), b.user("count", "in"), b.user("unicode", "in"))
		})
	}
}

func TestShapes(t *testing.T) {
	for _, shape := range []struct {
		name string
		size int
		line corpus.LineMaker
	}{
		{"short", 100 * corpus.Megabyte, corpus.RandomLines(8)},
		{"long", 500 * corpus.Megabyte, corpus.RandomLines(10_000)},
		{"prefix", 500 * corpus.Megabyte, corpus.CommonPrefix},
		{"sorted", 500 * corpus.Megabyte, corpus.SortedLines},
		{"hot", 500 * corpus.Megabyte, corpus.HotKey},
		{"text", 500 * corpus.Megabyte, corpus.Words(true)},
		{"few", 200 * corpus.Megabyte, corpus.FewLines},
		{"small", corpus.Megabyte, corpus.RandomLines(100)},
	} {
		t.Run(shape.name, func(t *testing.T) {
			b := newBench(t)
			corpus.Generate(t, b.Path("in"), shape.size, shape.line)
			b.race(true, b.heddle("sort", "--input", "in"), b.duckDB(sortQuery, "in"), b.gnuSort("in"), b.user("sort", "in"))
		})
	}
}

func TestGzip(t *testing.T) {
	b := newBench(t)
	corpus.Generate(t, b.Path("in"), 200*corpus.Megabyte, corpus.Words(true))
	b.timed(exec.Command("gzip", "-1", "in"))
	b.race(false, b.heddle("wordcount", "--input", "in.gz"), b.duckDB(countQuery, "in.gz"))
}

func TestStreaming(t *testing.T) {
	b := newBench(t)
	corpus.Generate(t, b.Path("in"), 100*corpus.Megabyte, corpus.Words(true))
	const mapper, reducer = `tr ' ' '\n'`, `uniq -c | awk '{ print $2 "\t" $1 }'`
	b.race(false, b.heddle("stream", "--input", "in", "--mapper", mapper, "--reducer", reducer, "--reduces", "2"),
		b.shell("pipeline", mapper+" < in | sort --buffer-size=4G | "+reducer))
}

func TestSmallFiles(t *testing.T) {
	b := newBench(t)
	corpus.Generate(t, b.Path("all"), 10*corpus.Megabyte, corpus.Words(true))
	b.Mkdir("in")
	b.timed(exec.Command("split", "--number=l/10000", "--suffix-length=4", "all", "in/"))
	b.race(false, b.heddle("wordcount", "--input", "in"), b.duckDB(countQuery, "in/*"))
	fmt.Printf("%-32s %d containers\n", t.Name(), len(b.Containers(b.Apps()[0].Id)))
}

// TestScale needs 40 GB of disk.
func TestScale(t *testing.T) {
	b := newBench(t)
	job := b.heddle("sort", "--input", "in", "--memory", "512m")
	corpus.Generate(t, b.Path("in"), corpus.Gigabyte, corpus.RandomLines(100))
	small := b.race(true, job)
	corpus.Generate(t, b.Path("in"), 10*corpus.Gigabyte, corpus.RandomLines(100))
	large, parts := job.run()
	fmt.Printf("%-32s %-14s %6.2f s  %.1f times the time for 1 GB\n", t.Name(), "10 GB", large.Seconds(), float64(large)/float64(small))
	require.Equal(t, corpus.Digest(t, false, b.Path("in")), corpus.Digest(t, false, parts...))
	b.timed(exec.Command("sh", "-c", "cat out/part-* | LC_ALL=C sort --check"))
}
