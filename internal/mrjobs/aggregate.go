package mrjobs

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// An aggregator turns one key's values into its result, written as Hadoop writes it.
type aggregator func(values iter.Seq[[]byte]) (string, error)

// aggregators has the functions' names in lower case.
var aggregators = map[string]aggregator{
	"longvaluesum": sumLongs, "longvaluemax": extremeLong(math.MinInt64, 1), "longvaluemin": extremeLong(math.MaxInt64, -1),
	"doublevaluesum": sumDoubles, "stringvaluemax": extremeString(1), "stringvaluemin": extremeString(-1),
	"uniqvaluecount": countUnique, "valuehistogram": histogram,
}

// aggregate is Streaming's built-in reducer. A key is a function's name, a colon, and the key to write.
func aggregate(in *streamGroups, out *streamOutput) error {
	for key := range in.Keys() {
		function, name, _ := strings.Cut(string(key), ":")
		apply := aggregators[strings.ToLower(function)]
		if apply == nil {
			return fmt.Errorf("aggregate %.100q: %.40q is not LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, "+
				"StringValueMax, StringValueMin, UniqValueCount or ValueHistogram", key, function)
		}
		result, err := apply(in.Values())
		if err != nil {
			return fmt.Errorf("aggregate %.100q: %w", key, err)
		}
		out.Emit([]byte(name), []byte(result))
	}
	return nil
}

func parseLong(text []byte) (int64, error) {
	return strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
}

func sumLongs(values iter.Seq[[]byte]) (string, error) {
	var total, wraps int64
	for text := range values {
		n, err := parseLong(text)
		if err != nil {
			return "", err
		}
		if wrapped := total+n < total != (n < 0); wrapped {
			wraps += n>>63 | 1
		}
		total += n
	}
	if wraps != 0 {
		return "", errors.New("the sum does not fit in 64 bits")
	}
	return strconv.FormatInt(total, 10), nil
}

// extremeLong keeps the greatest value if sign is 1, and the least if it is -1.
func extremeLong(start int64, sign int) aggregator {
	return func(values iter.Seq[[]byte]) (string, error) {
		best := start
		for text := range values {
			n, err := parseLong(text)
			if err != nil {
				return "", err
			}
			if n > best == (sign > 0) {
				best = n
			}
		}
		return strconv.FormatInt(best, 10), nil
	}
}

func extremeString(sign int) aggregator {
	return func(values iter.Seq[[]byte]) (string, error) {
		var best []byte
		first := true
		for text := range values {
			if first || sign*slices.CompareFunc(text, best, compareAsUTF16) > 0 {
				best, first = append(best[:0], text...), false
			}
		}
		return string(best), nil
	}
}

// compareAsUTF16 orders bytes of UTF-8 as Java orders strings: U+E000 to U+FFFF come after all that lies beyond them.
func compareAsUTF16(a, b byte) int {
	rank := func(c byte) int {
		if c == 0xee || c == 0xef {
			return int(c) + 0x100
		}
		return int(c)
	}
	return rank(a) - rank(b)
}

func sumDoubles(values iter.Seq[[]byte]) (string, error) {
	var total float64
	for value := range values {
		text := string(bytes.TrimSpace(value))
		x, err := strconv.ParseFloat(text, 64)
		if last := len(text) - 1; errors.Is(err, strconv.ErrSyntax) && last > 0 && strings.ContainsAny(text[last:], "dDfF") {
			x, err = strconv.ParseFloat(text[:last], 64) // Java's suffix for a type
		}
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return "", err
		}
		total += x
	}
	return formatDouble(total), nil
}

// formatDouble writes a number as Java does: 3.0, 0.001, 1.0E7.
func formatDouble(x float64) string {
	switch {
	case math.IsNaN(x):
		return "NaN"
	case math.IsInf(x, 1):
		return "Infinity"
	case math.IsInf(x, -1):
		return "-Infinity"
	}
	format := byte('E')
	if size := math.Abs(x); size == 0 || size >= 1e-3 && size < 1e7 {
		format = 'f'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(x, format, -1, 64), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if scientific {
		power, _ := strconv.Atoi(exponent)
		digits += "E" + strconv.Itoa(power)
	}
	return digits
}

func countUnique(values iter.Seq[[]byte]) (string, error) {
	seen := map[string]bool{}
	for value := range values {
		seen[string(value)] = true
	}
	return strconv.Itoa(len(seen)), nil
}

// histogram counts each value, which a tab and a count may follow. Its result is the number
// of distinct values, and the least, median, greatest, mean and standard deviation of their counts.
func histogram(values iter.Seq[[]byte]) (_ string, err error) {
	counted := map[string]int64{}
	for value := range values {
		count := int64(1)
		if tab := bytes.LastIndexByte(value, '\t'); tab >= 0 {
			if count, err = parseLong(value[tab+1:]); err != nil {
				return "", err
			}
			value = value[:tab]
		}
		counted[string(value)] += count
	}
	counts, n := slices.Sorted(maps.Values(counted)), len(counted)
	if n == 0 {
		return "0", nil
	}
	var total, squares float64
	for _, count := range counts {
		total += float64(count)
	}
	mean := total / float64(n)
	for _, count := range counts {
		distance := float64(count) - mean
		squares += float64(distance * distance) // the conversion forbids a fused multiply-add, which rounds otherwise
	}
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%s\t%s", n, counts[0], counts[n/2], counts[n-1], formatDouble(mean), formatDouble(math.Sqrt(squares/float64(n)))), nil
}
