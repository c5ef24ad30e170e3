package records

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// A prefix is a key's first prefixBytes, then its length capped at 8. Prefixes
// order as their keys do, and equal ones below the cap mean equal keys.
const (
	prefixBytes    = 7
	continues      = prefixBytes + 1
	insertionLimit = 24
	maxDigitBits   = 11
	// Between these sizes, two digits at once pay for their tables, and the entries stay in the processor's cache.
	minTwoDigits, maxTwoDigits = 256, 32 << 10
)

func prefixOf(key []byte) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64(key)&^0xff | continues
	}
	word, _ := Load16(key)
	return bits.ReverseBytes64(word) | uint64(len(key))
}

// prefixFrom takes the big-endian word that begins with a key, whatever follows the key in it.
func prefixFrom(word uint64, length int) uint64 {
	length = min(length, continues)
	return word&^(ones>>(8*min(length, prefixBytes)&63)) | uint64(length)
}

// sortKeys sorts entries whose keys agree on their first depth bytes, and whose prefixes hold what follows.
func (b *Buffer) sortKeys(entries, scratch []entry, depth int) {
	for len(entries) > 1 {
		sortPrefixes(entries, scratch, false)
		// The largest tie is left to the loop, which bounds the recursion.
		var largest []entry
		for start, end := 0, 0; start < len(entries); start = end {
			prefix := entries[start].prefix
			for end = start + 1; end < len(entries) && entries[end].prefix == prefix; {
				end++
			}
			if end-start == 1 || byte(prefix) != continues {
				continue
			}
			tie := entries[start:end]
			if len(tie) > len(largest) {
				tie, largest = largest, tie
			}
			if len(tie) > 0 {
				b.sortKeys(tie, scratch[:len(tie)], b.deepen(tie, depth+prefixBytes))
			}
		}
		if len(largest) == 0 {
			return
		}
		entries, scratch, depth = largest, scratch[:len(largest)], b.deepen(largest, depth+prefixBytes)
	}
}

// deepen skips what the keys share beyond depth, loads the prefixes there, and returns the new depth.
func (b *Buffer) deepen(entries []entry, depth int) int {
	shared := b.key(entries[0])[depth:]
	for i := 1; i < len(entries) && len(shared) >= prefixBytes; i++ {
		b.prepare(entries, i)
		if rest := b.key(entries[i])[depth:]; !bytes.HasPrefix(rest, shared) {
			shared = shared[:commonLength(shared, rest)]
		}
	}
	if len(shared) >= prefixBytes {
		depth += len(shared)
	}
	for i := range entries {
		b.prepare(entries, i)
		entries[i].prefix = prefixOf(b.key(entries[i])[depth:])
	}
	return depth
}

func (b *Buffer) key(e entry) []byte {
	key, _, _ := decode(b.memory[e.offset:])
	return key
}

func commonLength(a, b []byte) int {
	n, i := min(len(a), len(b)), 0
	for ; i+8 <= n; i += 8 {
		if diff := binary.LittleEndian.Uint64(a[i:]) ^ binary.LittleEndian.Uint64(b[i:]); diff != 0 {
			return i + bits.TrailingZeros64(diff)/8
		}
	}
	for i < n && a[i] == b[i] {
		i++
	}
	return i
}

// sortPrefixes is a stable radix sort, highest differing bits first. The
// result is in other if move is set, and otherwise in entries.
func sortPrefixes(entries, other []entry, move bool) {
	var diff, descents uint64
	if len(entries) > insertionLimit {
		previous := entries[0].prefix
		for _, e := range entries {
			_, borrow := bits.Sub64(e.prefix, previous, 0)
			diff, descents, previous = diff|(e.prefix^previous), descents+borrow, e.prefix
		}
	}
	if descents == 0 { // few, or already in order
		if move {
			insertionSort(other, entries)
		} else {
			insertionSort(entries, entries)
		}
		return
	}
	if len(entries) >= minTwoDigits && len(entries) <= maxTwoDigits {
		sortTwoDigits(entries, other, diff, move)
		return
	}
	width := min(maxDigitBits, bits.Len(uint(len(entries))))
	shift := uint(max(bits.Len64(diff)-width, 0))
	if width <= 8 {
		var ends [1 << 8]uint32
		distribute(entries, other, ends[:1<<width], shift, move)
	} else {
		var ends [1 << maxDigitBits]uint32
		distribute(entries, other, ends[:1<<width], shift, move)
	}
}

// sortTwoDigits sorts by the highest two digits in which prefixes differ, the lower first. That leaves
// so few entries out of order that the insertion sort which follows rarely takes a branch.
func sortTwoDigits(entries, other []entry, diff uint64, move bool) {
	width := min(maxDigitBits, bits.Len(uint(len(entries)))-1)
	shift := uint(max(bits.Len64(diff)-2*width, 0)) & 63
	upper, mask := (shift+uint(width))&63, uint64(1)<<width-1
	mask &= 1<<maxDigitBits - 1
	var lows, highs [1 << maxDigitBits]uint16
	for _, e := range entries {
		lows[e.prefix>>shift&mask]++
		highs[e.prefix>>upper&mask]++
	}
	var low, high uint16
	for digit := range mask + 1 {
		lows[digit], low = low, low+lows[digit]
		highs[digit], high = high, high+highs[digit]
	}
	other = other[:len(entries)]
	for _, e := range entries {
		at := &lows[e.prefix>>shift&mask]
		other[*at] = e
		*at++
	}
	for _, e := range other {
		at := &highs[e.prefix>>upper&mask]
		entries[*at] = e
		*at++
	}
	result := entries
	if move {
		result = other
	}
	// A long stretch with the same digits has a sort of its own. It holds two places that are a step apart.
	const step = insertionLimit / 2
	done := 0
	for at := 0; at+step < len(entries); at += step {
		digits := entries[at].prefix >> shift
		if entries[at+step].prefix>>shift != digits {
			continue
		}
		start, end := at, at+step
		for start > done && entries[start-1].prefix>>shift == digits {
			start--
		}
		for end < len(entries) && entries[end].prefix>>shift == digits {
			end++
		}
		insertionSort(result[done:start], entries[done:start])
		sortPrefixes(entries[start:end], other[start:end], move)
		done, at = end, end-step
	}
	insertionSort(result[done:], entries[done:])
}

// distribute moves entries to other, in buckets by the digit at shift, and sorts each bucket.
func distribute(entries, other []entry, ends []uint32, shift uint, move bool) {
	mask := uint64(len(ends) - 1)
	shift &= 63
	for _, e := range entries {
		ends[e.prefix>>shift&mask]++
	}
	var total uint32
	for digit, count := range ends {
		ends[digit] = total
		total += count
	}
	for _, e := range entries {
		end := &ends[e.prefix>>shift&mask]
		other[*end] = e
		*end++
	}
	result := entries
	if move {
		result = other
	}
	// Neighbouring small buckets are finished by one insertion sort.
	var small, start uint32
	for _, end := range ends {
		if end-start > insertionLimit {
			insertionSort(result[small:start], other[small:start])
			sortPrefixes(other[start:end], entries[start:end], !move)
			small = end
		}
		start = end
	}
	insertionSort(result[small:start], other[small:start])
}

// insertionSort sorts src into dst, which may be the same slice.
func insertionSort(dst, src []entry) {
	dst = dst[:len(src)]
	for i, e := range src {
		for ; i > 0 && dst[i-1].prefix > e.prefix; i-- {
			dst[i] = dst[i-1]
		}
		dst[i] = e
	}
}
