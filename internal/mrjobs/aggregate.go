package mrjobs

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// aggregate is Streaming's built-in reducer. A key is a function's name, a colon, and the key to write.
func aggregate(in *streamGroups, out *streamOutput) error {
	for key := range in.Keys() {
		function, name, _ := strings.Cut(string(key), ":")
		result, err := applyAggregate(function, in)
		if err != nil {
			return fmt.Errorf("aggregate %.100q: %w", key, err)
		}
		out.Emit([]byte(name), []byte(result))
	}
	return nil
}

func applyAggregate(function string, in *streamGroups) (string, error) {
	long := func(text string) (int64, error) { return strconv.ParseInt(strings.TrimSpace(text), 10, 64) }
	double := func(text string) (float64, error) { return strconv.ParseFloat(strings.TrimSpace(text), 64) }
	plain := func(text string) (string, error) { return text, nil }
	switch function {
	case "LongValueSum":
		return foldValues(in, long, add)
	case "LongValueMax":
		return foldValues(in, long, larger)
	case "LongValueMin":
		return foldValues(in, long, smaller)
	case "DoubleValueSum":
		return foldValues(in, double, add)
	case "StringValueMax":
		return foldValues(in, plain, larger)
	case "StringValueMin":
		return foldValues(in, plain, smaller)
	case "UniqValueCount":
		seen := map[string]bool{}
		for value := range in.Values() {
			seen[string(value)] = true
		}
		return strconv.Itoa(len(seen)), nil
	}
	return "", fmt.Errorf("%.40q is not LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, StringValueMin or UniqValueCount", function)
}

func add[T cmp.Ordered](a, b T) T     { return a + b }
func larger[T cmp.Ordered](a, b T) T  { return max(a, b) }
func smaller[T cmp.Ordered](a, b T) T { return min(a, b) }

func foldValues[T any](in *streamGroups, parse func(string) (T, error), fold func(a, b T) T) (string, error) {
	var total T
	first := true
	for text := range in.Values() {
		value, err := parse(string(text))
		if err != nil {
			return "", err
		}
		if !first {
			value = fold(total, value)
		}
		total, first = value, false
	}
	return fmt.Sprint(total), nil
}
