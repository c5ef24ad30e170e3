package mapreduce_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
)

func TestLinesThatEndInCarriageReturns(t *testing.T) {
	for _, settings := range []mapreduce.Settings{nil, {job.KeySplitSize: "1"}, {job.KeySplitSize: "4", job.KeyMaxLine: "5"}} {
		output, err := mapreduce.Apply(echo(), "\ufeffone\r\rtwo\rthree\r", settings)
		require.NoError(t, err)
		require.Equal(t, "one\n\ntwo\nthree\n", output)
	}
	many := strings.Repeat("line\r", 100_000)
	output, err := mapreduce.Apply(echo(), many, mapreduce.Settings{job.KeySplitSize: "100k", job.KeyMaxLine: "10"})
	require.NoError(t, err)
	require.True(t, output == strings.Repeat("line\n", 100_000))
	_, err = mapreduce.Apply(echo(), many+"\n", mapreduce.Settings{job.KeyMaxLine: "10"})
	require.ErrorContains(t, err, "end in CR alone, and a later one in LF")
}

func TestWideTextIsRefusedInAnyScript(t *testing.T) {
	for text, encoding := range map[string]string{
		"\xff\xfe\x1f\x04\x40\x04\n\x00": "UTF-16", // Пр
		"\xfe\xff\x65\xe5\x67\x2c\x00\n": "UTF-16", // 日本
		"\xff\xfe\x00\x00a\x00\x00\x00":  "UTF-32",
		"\x00\x00\xfe\xff\x00\x00\x00a":  "UTF-32",
	} {
		_, err := mapreduce.Apply(echo(), text, nil)
		require.ErrorContains(t, err, "it is "+encoding, "%q", text)
	}
	latin1 := strings.Repeat("\xfe\xffa\n", 50_000)
	output, err := mapreduce.Apply(echo(), latin1, nil)
	require.NoError(t, err)
	require.True(t, output == latin1)
}

func TestDelimitersGiveTheSameRecordsAtEverySplitSize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	check := func(text, delimiter string, size int) {
		want := strings.Join(strings.Split(text, delimiter), "\n")
		if records := strings.Split(text, delimiter); records[len(records)-1] != "" {
			want += "\n"
		}
		output, err := mapreduce.Apply(echo(), text, mapreduce.Settings{job.KeyDelimiter: delimiter, job.KeySplitSize: fmt.Sprint(size)})
		require.NoError(t, err)
		require.Equal(t, want, output, "%q at %q in splits of %d", text, delimiter, size)
	}
	for _, delimiter := range []string{"a", "ab", "aa", "aba", "\r\n"} {
		for size := 1; size <= 4; size++ {
			var text strings.Builder
			for range 8 {
				text.WriteString([]string{"a", "b", "\r", "\n", delimiter}[random.IntN(5)])
			}
			check(text.String(), delimiter, size)
		}
	}
	check(strings.Repeat("x", 30_000)+strings.Repeat("a", 20_001)+strings.Repeat("xaaa", 3000), "aa", 7001)
}

func TestCompressedFilesThatGzipAndHadoopTake(t *testing.T) {
	for _, name := range []string{"a.gz", "a.deflate", "a.zst", "a.snappy"} {
		path := filepath.Join(inputDir(t, map[string]string{name: "line\n"}), name)
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		one := string(data)
		files := map[string]string{"": "", one + one: "line\nline\n"}
		if name != "a.zst" {
			files[one+strings.Repeat("\x00", 512)] = "line\n"
		}
		for content, want := range files {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			output, _ := mustRun(t, echo(), path, nil)
			require.Equal(t, want, output, name)
		}
		for _, damaged := range []string{one[:len(one)-1], one + one[:1] + "x", one + "\x00\x00more"} {
			require.NoError(t, os.WriteFile(path, []byte(damaged), 0o600))
			_, _, err = run(t, echo(), path, nil)
			require.ErrorContains(t, err, "read "+path)
		}
	}
}

func TestGlobsListsAndSubdirectories(t *testing.T) {
	t.Chdir(inputDir(t, map[string]string{"23/12/a": "1", "24/01/a": "2", "24/02/a": "3", "24/top": "4", "x,y": "5", "s*r": "6", "{b}/c": "7", "sir": "8"}))
	for input, want := range map[string]string{
		"{24/01,23/12,24/0[1]}": "12", "{23/*,24/02}/a": "13", "2{3,4/{01,02}}": "123", "24/top,23": "41", "x,y": "5",
		"2{3,5},24/0?": "123", `s\*r`: "6", "{b}/*": "7", `\{b\}/c`: "7", "24/0[!1]": "3",
		strings.Repeat("sir,", 99) + "sir": strings.Repeat("8", 100), "{" + strings.Repeat("none,", 99) + "sir}": "8",
	} {
		output, _ := mustRun(t, echo(), input, nil)
		require.Equal(t, want, strings.ReplaceAll(output, "\n", ""), input)
	}
	_, _, err := run(t, echo(), "23,25", nil)
	require.ErrorContains(t, err, "the input 25 does not exist")

	const prefix = "mapreduce.input.fileinputformat.input.dir."
	output, _ := mustRun(t, echo(), "24", mapreduce.Settings{prefix + "nonrecursive.ignore.subdirs": "true"})
	require.Equal(t, "4\n", output)
	_, _, err = run(t, echo(), "24", mapreduce.Settings{prefix + "recursive": "false"})
	require.ErrorContains(t, err, "24/01, and "+prefix+"recursive is false")
}

func TestBrokenLinkAmongTheInputsIsNamed(t *testing.T) {
	input := inputDir(t, map[string]string{"a": "1"})
	require.NoError(t, os.Symlink("gone", filepath.Join(input, ".skipped")))
	output, _ := mustRun(t, echo(), input, nil)
	require.Equal(t, "1\n", output)

	link := filepath.Join(input, "b")
	require.NoError(t, os.Symlink("gone", link))
	_, _, err := run(t, echo(), input, nil)
	require.ErrorContains(t, err, "the link "+link+" cannot be followed: no such file")
}
