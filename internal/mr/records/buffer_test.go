package records

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// spill sorts keys, with their places as values if numbered, into a run for each spill and range.
func spill(t *testing.T, keys []string, boundaries [][]byte, memory int, numbered bool) (sources [][]Source) {
	var file bytes.Buffer
	writer := NewWriter(&file, false)
	sources = make([][]Source, len(boundaries)+1)
	buffer := NewBuffer(make([]byte, memory), len(sources), func(b *Buffer) {
		runs := b.WriteRuns(writer)
		require.NoError(t, writer.Flush())
		for partition, run := range runs {
			if run.Length > 0 {
				sources[partition] = append(sources[partition], Source{Run: run, Data: file.Bytes()[run.Offset:][:run.Length]})
			}
		}
	})
	buffer.CutAt(boundaries)
	for i, key := range keys {
		var value []byte
		if numbered {
			value = fmt.Append(nil, i)
		}
		buffer.Add(0, []byte(key), value)
	}
	buffer.Flush()
	return sources
}

func TestRangesAreCutAfterSorting(t *testing.T) {
	for style := range 30 {
		random := rand.New(rand.NewPCG(4, uint64(style)))
		keys, sample := make([]string, 1+random.IntN(2<<(style%16))), [][]byte{}
		for i := range keys {
			if keys[i] = randomKey(random, style); i < 20 {
				sample = append(sample, []byte(keys[i]))
			}
		}
		boundaries := Boundaries(sample, 1+style%4)
		partitionOf := RangePartitioner(boundaries)
		var want, got []pair
		for i, key := range keys {
			want = append(want, pair{partitionOf([]byte(key)), key, fmt.Sprint(i)})
		}
		slices.SortStableFunc(want, func(a, b pair) int { return strings.Compare(a.key, b.key) })
		for partition, sources := range spill(t, keys, boundaries, 4096<<random.IntN(11), true) {
			merger, previous := Merge(sources), "no key is this"
			for key, value, ok := merger.Next(); ok; key, value, ok = merger.Next() {
				if merger.Repeated() != (string(key) == previous) {
					t.Fatalf("style %d: %q after %q", style, key, previous)
				}
				got, previous = append(got, pair{partition, string(key), string(value)}), string(key)
			}
		}
		require.True(t, slices.Equal(want, got), "style %d", style)
	}
}

func TestHotKeysTakeLittleRoom(t *testing.T) {
	keys := slices.Repeat([]string{strings.Repeat("a", 50), strings.Repeat("b", 50)}, 30_000)
	sources := spill(t, keys, nil, 8<<20, false)[0]
	require.Less(t, sources[0].Length, int64(3*blockSize))
	require.True(t, sources[0].Unpacks())
	require.False(t, spill(t, keys, nil, 8<<20, true)[0][0].Unpacks())
	slices.Sort(keys)
	require.True(t, slices.EqualFunc(keys, drain(t, 0, sources), func(key string, got pair) bool { return key == got.key }))
}
