package mapreduce

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// checkCodec checks that values survive, and that their bytes are in the order of compare.
func checkCodec[T any](t *testing.T, a, b T, compare func(a, b T) int) {
	codec := CodecOf[T]()
	x, y := codec.Append(nil, a), codec.Append([]byte("before"), b)[len("before"):]
	require.Zero(t, compare(a, codec.Decode(x)))
	require.Zero(t, compare(b, codec.Decode(y)))
	require.Equal(t, compare(a, b), bytes.Compare(x, y), "%v and %v", a, b)
}

func FuzzCodecsKeepValuesAndOrder(f *testing.F) {
	texts := []string{"", "\x00", "\x00\x01", "\x00\xff", "a", "a\x00", "\xff\xfe"}
	numbers := []int64{math.MinInt64, -257, -256, -1, 0, 1, 255, 256, math.MaxInt64}
	floats := []float64{math.Inf(-1), -2.5, math.Copysign(0, -1), 0, 1e-300, 3}
	for i := range 100 {
		f.Add(texts[i%7], texts[i/7%7], numbers[i%9], numbers[i/9%9], floats[i%6], floats[i/6%6])
	}
	f.Fuzz(func(t *testing.T, s1, s2 string, n1, n2 int64, f1, f2 float64) {
		checkCodec(t, n1, n2, cmp.Compare)
		if !math.IsNaN(f1) && !math.IsNaN(f2) {
			checkCodec(t, f1, f2, cmp.Compare)
		}
		type inner = Pair[Descending[string], int64]
		type key = Pair[inner, Pair[string, Descending[int64]]]
		build := func(s string, n int64) key {
			return key{inner{Descending[string]{s[:len(s)/2]}, n % 2}, Pair[string, Descending[int64]]{s, Descending[int64]{n}}}
		}
		checkCodec(t, build(s1, n1), build(s2, n2), func(a, b key) int {
			return cmp.Or(cmp.Compare(b.First.First.Value, a.First.First.Value), cmp.Compare(a.First.Second, b.First.Second),
				cmp.Compare(a.Second.First, b.Second.First), cmp.Compare(b.Second.Second.Value, a.Second.Second.Value))
		})
	})
}

func FuzzWordsSplitOnASCIIWhiteSpace(f *testing.F) {
	f.Add([]byte(" a\tbb\vccc\fdddd\r\neeeeeeeeeeeeeeeeeeee  \x00\x01\x1f!\x85\xa0 x\u00a0y \x08\x0e last"))
	for length := range 140 {
		f.Add(bytes.Repeat([]byte("\x89\xa0 ab\tcde"), 20)[:length])
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		want := bytes.FieldsFunc(text, func(r rune) bool { return bytes.ContainsRune([]byte(" \t\n\v\f\r"), r) })
		require.True(t, slices.EqualFunc(want, slices.Collect(Words(text)), bytes.Equal))
		require.True(t, slices.EqualFunc(want, slices.Collect(Fields(string(text))), func(a []byte, b string) bool { return string(a) == b }))
	})
}
