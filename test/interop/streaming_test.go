//go:build interop && linux

package interop

import (
	"archive/zip"
	"bytes"
	"encoding/xml"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
	"heddle/internal/mrjobs"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

var (
	streamingJobs = flag.Int("streaming-jobs", 60, "how many random streaming jobs to compare with Hadoop")
	streamingSeed = flag.Int("streaming-seed", 0, "the seed of the first of them")
)

func streamingJars(t *testing.T) string {
	const version = ":3.4.2"
	return toolcache.MavenWithDependencies(t, "org.apache.hadoop:hadoop-streaming"+version,
		"org.apache.hadoop:hadoop-common"+version, "org.apache.hadoop:hadoop-mapreduce-client-common"+version)
}

// streamingScripts are the jobs' commands. They are files, since Hadoop starts a command without a shell.
var streamingScripts = map[string]string{
	"cat": "cat", "sort": "sort", "count": "wc -l",
	"words": `tr ' ' '\n' | sed "s/\$/${stream_map_output_field_separator}1/"`,
	"sum":   `awk -F'\t' '{ n[$1] += $2 } END { for (k in n) print k "\t" n[k] }' | sort`,
	"env":   `sed "s|^|$mapreduce_task_partition $mapreduce_job_reduces $my_key |" | sort`,
}

func TestStreamingEqualsHadoop(t *testing.T) {
	jars := streamingJars(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	for name, script := range streamingScripts {
		require.NoError(t, os.Chmod(c.WriteFile("bin/"+name, "#!/bin/sh\nexport LC_ALL=C\n"+script+"\n"), 0o755))
	}
	// Hadoop runs all the jobs in one JVM, while Heddle runs them.
	java := exec.Command("java", slices.Concat(strings.Fields(quickJVM),
		[]string{"-Xmx512m", "-Dfile.encoding=UTF-8", "-Djava.io.tmpdir=" + t.TempDir(), "-cp", jars + "/*", "testdata/StreamingJobs.java"})...)
	java.Env = append(os.Environ(), "LC_ALL=C.UTF-8")
	var jobs []*streamingJob
	for i := range *streamingJobs {
		j := randomStreamingJob(*streamingSeed + i)
		for name, text := range j.files {
			c.WriteFile(filepath.Join(j.name, "in", name), packed(t, name, text))
		}
		jobs = append(jobs, j)
		java.Args = append(java.Args, c.WriteFile(j.name+"/arguments", strings.Join(j.hadoopArguments(c.Dir), "\x00")))
	}
	var log bytes.Buffer
	java.Stdout, java.Stderr = &log, &log
	require.NoError(t, java.Start())
	t.Cleanup(func() { _ = java.Process.Kill() })
	results := map[*streamingJob]testcluster.Result{}
	for _, j := range jobs {
		results[j] = c.Run(j.heddleArguments(c.Dir)...)
	}
	require.NoError(t, java.Wait(), "%s", &log)

	for _, j := range jobs {
		t.Run(j.name, func(t *testing.T) {
			about := fmt.Sprintf("%q\n%.300q", j.heddleArguments(c.Dir), j.files)
			require.FileExists(t, c.Path(j.name+"/hadoop/_SUCCESS"), about)
			require.Zero(t, results[j].Status, "%s\n%s", about, results[j])
			want, got := readParts(t, c.Path(j.name+"/hadoop")), readParts(t, c.Path(j.name+"/heddle"))
			if j.commands["reducer"] == "NONE" { // the two split the input in their own ways
				require.Equal(t, joinParts(want), joinParts(got), about)
			} else {
				require.Equal(t, want, got, about)
			}
		})
	}
}

func (j *streamingJob) hadoopArguments(dir string) []string {
	return append(j.arguments(dir, "-"), "-output", filepath.Join(dir, j.name, "hadoop"))
}

func (j *streamingJob) heddleArguments(dir string) []string {
	return slices.Concat([]string{"mr", "stream"}, j.arguments(dir, "--"), []string{"--output", filepath.Join(dir, j.name, "heddle")})
}

func (j *streamingJob) arguments(dir, dashes string) (args []string) {
	for _, key := range slices.Sorted(maps.Keys(j.settings)) {
		args = append(args, "-D", key+"="+j.settings[key])
	}
	for role, command := range j.commands {
		if streamingScripts[command] != "" {
			command = filepath.Join(dir, "bin", command)
		}
		args = append(args, dashes+role, command)
	}
	return append(args, dashes+"input", strings.ReplaceAll(j.input, "IN", filepath.Join(dir, j.name, "in")))
}

// packed compresses text if the name calls for it, in two streams.
func packed(t *testing.T, name, text string) string {
	codec := job.CodecOf(name)
	if codec == nil {
		return text
	}
	var file strings.Builder
	cut := 1 + rand.New(rand.NewPCG(uint64(len(text)), 0)).IntN(len(text))
	for _, part := range []string{text[:cut], text[cut:]} {
		w, err := codec.Writer(&file)
		require.NoError(t, err)
		_, err = io.WriteString(w, part)
		require.NoError(t, err)
		require.NoError(t, w.Close())
	}
	return file.String()
}

// readParts returns each part's content, unpacked, by its name.
func readParts(t *testing.T, dir string) map[string]string {
	names, err := filepath.Glob(dir + "/part-*")
	require.NoError(t, err)
	parts := map[string]string{}
	for _, name := range names {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		if codec := job.CodecOf(name); codec != nil {
			unpacked, err := codec.Reader(bytes.NewReader(data))
			require.NoError(t, err)
			data, err = io.ReadAll(unpacked)
			require.NoError(t, err)
		}
		parts[filepath.Base(name)] = string(data)
	}
	return parts
}

func joinParts(parts map[string]string) string {
	var joined strings.Builder
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		joined.WriteString(parts[name])
	}
	return joined.String()
}

func TestHadoopsDefaultSettingsAreTaken(t *testing.T) {
	jar, err := zip.OpenReader(filepath.Join(streamingJars(t), "hadoop-mapreduce-client-core-3.4.2.jar"))
	require.NoError(t, err)
	defer jar.Close()
	data, err := fs.ReadFile(jar, "mapred-default.xml")
	require.NoError(t, err)
	var defaults struct {
		Properties []struct {
			Name  string `xml:"name"`
			Value string `xml:"value"`
		} `xml:"property"`
	}
	require.NoError(t, xml.Unmarshal(data, &defaults))
	settings := mapreduce.Settings{mrjobs.KeyMapper: "cat"}
	for _, property := range defaults.Properties {
		settings[property.Name] = property.Value
	}
	require.Greater(t, len(settings), 200)
	output, err := mapreduce.Apply(mrjobs.Stream(), "b\na\n", settings)
	require.NoError(t, err)
	require.Equal(t, "a\t\nb\t\n", output)
}
