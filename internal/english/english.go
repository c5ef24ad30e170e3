// Package english puts counts, lists and time spans into words, the same way in every message.
package english

import (
	"fmt"
	"strings"
	"time"
)

// Integer is any type that messages count in.
type Integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

// Plural returns the form of a regular noun that goes with n.
func Plural[N Integer](n N, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}

// Count writes n with its noun, as in "1 node" and "2 nodes".
func Count[N Integer](n N, noun string) string { return fmt.Sprintf("%d %s", n, Plural(n, noun)) }

// Abridged joins the first few of some items, and counts the rest.
func Abridged(items []string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

// Duration writes d no more exactly than people care to read, as one word: "250ms", "1.5s", "2m5s", "3h", "2d4h".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return max(d, 0).Round(time.Millisecond).String()
	case d.Round(100*time.Millisecond) < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	case d.Round(time.Second) < time.Hour:
		return inTwoUnits(d, time.Minute, "m", time.Second, "s")
	case d.Round(time.Minute) < day:
		return inTwoUnits(d, time.Hour, "h", time.Minute, "m")
	}
	return inTwoUnits(d, day, "d", time.Hour, "h")
}

func inTwoUnits(d, large time.Duration, largeName string, small time.Duration, smallName string) string {
	d = d.Round(small)
	text := fmt.Sprintf("%d%s", d/large, largeName)
	if rest := d % large / small; rest > 0 {
		text += fmt.Sprintf("%d%s", rest, smallName)
	}
	return text
}

// Between returns the time from one Unix millisecond to another. An end of 0 means now, and a start of 0 gives 0.
func Between(startMs, endMs int64) time.Duration {
	if startMs == 0 {
		return 0
	}
	if endMs == 0 {
		endMs = time.Now().UnixMilli()
	}
	return time.Duration(max(0, endMs-startMs)) * time.Millisecond
}
