package mapreduce_test

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

func TestSettingsThatChangeNoResultAreTaken(t *testing.T) {
	output, err := mapreduce.Apply(wordCount, "b a b", mapreduce.Settings{
		job.KeyMapMemory: "-1", job.KeyReduceMemory: "0", "mapred.map.tasks": "0", job.KeyCodec: "com.example.AnyCodec", "io.sort.mb": "2000",
		"io.sort.factor": "5000", "mapred.min.split.size": "9223372036854775807", job.KeySplitSize: "0", "mapreduce.task.timeout": "-1",
		"mapreduce.job.running.map.limit": "-1", "mapred.input.format.class": "org.apache.hadoop.mapred.TextInputFormat",
		"mapreduce.map.skip.maxrecords": "0", "mapreduce.map.java.opts": "-Xmx1g", "mapred.child.env": "",
	})
	require.NoError(t, err)
	require.Equal(t, "a\t1\nb\t2\n", output)
}

func TestSettingsThatChangeTheResultAreHonouredOrRefused(t *testing.T) {
	for key, value := range map[string]string{
		"mapred.input.format.class":                        "org.apache.hadoop.mapred.lib.NLineInputFormat",
		"mapreduce.job.output.group.comparator.class":      "com.example.ByYear",
		"mapreduce.job.output.key.comparator.class":        "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator",
		"mapreduce.partition.keycomparator.options":        "-nr",
		"mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
		"mapreduce.map.skip.maxrecords":                    "1",
		"mapreduce.map.env.A":                              "b",
		"fs.defaultFS":                                     "hdfs://name",
	} {
		settings, program := mapreduce.Settings{key: value}, echo()
		_, err := mapreduce.Apply(program, "a", settings)
		require.ErrorContains(t, err, key+"="+value+" is not supported")
		program.OwnSettings = []string{key}
		_, err = mapreduce.Apply(program, "a", settings)
		require.NoError(t, err)
	}
	_, err := mapreduce.Apply(echo(), "a", mapreduce.Settings{job.KeyCompress: "true", job.KeyCodec: "org.apache.hadoop.io.compress.BZip2Codec"})
	require.ErrorContains(t, err, job.KeyCodec)

	output := filepath.Join(t.TempDir(), "out")
	_, err = mapreduce.RunLocal(t.Context(), echo(), mapreduce.Options{
		Inputs: []string{"job.go"}, Output: output, Settings: mapreduce.Settings{"mapreduce.output.basename": "${day}-${none}", "day": "mon"},
	})
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(output, "mon-${none}-m-00000"))
}

func TestEveryReplacedFunctionOfACodecIsUsed(t *testing.T) {
	lower := mapreduce.CodecOf[string]()
	lower.Append = func(dst []byte, word string) []byte { return append(dst, strings.ToLower(word)...) }
	loud := lower
	loud.Decode = func(data []byte) string { return string(bytes.ToUpper(data)) }
	loud.Format = func(dst []byte, word string) []byte { return append(dst, word...) }
	quoted := mapreduce.Codec[string]{Format: func(dst []byte, word string) []byte { return append(dst, "'"+word+"'"...) }}
	for want, codec := range map[string]mapreduce.Codec[string]{"a\t3\n": lower, "A\t3\n": loud, "'A'\t1\n'a'\t2\n": quoted} {
		counting := *wordCount
		counting.KeyCodec = codec
		output, err := mapreduce.Apply(&counting, "a A a", nil)
		require.NoError(t, err)
		require.Equal(t, want, output)
	}

	// A value is encoded before it is folded, and nothing that a codec writes is left out.
	capped, plain := mapreduce.CodecOf[int](), mapreduce.CodecOf[int]()
	capped.Append = func(dst []byte, n int) []byte { return plain.Append(dst, n%10) }
	output, err := mapreduce.Apply(&mapreduce.Job[string, int]{
		Name: "largest", ValueCodec: capped, Fold: func(a, b int) int { return max(a, b) },
		Map: func(_ *mapreduce.Input, emit func(string, int)) error {
			emit("k", 21)
			emit("k", 9)
			return nil
		},
	}, "go", nil)
	require.NoError(t, err)
	require.Equal(t, "k\t9\n", output)

	marked := echo()
	marked.ValueCodec = mapreduce.CodecOf[none]()
	marked.ValueCodec.Format = func(dst []byte, _ none) []byte { return append(dst, '!') }
	output, err = mapreduce.Apply(marked, "a", nil)
	require.NoError(t, err)
	require.Equal(t, "a\t!\n", output)
}
