package mrjobs

import (
	"bytes"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

type settings = mapreduce.Settings

func counters(report *heddlev1.JobReport) map[string]int64 {
	values := map[string]int64{}
	for _, c := range report.Counters {
		values[c.Name] = c.Value
	}
	return values
}

func TestOutputs(t *testing.T) {
	const sum = `awk -F'\t' '{ n[$1] += $2 } END { for (k in n) print k "\t" n[k] }'`
	for name, c := range map[string]struct {
		program     mapreduce.Program
		input, want string
		settings    settings
	}{
		"wordcount": {WordCount(), "b\xff a\v\u00a0 a\r\n", "a\t2\nb\xff\t1\n\u00a0\t1\n", nil},
		"sort":      {Sort(), "b\n\na\tz\nB\nb\na\n\xff", "\nB\na\na\tz\nb\nb\n\xff\n", settings{job.KeyReduces: "3"}},
		"grep":      {Grep(), "two\none\nthree\n", "two\nthree\n", settings{KeyPattern: "^t"}},
		"count":     {GrepCount(), "a1 b22\nc1\n", "1\t2\n22\t1\n", settings{KeyPattern: `\d*`}},

		"identity":         {Stream(), "b\t2\t3\na\n", "a\t\nb\t2\t3\n", nil},
		"values in order":  {Stream(), "k\tz\nk\ta\n", "k=z\t\nk=a\t\n", settings{KeyMapper: "cat", KeyReducer: `tr '\t' =`}},
		"no reducer":       {Stream(), "b\t1\na\t2", "b\t1\na\t2\n", settings{KeyMapper: "cat", KeyReducer: "NONE"}},
		"offsets":          {Stream(), "a\nb\n", "0\ta\n2\tb\n", settings{KeyMapper: "cat", "stream.map.input.ignoreKey": "false"}},
		"unsorted combine": {Stream(), "c\t1\na\t1\nb\t1\na\t2\n", "a\t3\nb\t1\nc\t1\n", settings{KeyCombiner: sum + " | sort -r"}},
		"aggregate": {Stream(), "LongValueSum:a\t2\nLongValueSum:a\t-5\nUniqValueCount:u\tx\nUniqValueCount:u\tx\n", "a\t-3\nu\t1\n",
			settings{KeyReducer: "aggregate"}},
		"key fields": {Stream(), "a.2.x\na.10.y\nb.1.z\na.-3.w\n", "a.10\ty\na.2\tx\na.-3\tw\nb.1\tz\n", settings{
			"stream.map.output.field.separator": ".", "stream.num.map.output.key.fields": "2", "map.output.key.field.separator": ".",
			"mapreduce.partition.keycomparator.options": "-k1,1 -k2,2nr",
		}},
		"partition by field": {Stream(), "a\t1\nb\t1\na\t2\na\t3\n", "1\t\n3\t\n", settings{
			"stream.num.map.output.key.fields": "2", "mapreduce.partition.keypartitioner.options": "-k1,1", job.KeyReduces: "2",
			KeyReducer: "grep -c .",
		}},
		"environment": {Stream(), "line", "input 0 4 0 job_0_0001 attempt_0_0001_m_000000_0 mine\t\n", settings{
			"my.own-key": "mine",
			KeyMapper: `echo ${map_input_file##*/} $mapreduce_map_input_start $mapreduce_map_input_length ` +
				`$mapreduce_task_partition $mapreduce_job_id $mapred_task_id $my_own_key`,
		}},
		"ignored exit": {Stream(), "a", "a\t\n", settings{KeyMapper: "cat; exit 1", "stream.non.zero.exit.is.failure": "false"}},
	} {
		output, err := mapreduce.Apply(c.program, c.input, c.settings)
		require.NoError(t, err, name)
		require.Equal(t, c.want, output, name)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, c := range map[string]struct {
		program  mapreduce.Program
		settings settings
	}{
		"needs a PATTERN":             {Grep(), nil},
		"missing closing )":           {Grep(), settings{KeyPattern: "("}},
		"cannot sort with no reducer": {Sort(), settings{job.KeyReduces: "0"}},
		"needs --rows":                {TeraGen(), settings{KeyRows: "0"}},
		"options such as -k1,1":       {Stream(), settings{"mapreduce.partition.keycomparator.options": "-k0"}},
		"must be a whole number":      {Stream(), settings{"stream.num.map.output.key.fields": "two"}},
	} {
		_, err := mapreduce.Apply(c.program, "", c.settings)
		require.ErrorContains(t, err, want)
	}
}

func TestCommandThatStopsReading(t *testing.T) {
	dir := t.TempDir()
	input := filepath.Join(dir, "in")
	require.NoError(t, os.WriteFile(input, bytes.Repeat([]byte("a line\n"), 200_000), 0o600))
	mapper := `read line; echo "$line"; echo reporter:counter:Mine,seen,2 >&2; echo reporter:status:half way >&2`
	report, err := mapreduce.RunLocal(t.Context(), Stream(), mapreduce.Options{
		Inputs: []string{input}, Output: filepath.Join(dir, "out"), Settings: settings{KeyMapper: mapper},
	})
	require.NoError(t, err)
	require.Subset(t, counters(report), map[string]int64{"UNREAD_INPUT_RECORDS": 199_999, "REDUCE_OUTPUT_RECORDS": 1, "seen": 2})
	require.Equal(t, "half way", report.Attempts[0].Diagnostics)
	require.FileExists(t, filepath.Join(dir, "out", "part-00000"))

	for _, role := range []string{KeyMapper, KeyCombiner, KeyReducer} {
		_, err = mapreduce.RunLocal(t.Context(), Stream(), mapreduce.Options{
			Inputs: []string{input}, Output: filepath.Join(dir, "failed"), Settings: settings{role: "echo out; echo it broke >&2; exit 3"},
		})
		require.ErrorContains(t, err, "`echo out; echo it broke >&2; exit 3` failed: exit status 3\nthe end of its stderr:\nit broke")
		require.Equal(t, role != KeyReducer, strings.Contains(err.Error(), input))
		require.NoDirExists(t, filepath.Join(dir, "failed"))
	}
}

func TestSideFiles(t *testing.T) {
	mapper := `cat; mkdir $mapreduce_task_output_dir/a; echo side > $mapred_work_output_dir/a/file`
	output := filepath.Join(t.TempDir(), "out")
	_, err := mapreduce.RunLocal(t.Context(), Stream(), mapreduce.Options{Inputs: []string{"jobs_test.go"}, Output: output, Settings: settings{KeyMapper: mapper}})
	require.NoError(t, err)
	side, err := os.ReadFile(filepath.Join(output, "a", "file"))
	require.NoError(t, err)
	require.Equal(t, "side\n", string(side))

	_, err = mapreduce.Apply(Stream(), "1\n2\n", settings{KeyMapper: mapper, job.KeySplitSize: "2"})
	require.ErrorContains(t, err, "more than one task wrote")
}

func TestCountersAreLimited(t *testing.T) {
	for _, splitSize := range []string{"2", "100"} {
		_, err := mapreduce.Apply(Stream(), "1\n2\n3\n", settings{
			KeyMapper: `sed 's/.*/reporter:counter:Mine,&,1/' >&2`, "mapreduce.job.counters.max": "2", job.KeySplitSize: splitSize,
		})
		require.ErrorContains(t, err, "more than 2 counters")
	}
}

func TestScriptSavedOnWindows(t *testing.T) {
	script := filepath.Join(t.TempDir(), "map.sh")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\r\ncat\r\n"), 0o700))
	_, err := mapreduce.Apply(Stream(), "a", settings{KeyMapper: script})
	require.ErrorContains(t, err, "map.sh has CRLF line ends")
}

func TestCommandsLongLine(t *testing.T) {
	mapper := `head -c 10485760 /dev/zero | tr '\0' x`
	output, err := mapreduce.Apply(Stream(), "go", settings{KeyMapper: mapper, KeyReducer: "cat"})
	require.NoError(t, err)
	require.True(t, output == strings.Repeat("x", 10<<20)+"\t\n")
	_, err = mapreduce.Apply(Stream(), "go", settings{KeyMapper: mapper, job.KeyMaxLine: "1m"})
	require.ErrorContains(t, err, "in its output, the line at byte 0 is longer than 1MiB")
}

func TestTeraSort(t *testing.T) {
	dir := t.TempDir()
	run := func(program mapreduce.Program, input, output string, s settings) (map[string]int64, error) {
		options := mapreduce.Options{Output: filepath.Join(dir, output), Settings: s}
		if input != "" {
			options.Inputs = []string{filepath.Join(dir, input)}
		}
		report, err := mapreduce.RunLocal(t.Context(), program, options)
		return counters(report), err
	}
	made, err := run(TeraGen(), "", "made", settings{KeyRows: "5003", job.KeyMaps: "3"})
	require.NoError(t, err)
	require.EqualValues(t, 500_300, made["BYTES_WRITTEN"])
	_, err = run(TeraValidate(), "made", "unsorted", nil)
	require.ErrorContains(t, err, "is out of order")
	_, err = run(TeraSort(), "made", "sorted", settings{job.KeyReduces: "4", job.KeySplitSize: "33333"})
	require.NoError(t, err)
	checked, err := run(TeraValidate(), "sorted", "checked", settings{job.KeySplitSize: "50001"})
	require.NoError(t, err)
	require.Equal(t, []int64{5003, made["CHECKSUM"]}, []int64{checked["MAP_INPUT_RECORDS"], checked["CHECKSUM"]})

	require.NoError(t, os.Rename(filepath.Join(dir, "sorted/part-r-00000"), filepath.Join(dir, "sorted/part-r-00009")))
	_, err = run(TeraValidate(), "sorted", "swapped", nil)
	require.ErrorContains(t, err, "part-r-00009 is out of order")
	_, err = mapreduce.Apply(TeraSort(), "short", nil)
	require.ErrorContains(t, err, "not a whole record of 100")
}

func FuzzDecimalsSortAsNumbers(f *testing.F) {
	numbers := []string{"-10", "-9.5", "-9.25", "-0", "", "x", "0.0", ".5", "007", "7.10x", "9007199254740993", "9007199254740992"}
	for _, a := range numbers {
		for _, b := range numbers {
			f.Add(a, b)
		}
	}
	leading := regexp.MustCompile(`^ *(-?)(\d*)(?:\.(\d*))?`)
	value := func(text string) *big.Rat {
		parts := leading.FindStringSubmatch(text)
		n, _ := new(big.Rat).SetString(parts[1] + "0" + parts[2] + "." + parts[3] + "0")
		return n
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		require.Equal(t, value(a).Cmp(value(b)), bytes.Compare(appendDecimal(nil, []byte(a)), appendDecimal(nil, []byte(b))))
	})
}

func FuzzKeyFields(f *testing.F) {
	f.Add("-k2.2,3.1r -n", "a.bc.de")
	f.Add("-k 9 -k1.7,1", "")
	f.Fuzz(func(t *testing.T, options, key string) {
		fields, _ := parseKeyFields(options)
		codec := sortedBy(fields, []byte("."))
		require.Equal(t, key, string(codec.Decode(codec.Append(nil, []byte(key)))))
	})
}
