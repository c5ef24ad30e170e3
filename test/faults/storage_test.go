//go:build faults

package faults

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/storage"
	"heddle/internal/storage/storagetest"
	"heddle/test/minihdfs"
	"heddle/test/testcluster"
)

var outageTime = flag.Duration("outage", 4*time.Second, "how long each outage of storage lasts")

func TestHDFSInstalls(t *testing.T) { require.DirExists(t, minihdfs.Install(t)) }

// A disturbance happens to one job, at a random moment. The job must give an undisturbed run's output,
// or else fail, name cause, and leave only what others wrote. Without a cause, it must succeed.
type disturbance struct {
	name, cause string
	// inject may return what undoes it, once the job has ended.
	inject func(*trial) (mend func())
}

// passingFault ends while the job waits.
func passingFault(name string, begin func() (end func())) disturbance {
	return disturbance{name: name, inject: func(*trial) func() {
		end := begin()
		time.Sleep(*outageTime)
		end()
		return nil
	}}
}

const inputName = "/the-input"

var replaceInput = disturbance{"replace the input", inputName, func(r *trial) func() {
	r.write(inputName, strings.ToUpper(r.input))
	return nil
}}

var removeInput = disturbance{"remove the input", inputName, func(r *trial) func() {
	require.NoError(r.t, r.store.RemoveAll(r.t.Context(), r.dir+inputName))
	return nil
}}

func editInput(name string, edit func(file *os.File, input string) error) disturbance {
	return disturbance{name, inputName, func(r *trial) func() {
		file, err := os.OpenFile(r.dir+inputName, os.O_WRONLY, 0)
		require.NoError(r.t, err)
		require.NoError(r.t, errors.Join(edit(file, r.input), file.Close()))
		return nil
	}}
}

// mapper's first stage runs out of memory if it finds a sign, and then loses its input without a word.
const mapper = `sleep 0.4
{
	if [ -e "$SIGNS/always" ] || rmdir "$SIGNS/once" 2>/dev/null; then
		{ head -c 600M /dev/zero && sleep 5; } | tail >/dev/null || exit
	fi
	cat
} | cut -f1
`

func exhaustMemory(sign, cause string) disturbance {
	return disturbance{"run out of memory " + sign, cause, func(r *trial) func() {
		dir := r.Mkdir("signs/" + sign)
		return func() { os.Remove(dir) }
	}}
}

// The three mostly wait, so they run together.
func TestJobsOnEachStorage(t *testing.T) {
	hdfs, s3 := minihdfs.Start(t), storagetest.StartS3(t, "eu-north-1")
	s3.Use(t)
	t.Setenv("HADOOP_CONF_DIR", hdfs.ConfDir)
	t.Setenv("HADOOP_USER_NAME", "hdfs")
	var all sync.WaitGroup
	all.Go(func() { t.Run("Directory", disturbDirectory) })
	all.Go(func() { t.Run("HDFS", func(t *testing.T) { disturbHDFS(t, hdfs) }) })
	all.Go(func() { t.Run("S3", func(t *testing.T) { disturbS3(t, s3) }) })
	all.Wait()
}

func disturbDirectory(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{})
	disturb(t, c, c.Mkdir("data"), replaceInput, removeInput, exhaustMemory("once", ""), exhaustMemory("always", "--memory"),
		editInput("rewrite the input", func(file *os.File, input string) error {
			_, err := file.WriteString(strings.ToUpper(input))
			return err
		}),
		editInput("truncate the input", func(file *os.File, input string) error { return file.Truncate(int64(len(input) / 2)) }),
		editInput("append to the input", func(file *os.File, input string) error {
			_, err := file.WriteAt([]byte(input), int64(len(input)))
			return err
		}))
}

func disturbHDFS(t *testing.T, hdfs *minihdfs.Cluster) {
	c := testcluster.Start(t, testcluster.Options{Env: []string{"HADOOP_CONF_DIR=" + hdfs.ConfDir, "HADOOP_USER_NAME=hdfs"}})
	disturb(t, c, minihdfs.URL+"/data", replaceInput, passingFault("fail the NameNode over", hdfs.StopNameNode),
		disturbance{name: "lose a DataNode", inject: func(r *trial) func() { return hdfs.StopDataNode(r.random.IntN(3)) }},
		passingFault("stop every DataNode", func() func() {
			first, second, third := hdfs.StopDataNode(0), hdfs.StopDataNode(1), hdfs.StopDataNode(2)
			return func() { first(); second(); third() }
		}))
}

