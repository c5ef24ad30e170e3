package mapreduce_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

type none = struct{}

func echo() *mapreduce.Job[[]byte, none] {
	return &mapreduce.Job[[]byte, none]{Name: "echo", MapOnly: true, Map: func(in *mapreduce.Input, emit func([]byte, none)) error {
		for line := range in.Lines() {
			emit(line, none{})
		}
		return nil
	}}
}

// inputDir writes files, compressing those whose names call for it.
func inputDir(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		data := []byte(text)
		if codec := job.CodecOf(name); codec != nil && codec.Writer != nil {
			var packed bytes.Buffer
			w, err := codec.Writer(&packed)
			require.NoError(t, err)
			_, err = w.Write(data)
			require.NoError(t, errors.Join(err, w.Close()))
			data = packed.Bytes()
		}
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

// run returns the job's parts, unpacked and joined.
func run(t *testing.T, program mapreduce.Program, input string, settings mapreduce.Settings) (string, *heddlev1.JobReport, error) {
	output := filepath.Join(t.TempDir(), "out")
	report, err := mapreduce.RunLocal(t.Context(), program, mapreduce.Options{Inputs: []string{input}, Output: output, Settings: settings})
	if err != nil {
		require.NoDirExists(t, output)
		return "", report, err
	}
	entries, err := os.ReadDir(output)
	require.NoError(t, err)
	require.Equal(t, "_SUCCESS", entries[0].Name())
	var joined strings.Builder
	for _, part := range entries[1:] {
		require.Regexp(t, `^part-[mr]-\d{5}`, part.Name())
		data, err := os.ReadFile(filepath.Join(output, part.Name()))
		require.NoError(t, err)
		var content io.Reader = bytes.NewReader(data)
		if codec := job.CodecOf(part.Name()); codec != nil {
			content, err = codec.Reader(content)
			require.NoError(t, err)
		}
		_, err = io.Copy(&joined, content)
		require.NoError(t, err)
	}
	return joined.String(), report, nil
}

func mustRun(t *testing.T, program mapreduce.Program, input string, settings mapreduce.Settings) (string, *heddlev1.JobReport) {
	output, report, err := run(t, program, input, settings)
	require.NoError(t, err, "%v", settings)
	return output, report
}

func counter(report *heddlev1.JobReport, name string) int64 {
	for _, c := range report.Counters {
		if c.Name == name {
			return c.Value
		}
	}
	return 0
}

func TestEverySplitSizeGivesTheSameLines(t *testing.T) {
	input := inputDir(t, map[string]string{"a": "\ufeffab\r\n\r\nc\rd\n\xff\nend", "b": "next\r\n"})
	for size := 1; size <= 20; size++ {
		output, report := mustRun(t, echo(), input, mapreduce.Settings{job.KeySplitSize: fmt.Sprint(size)})
		require.Equal(t, "ab\n\nc\rd\n\xff\nend\nnext\n", output, "split size %d", size)
		require.EqualValues(t, 6, counter(report, "MAP_INPUT_RECORDS"))
		require.EqualValues(t, 24, counter(report, "BYTES_READ"))
	}
}

// The job lists, for each word, the lines it is on, so its output shows any record lost, repeated or out of order.
func index(fail func() bool) *mapreduce.Job[string, string] {
	check := func() error {
		if fail() {
			return errors.New("injected")
		}
		return nil
	}
	return &mapreduce.Job[string, string]{
		Name: "index",
		Map: func(in *mapreduce.Input, emit func(string, string)) error {
			for line := range in.Lines() {
				number, words, _ := strings.Cut(string(line), " ")
				for word := range strings.FieldsSeq(words) {
					emit(word, number)
				}
			}
			return check()
		},
		Reduce: func(in *mapreduce.Groups[string, string], out *mapreduce.Output[string, string]) error {
			for word := range in.Keys() {
				out.Emit(word, strings.Join(slices.Collect(in.Values()), ","))
			}
			return check()
		},
	}
}

func TestOutputDoesNotDependOnSettings(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	var texts [3]strings.Builder
	places := map[string][]string{}
	for line := range 6000 {
		text := &texts[line/2000]
		fmt.Fprint(text, line)
		for range random.IntN(12) {
			word := strings.Repeat("w", random.IntN(3)*9) + fmt.Sprint(random.IntN(1+random.IntN(3000)))
			fmt.Fprint(text, " ", word)
			places[word] = append(places[word], fmt.Sprint(line))
		}
		fmt.Fprintln(text)
	}
	var wantIndex, wantCount []string
	for word, lines := range places {
		wantIndex = append(wantIndex, word+"\t"+strings.Join(lines, ",")+"\n")
		wantCount = append(wantCount, fmt.Sprintf("%s\t%d\n", word, len(lines)))
	}
	slices.Sort(wantIndex)
	slices.Sort(wantCount)

	for seed := range 16 {
		random := rand.New(rand.NewPCG(8, uint64(seed)))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		input := inputDir(t, map[string]string{
			"0" + pick("", ".gz"): texts[0].String(), "1" + pick("", ".zst"): texts[1].String(), "2/deep": texts[2].String(),
		})
		settings := mapreduce.Settings{
			job.KeySplitSize: pick("20k", "99k", "1g"), job.KeyReduces: pick("1", "1", "2", "5"), job.KeySlowstart: pick("0", "0.05", "0.5", "1"),
			job.KeyUber: pick("true", "false"), job.KeyCompress: pick("true", "false"), job.KeyCodec: pick("gzip", "zstd", "deflate"),
			"mapreduce.task.io.sort.mb": pick("1", "8"), "mapreduce.task.io.sort.factor": pick("2", "3", "100"),
			"mapreduce.map.output.compress": pick("true", "false"), "heddle.container.reuse-ms": pick("0", "5000"),
			"mapreduce.map.maxattempts": "20", "mapreduce.reduce.maxattempts": "20",
		}
		var calls atomic.Int64
		indexer := index(func() bool {
			return settings[job.KeyUber] == "false" && (calls.Add(1)+int64(seed))%4 == 0 && calls.Load() < 40
		})
		indexer.TotalOrder = seed%2 == 0 && settings[job.KeyUber] == "true"
		if seed%3 == 0 {
			indexer.Fold = func(a, b string) string { return a + "," + b }
		}
		output, _ := mustRun(t, indexer, input, settings)
		lines := slices.Collect(strings.Lines(output))
		if !indexer.TotalOrder {
			slices.Sort(lines)
		}
		require.True(t, slices.Equal(wantIndex, lines), "%v", settings)

		counting := *wordCount
		counting.Map = func(in *mapreduce.Input, emit func(string, int)) error {
			return index(func() bool { return false }).Map(in, func(word, _ string) { emit(word, 1) })
		}
		counting.TotalOrder = true
		output, _ = mustRun(t, &counting, input, settings)
		require.True(t, strings.Join(wantCount, "") == output, "%v", settings)
	}
}

func TestLongLinesAreCarriedOrRefused(t *testing.T) {
	long := strings.Repeat("x", 10<<20)
	input := inputDir(t, map[string]string{"long": "z\n" + long + "\r\na"})
	sorter := echo()
	sorter.MapOnly = false
	output, _ := mustRun(t, sorter, input, mapreduce.Settings{job.KeySplitSize: "3m", "mapreduce.task.io.sort.mb": "1"})
	require.True(t, output == "a\n"+long+"\nz\n")

	_, _, err := run(t, sorter, input, mapreduce.Settings{job.KeyMaxLine: "1m"})
	require.ErrorContains(t, err, filepath.Join(input, "long")+": the line at byte 2 is longer than 1MiB")
	for limit, fits := range map[string]bool{"3": true, "2": false} {
		_, err = mapreduce.Apply(sorter, "abc\r\n", mapreduce.Settings{job.KeyMaxLine: limit})
		require.Equal(t, fits, err == nil)
	}
}

func TestCompressedInput(t *testing.T) {
	bzip2, err := hex.DecodeString("425a6839314159265359cf83f99500000259800010400010001122d010200022000f508069a687bd993803c5dc914e142433e0fe6540")
	require.NoError(t, err)
	noise := make([]byte, 400_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	text := strings.ReplaceAll(hex.EncodeToString(noise), "f", "\n") + "\n"
	input := inputDir(t, map[string]string{"a.GZ": text, "b.zst": text, "c.bz2": string(bzip2)})
	output, _ := mustRun(t, echo(), input, mapreduce.Settings{job.KeySplitSize: "10"})
	require.True(t, text+text+"from bzip2\n" == output)

	for _, name := range []string{"a.GZ", "b.zst", "c.bz2"} {
		path := filepath.Join(input, name)
		whole, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, damaged := range [][]byte{whole[:3], whole[:len(whole)/2], whole[:len(whole)-2], []byte("plain text, after all\n")} {
			require.NoError(t, os.WriteFile(path, damaged, 0o600))
			_, _, err = run(t, echo(), path, nil)
			require.ErrorContains(t, err, "read "+path, "%d bytes", len(damaged))
		}
	}
}

func TestSmallFilesShareASplitAndKeepTheirNames(t *testing.T) {
	files := map[string]string{"_SUCCESS": "hidden", ".crc": "hidden", "_logs/x": "hidden", "empty": ""}
	var want string
	names := []string{"100%.log", "[a].log", "events 03:52:55.log", "sub/x.log", "\xff.txt"}
	for _, name := range names {
		files[name] = "line"
		want += filepath.Base(name) + "\n"
	}
	input := inputDir(t, files)
	named := echo()
	named.Map = func(in *mapreduce.Input, emit func([]byte, none)) error {
		for range in.Lines() {
			emit([]byte(filepath.Base(in.File())), none{})
		}
		return nil
	}
	output, report := mustRun(t, named, input, nil)
	require.Equal(t, want, output)
	require.EqualValues(t, 1, report.Maps)

	for glob, want := range map[string]string{"[a].log": "[a].log\n", "*/*.log": "x.log\n", "{1,e}*.log": "100%.log\nevents 03:52:55.log\n", "*": want} {
		output, _ = mustRun(t, named, filepath.Join(input, glob), nil)
		require.Equal(t, want, output, glob)
	}
}

func TestJobWithNoMaps(t *testing.T) {
	output, report := mustRun(t, wordCount, t.TempDir(), nil)
	require.Empty(t, output)
	require.EqualValues(t, []int32{0, 1}, []int32{report.Maps, report.ReducesDone})
	output, _ = mustRun(t, echo(), t.TempDir(), nil)
	require.Empty(t, output)
}

func TestBadInputIsRefused(t *testing.T) {
	input := inputDir(t, map[string]string{"text": "a", "packed.xz": "a", "wide": "\xff\xfea\x00"})
	text := filepath.Join(input, "text")
	for want, c := range map[string]struct{ input, key, value string }{
		"does not exist":                         {input: text + "*z"},
		"packed.xz is a .xz file":                {input: input},
		"wide: it is UTF-16":                     {input: filepath.Join(input, "wide")},
		"is not a regular file":                  {input: os.DevNull},
		`"1.01", but must be a number from 0`:    {text, job.KeySlowstart, "1.01"},
		`"-0.1", but must be a number from 0`:    {text, job.KeySlowstart, "-0.1"},
		`"NaN", but must be a number from 0`:     {text, "mapred.reduce.slowstart.completed.maps", "NaN"},
		`"many", but must be a whole number`:     {text, job.KeyReduces, "many"},
		`"1x", but must be a size of at least 1`: {text, job.KeySplitSize, "1x"},
	} {
		_, _, err := run(t, echo(), c.input, mapreduce.Settings{c.key: c.value})
		require.ErrorContains(t, err, want)
	}
	_, err := mapreduce.RunLocal(t.Context(), echo(), mapreduce.Options{Inputs: []string{text}, Output: input})
	require.ErrorContains(t, err, "already exists")
	require.FileExists(t, text)

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	new(mapreduce.Options).AddFlags(flags)
	require.ErrorContains(t, flags.Parse([]string{"-D", "no-value"}), "KEY=VALUE")
	require.ErrorContains(t, flags.Parse([]string{"--slowstart", "2"}), "from 0 to 1")
	require.ErrorContains(t, flags.Parse([]string{"--split-size", "0"}), "at least 1")
}

func TestFailuresSayWhere(t *testing.T) {
	failing := echo()
	failing.Map = func(in *mapreduce.Input, _ func([]byte, none)) error {
		for line := range in.Lines() {
			_ = line[1]
		}
		return nil
	}
	_, err := mapreduce.Apply(failing, "ok\nx\n", nil)
	require.ErrorContains(t, err, "panic: runtime error: index out of range")
	require.ErrorContains(t, err, "mapreduce_test.go:")
	require.ErrorContains(t, err, "after 2 records, the last at byte 3")

	misplaced := *wordCount
	misplaced.Partition = func(string, int) int { return 1 }
	_, err = mapreduce.Apply(&misplaced, "word", nil)
	require.ErrorContains(t, err, "Partition returned 1")

	_, err = mapreduce.Apply(&mapreduce.Job[string, map[int]int]{Name: "x", Map: func(*mapreduce.Input, func(string, map[int]int)) error { return nil }}, "", nil)
	require.ErrorContains(t, err, "needs a ValueCodec for map[int]int")
}

func TestPartitionerCountersAndSkew(t *testing.T) {
	custom := *wordCount
	custom.Fold = nil
	custom.Partition = func(word string, reduces int) int { return len(word) % reduces }
	custom.Map = func(in *mapreduce.Input, emit func(string, int)) error {
		in.Counter("Mine", "pieces").Add(1)
		return wordCount.Map(in, emit)
	}
	input := inputDir(t, map[string]string{"a": strings.Repeat("a\n", 5000), "b": "zzz yy\n"})
	output, report := mustRun(t, &custom, input, mapreduce.Settings{job.KeyReduces: "3"})
	require.Equal(t, "zzz\t1\na\t5000\nyy\t1\n", output)
	for name, want := range map[string]int64{
		"pieces": 2, "MAP_INPUT_RECORDS": 5001, "MAP_OUTPUT_RECORDS": 5002, "REDUCE_INPUT_RECORDS": 5002,
		"REDUCE_INPUT_GROUPS": 3, "REDUCE_OUTPUT_RECORDS": 3, "BYTES_WRITTEN": int64(len(output)), "TOTAL_LAUNCHED_REDUCES": 3,
	} {
		require.Equal(t, want, counter(report, name), name)
	}
	require.Contains(t, strings.Join(report.Findings, "\n"), "Skew: reduce 1 got 5000 records under 1 key")
}

func TestSecondarySortKeepsGroupsTogether(t *testing.T) {
	type key = mapreduce.Pair[int, int]
	grouped := &mapreduce.Job[key, none]{
		Name: "grouped", GroupBy: func(k key) key { return key{First: k.First} },
		Map: func(in *mapreduce.Input, emit func(key, none)) error {
			for range in.Lines() {
				emit(key{First: int(in.Offset() % 3), Second: -int(in.Offset())}, none{})
			}
			return nil
		},
		Reduce: func(in *mapreduce.Groups[key, none], out *mapreduce.Output[key, none]) error {
			for k := range in.Keys() {
				var order []int
				for range in.Values() {
					order = append(order, in.Key().Second)
				}
				out.Linef("%d%v", k.First, order)
			}
			return nil
		},
	}
	for _, grouped.TotalOrder = range []bool{false, true} {
		output, err := mapreduce.Apply(grouped, strings.Repeat("\n", 7), mapreduce.Settings{job.KeyReduces: "4", job.KeySplitSize: "2"})
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"0[-6 -3 0]\n", "1[-4 -1]\n", "2[-5 -2]\n"}, slices.Collect(strings.Lines(output)))
	}
}
