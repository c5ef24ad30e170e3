package records

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type pair struct {
	partition  int
	key, value string
}

// randomKey makes keys that are hard on a prefix sort: ties, shared starts, zeros, and lengths around the prefix's.
func randomKey(random *rand.Rand, style int) string {
	alphabets := []string{"\x00\x01", "ab", "\x00\x7f\x80\xff", "abcdefghijklmnopqrstuvwxyz"}
	alphabet := alphabets[style%len(alphabets)]
	key := []byte(strings.Repeat("p", []int{0, 6, 7, 40, 200}[style%5]*random.IntN(2)))
	for range random.IntN([]int{3, 9, 20}[style%3]) {
		key = append(key, alphabet[random.IntN(len(alphabet))])
	}
	return string(key)
}

func drain(t *testing.T, partition int, sources []Source) (got []pair) {
	merger := Merge(sources)
	for key, value, ok := merger.Next(); ok; key, value, ok = merger.Next() {
		got = append(got, pair{partition, string(key), string(value)})
	}
	require.NoError(t, merger.Close())
	return got
}

func TestSpillAndMergeIsAStableSort(t *testing.T) {
	for seed := range 60 {
		random := rand.New(rand.NewPCG(1, uint64(seed)))
		partitions := 1 + random.IntN(3)
		var file bytes.Buffer
		var spills [][]Run
		writer := NewWriter(&file, seed%2 == 0)
		buffer := NewBuffer(make([]byte, 512<<random.IntN(12)), partitions, func(b *Buffer) { spills = append(spills, b.WriteRuns(writer)) })
		var want []pair
		for i := range random.IntN(1 << (4 + seed%10)) {
			record := pair{random.IntN(partitions), randomKey(random, seed), fmt.Sprint(i)}
			if random.IntN(2000) == 0 {
				record.value = strings.Repeat("v", 3*blockSize)
			}
			want = append(want, record)
			buffer.Add(record.partition, []byte(record.key), []byte(record.value))
		}
		buffer.Flush()
		require.NoError(t, writer.Flush())
		require.NoError(t, WriteIndex(&file, partitions, spills))
		path := filepath.Join(t.TempDir(), "output")
		require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))

		var got []pair
		for partition := range partitions {
			runs, err := ReadIndex(bytes.NewReader(file.Bytes()), int64(file.Len()), partition)
			require.NoError(t, err)
			var sources []Source
			for i, run := range runs {
				source := Source{Run: run, Path: path}
				if i%2 == 1 || i > 100 {
					source.Data = file.Bytes()[run.Offset:][:run.Length]
				}
				sources = append(sources, source)
			}
			got = append(got, drain(t, partition, sources)...)
		}
		slices.SortStableFunc(want, func(a, b pair) int { return cmp.Or(a.partition-b.partition, strings.Compare(a.key, b.key)) })
		require.True(t, slices.Equal(want, got), "seed %d", seed)
	}
}

func TestEveryDamagedByteIsNoticed(t *testing.T) {
	var file bytes.Buffer
	writer := NewWriter(&file, false)
	writer.Append([]byte("key"), []byte("value"))
	writer.endBlock(false)
	writer.Append([]byte("later"), nil)
	run := writer.EndRun()
	require.NoError(t, writer.Flush())
	for i := range file.Len() {
		for _, flip := range []byte{1, 0x80} {
			data := bytes.Clone(file.Bytes())
			data[i] ^= flip
			merger := Merge([]Source{{Run: run, Data: data, Origin: "the map"}})
			for _, _, ok := merger.Next(); ok; _, _, ok = merger.Next() {
			}
			var failure *SourceError
			require.ErrorAs(t, merger.Close(), &failure, "byte %d", i)
			require.Equal(t, "the map", failure.Origin)
		}
	}
}

func TestTableFoldsInOrder(t *testing.T) {
	for seed := range 40 {
		random := rand.New(rand.NewPCG(2, uint64(seed)))
		// The fold is not commutative: it keeps the first and the last value.
		fold := func(a, b [3]int) [3]int { return [3]int{a[0], b[1], a[2] + b[2]} }
		into := func(totals map[string][3]int) func([]byte, [3]int) {
			return func(key []byte, value [3]int) {
				if earlier, ok := totals[string(key)]; ok {
					value = fold(earlier, value)
				}
				totals[string(key)] = value
			}
		}
		want, got := map[string][3]int{}, map[string][3]int{}
		memory := bytes.Repeat([]byte{0xaa}, 64<<random.IntN(16))
		table := NewTable(memory, fold, into(got))
		for i := range 10_000 {
			key := []byte(randomKey(random, seed))
			table.Add(key, [3]int{i, i, 1})
			into(want)(key, [3]int{i, i, 1})
		}
		table.Flush()
		require.Equal(t, want, got, "seed %d", seed)
	}
}

func TestRangePartitionerCountsBoundaries(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for style := range 60 {
		var sample [][]byte
		for range 50 {
			sample = append(sample, []byte(randomKey(random, style)))
		}
		boundaries := Boundaries(sample, 1+style%9)
		partition := RangePartitioner(boundaries)
		for _, key := range append(sample, nil, []byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff")) {
			want := len(slices.DeleteFunc(slices.Clone(boundaries), func(b []byte) bool { return bytes.Compare(b, key) > 0 }))
			require.Equal(t, want, partition(key))
		}
	}
}

func TestHashIsHadoops(t *testing.T) {
	// Java's "hello".hashCode() is 99162322, and Hadoop's text starts at 1 instead of 0.
	require.EqualValues(t, 99162322+31*31*31*31*31, Hash(1, []byte("hello")))
	require.EqualValues(t, 30, Hash(1, []byte{0xff}), "bytes are signed")
	require.Equal(t, 1, HashPartition(-1, 3))
}

// sampleOutput is a map's output in format 1: two partitions, the second holding ("key", "value").
const sampleOutput = "0a000000c02512f503056b657976616c7565000000000000000000000000000000000000000000000000eeecfb8400" +
	"0000000000000012000000000000001200000000000000a65a276548444d4f0100000002000000010000001d34251b"

func TestReadsFormat1(t *testing.T) {
	data, err := hex.DecodeString(sampleOutput)
	require.NoError(t, err)
	runs, err := ReadIndex(bytes.NewReader(data), int64(len(data)), 1)
	require.NoError(t, err)
	require.Equal(t, []pair{{1, "key", "value"}}, drain(t, 1, []Source{{Run: runs[0], Data: data[:runs[0].Length]}}))
}

func FuzzReadIndex(f *testing.F) {
	data, _ := hex.DecodeString(sampleOutput)
	f.Add(data, 1)
	f.Add(data[20:], 0)
	f.Fuzz(func(t *testing.T, data []byte, partition int) {
		runs, _ := ReadIndex(bytes.NewReader(data), int64(len(data)), partition)
		for _, run := range runs {
			require.LessOrEqual(t, run.Offset+run.Length, int64(len(data)))
		}
	})
}