func disturbS3(t *testing.T, server *storagetest.S3) {
	c := testcluster.Start(t, testcluster.Options{Env: server.Env()})
	fail := func(fault func(*http.Request) storagetest.Fault) func() {
		server.SetFault(fault)
		return func() { server.SetFault(nil) }
	}
	disturb(t, c, "s3://bucket/data", replaceInput,
		passingFault("throttle every request", func() func() { return fail(func(*http.Request) storagetest.Fault { return storagetest.Throttle }) }),
		disturbance{name: "throttle from the commit on", inject: func(*trial) func() {
			var began time.Time
			return fail(func(r *http.Request) storagetest.Fault {
				if began.IsZero() && r.Method == http.MethodPost && r.URL.Query().Has("uploadId") && strings.Contains(r.URL.Path, "/part-") {
					began = time.Now()
				}
				if time.Since(began) < *outageTime {
					return storagetest.Throttle
				}
				return storagetest.None
			})
		}},
		disturbance{name: "refuse requests, lose answers and hang up at random", inject: func(r *trial) func() {
			random := rand.New(rand.NewPCG(r.random.Uint64(), 0))
			return fail(func(*http.Request) storagetest.Fault { return storagetest.Fault(random.IntN(4) * random.IntN(2)) })
		}})
	_, unfinished := server.Objects("")
	require.Zero(t, unfinished)
}

// trial is one job, in a directory of its own.
type trial struct {
	*testcluster.Cluster
	t          *testing.T
	random     *rand.Rand
	store      storage.FS
	dir, input string
}

// disturb runs a job undisturbed, and then once for each disturbance; with more -faults, more often.
func disturb(t *testing.T, c *testcluster.Cluster, location string, disturbances ...disturbance) {
	store, root, err := storage.Resolve(location)
	require.NoError(t, err)
	defer store.Close()
	r := &trial{Cluster: c, t: t, random: rand.New(rand.NewPCG(*faultSeed, 0)), store: store, dir: root + "/undisturbed"}
	var text strings.Builder
	for text.Len() < 3<<20 {
		fmt.Fprintf(&text, "key%d\t%d\n", r.random.IntN(1_000_000), r.random.IntN(30))
	}
	r.input = text.String()
	c.WriteFile("mapper.sh", "#!/bin/sh\n"+mapper)
	c.Mkdir("signs")

	job := r.begin()
	began := time.Now()
	require.Zero(t, job.Wait().Status, job.Stderr())
	span, want := time.Since(began), r.output()
	require.Len(t, want, 5, "three parts, _SUCCESS and another's file")

	for i := range len(disturbances) * max(*faultCount/len(faults), 1) {
		d, delay := disturbances[i%len(disturbances)], time.Duration(r.random.Float64()*0.7*float64(span))
		r.dir = fmt.Sprint(root, "/", i)
		job := r.begin()
		time.Sleep(delay)
		mend := d.inject(r)
		result := job.Wait()
		if mend != nil {
			mend()
		}
		t.Logf("%s after %s of %s: status %d", d.name, delay.Round(time.Millisecond), span.Round(time.Millisecond), result.Status)
		if result.Status == 0 {
			require.Equal(t, want, r.output())
			continue
		}
		require.NotEmpty(t, d.cause, "the job had to succeed:\n%s", result.Stderr)
		require.Contains(t, result.Stderr, d.cause)
		require.Equal(t, map[string]string{"anothers": want["anothers"]}, r.output())
	}
}

func (r *trial) write(name, content string) {
	require.NoError(r.t, storage.WriteFile(r.t.Context(), r.store, r.dir+name, strings.NewReader(content)))
}

// begin returns once the job has made its output directory, and another's file has been put there.
func (r *trial) begin() *testcluster.Process {
	if strings.HasPrefix(r.store.URL(""), "file:") {
		r.Mkdir(strings.TrimPrefix(r.dir, r.Dir+"/"))
	}
	r.write(inputName, r.input)
	job := r.Begin("mr", "stream", "--input", r.store.URL(r.dir+inputName), "--output", r.store.URL(r.dir+"/out"),
		"--file", "mapper.sh", "--mapper", "./mapper.sh", "--env", "SIGNS="+r.Path("signs"), "--reducer", "uniq -c",
		"--memory", "128m", "--split-size", "400k", "--reduces", "3", "-D", "mapreduce.job.running.map.limit=1", "-D", "mapreduce.map.maxattempts=2")
	testcluster.Await(r.t, "the output directory", func() bool {
		require.False(r.t, job.Ended(), job.Stderr())
		_, err := r.store.Stat(r.t.Context(), r.dir+"/out/_temporary")
		return !errors.Is(err, fs.ErrNotExist)
	})
	r.write("/out/anothers", "not the job's")
	return job
}

// output returns a digest of each file in the output directory.
func (r *trial) output() map[string]string {
	entries, err := r.store.List(r.t.Context(), r.dir+"/out")
	require.NoError(r.t, err)
	digests := map[string]string{}
	for _, entry := range entries {
		content, err := storage.ReadFile(r.t.Context(), r.store, entry.Path)
		require.NoError(r.t, err)
		digests[path.Base(entry.Path)] = fmt.Sprintf("%d bytes, %.8x", len(content), sha256.Sum256(content))
	}
	return digests
}
