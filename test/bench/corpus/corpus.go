// Package corpus makes the benchmarks' inputs, and compares their outputs.
package corpus

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// Sizes of input, in bytes.
const (
	Megabyte = 1_000_000
	Gigabyte = 1000 * Megabyte
)

// A LineMaker appends line number i, without its end.
type LineMaker func(line []byte, random *rand.Rand, i int) []byte

// Generate writes at least size bytes of lines, the same every time.
func Generate(t testing.TB, path string, size int, next LineMaker) {
	file, err := os.Create(path)
	require.NoError(t, err)
	w := bufio.NewWriterSize(file, 1<<20)
	random := rand.New(rand.NewPCG(2024, uint64(size)))
	var line []byte
	for i := 0; size > 0; i, size = i+1, size-len(line) {
		line = append(next(line[:0], random, i), '\n')
		_, _ = w.Write(line) // Flush reports any error
	}
	require.NoError(t, w.Flush())
	require.NoError(t, file.Sync())
	require.NoError(t, file.Close())
}

func appendRandom(line []byte, random *rand.Rand, n int) []byte {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	for n > 0 {
		for word, left := random.Uint64(), min(n, 10); left > 0; word, left, n = word>>6, left-1, n-1 {
			line = append(line, alphabet[word&63])
		}
	}
	return line
}

// RandomLines makes lines of one length, their ends included.
func RandomLines(length int) LineMaker {
	return func(line []byte, random *rand.Rand, _ int) []byte { return appendRandom(line, random, length-1) }
}

// CommonPrefix makes lines that differ only in their last 20 bytes.
func CommonPrefix(line []byte, random *rand.Rand, _ int) []byte {
	return appendRandom(append(line, "https://www.example.com/catalog/products/electronics/computers/laptops/item?id="...), random, 20)
}

// SortedLines makes lines that are already in order.
func SortedLines(line []byte, random *rand.Rand, i int) []byte {
	return appendRandom(fmt.Appendf(line, "%012d", i), random, 87)
}

// HotKey makes nine lines in ten the same.
func HotKey(line []byte, random *rand.Rand, _ int) []byte {
	if random.IntN(10) == 0 {
		return appendRandom(line, random, 99)
	}
	return fmt.Appendf(line, "%099d", 7)
}

const vocabulary = 1_000_000

// Words makes lines of twelve words out of a million. With zipf, a word's frequency is inverse to its rank.
func Words(zipf bool) LineMaker {
	return func(line []byte, random *rand.Rand, i int) []byte {
		for column := range 12 {
			rank := random.IntN(vocabulary)
			if column == 0 {
				rank = i % vocabulary // so that every word occurs
			} else if line = append(line, ' '); zipf {
				rank = int(math.Exp(random.Float64()*math.Log(vocabulary))) - 1
			}
			for n := rank + 26; n > 0; n /= 26 {
				line = append(line, byte('a'+n%26))
			}
			line = append(line, "ING"[:rank%4]...)
		}
		return line
	}
}

// Tokens makes lines of twelve words of one length, drawn evenly from that many.
func Tokens(distinct int64, length int) LineMaker {
	var source rand.PCG
	spelling := rand.New(&source)
	return func(line []byte, random *rand.Rand, _ int) []byte {
		for range 12 {
			source.Seed(uint64(random.Int64N(distinct)), 1)
			line = append(appendRandom(line, spelling, length), ' ')
		}
		return line[:len(line)-1]
	}
}

// FewLines makes a thousand different lines of 19 bytes, in no order.
func FewLines(line []byte, random *rand.Rand, _ int) []byte {
	return fmt.Appendf(line, "sensor-%04d-offline", random.IntN(1000))
}

// Digest identifies the content of files, joined. Unless ordered, it ignores the order of their lines.
func Digest(t testing.TB, ordered bool, paths ...string) string {
	var size, lineSum uint64
	whole := crc32.NewIEEE()
	for _, path := range paths {
		file, err := os.Open(path)
		require.NoError(t, err)
		if ordered {
			n, err := io.Copy(whole, file)
			require.NoError(t, err)
			size += uint64(n)
		} else {
			lines := bufio.NewScanner(file)
			for lines.Scan() {
				sum := uint64(crc32.ChecksumIEEE(lines.Bytes()))
				size, lineSum = size+uint64(len(lines.Bytes())+1), lineSum+sum*sum
			}
			require.NoError(t, lines.Err())
		}
		require.NoError(t, file.Close())
	}
	return fmt.Sprintf("%d bytes, %x, %x", size, whole.Sum32(), lineSum)
}
