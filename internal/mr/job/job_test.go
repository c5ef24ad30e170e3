package job

import (
	"bytes"
	"encoding/gob"
	"os"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/require"
)

func TestSplits(t *testing.T) {
	const k = 1 << 10
	files := []File{{URL: "file:///big", Size: 305 * k}, {URL: "file:///empty", Size: 0}, {URL: "file:///a.gz", Size: 500 * k}, {URL: "file:///x", Size: 30 * k}, {URL: "file:///y", Size: 60 * k}, {URL: "file:///z", Size: 30 * k}}
	splits, err := MakeSplits(t.Context(), &Stores{}, files, 100*k)
	require.NoError(t, err)
	var names []string
	for _, split := range splits {
		names = append(names, split.String())
	}
	require.Equal(t, []string{"/big:0+102400", "/big:102400+102400", "/big:204800+107520", "/a.gz", "/x and /y", "/z"}, names)

	_, err = MakeSplits(t.Context(), &Stores{}, []File{{URL: "file:///huge", Size: 1 << 50}}, 1)
	require.ErrorContains(t, err, "makes more than 500000 maps")
}

func TestDefaultsFollowTheInputAndTheCluster(t *testing.T) {
	c := defaults()
	require.EqualValues(t, 8<<20, c.SplitSize(nil, 1<<20, 4))
	require.EqualValues(t, 256<<20, c.SplitSize(nil, 1<<30, 4))
	require.EqualValues(t, 384<<20, c.SplitSize(nil, 3<<30, 4))
	require.EqualValues(t, 128<<20, c.SplitSize([]File{{URL: "hdfs://host/a"}}, 3<<30, 4))
	require.Equal(t, []int{1, 4, 4, 48, 128}, []int{
		c.CountReduces(0, 4, false), c.CountReduces(1<<30, 4, false), c.CountReduces(10<<30, 4, true), c.CountReduces(10<<30, 4, false), c.CountReduces(1<<40, 4, false),
	})
}

func TestOldKeysAndUnknownOnes(t *testing.T) {
	settings := Modernize(map[string]string{
		"mapred.reduce.tasks": "3", "mapred.job.name": "old", KeyName: "new", KeyMapMemory: "2g", KeyReduceMemory: "768",
		"mapreduce.job.reducers": "1", "my.own": "x",
	})
	c, err := Parse(settings)
	require.NoError(t, err)
	require.Equal(t, []any{3, "new", Size{2048, 1}, Size{768, 1}}, []any{c.Reduces, c.Name, c.Map.Size, c.Reduce.Size})
	require.Equal(t, []string{"mapreduce.job.reducers"}, Ignored(settings, nil))
}

func TestPlanFormat(t *testing.T) {
	sample, err := os.Open("testdata/plan-1")
	require.NoError(t, err)
	defer sample.Close()
	var plan Plan
	require.NoError(t, Read(sample, &plan))
	require.Equal(t, Plan{
		Setup:  Setup{Settings: map[string]string{KeyReduces: "1"}, Output: "file:///out", Maps: 1, Reduces: 1},
		Splits: []Split{{Pieces: []Piece{{File{URL: "file:///in", Size: 10}, 0, 10}}}},
	}, plan)

	var newer bytes.Buffer
	w := s2.NewWriter(&newer, s2.WriterBlockSize(64<<10))
	require.NoError(t, gob.NewEncoder(w).Encode(formatVersion+1))
	require.NoError(t, w.Close())
	require.ErrorContains(t, Read(&newer, &plan), "it has format 2")
}

func FuzzSettings(f *testing.F) {
	for _, value := range []string{"", "0", "-1", "1e99", ".5", "2g", " TRUE ", "99999999999999999999"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for key := range defaults().parsers() {
			if c, err := Parse(map[string]string{key: value}); err != nil {
				require.ErrorContains(t, err, key)
			} else {
				require.Positive(t, c.BufferSize(Map))
				require.Positive(t, c.SplitSize(nil, 0, 1))
				require.Positive(t, c.LineLimit())
			}
		}
	})
}

func FuzzExpandBraces(f *testing.F) {
	for _, pattern := range []string{"a{b,{c,d}}e", "}{", "{", strings.Repeat("{a,b}", 40)} {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		patterns, err := expandBraces(pattern)
		require.Equal(t, err == nil, len(patterns) > 0)
		require.LessOrEqual(t, len(patterns), maxAlternatives)
	})
}
