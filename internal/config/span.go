package config

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"heddle/internal/english"
)

// Span is a length of time that may also be written in days and weeks, as in "90m", "36h", "7d", "1d12h" and "2w".
// It serves as a YAML value and as a flag.
type Span time.Duration

var longUnit = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?)([dw])`)

// Set reads text.
func (s *Span) Set(text string) error {
	rest, days := strings.ToLower(strings.TrimSpace(text)), 0.0
	for part := longUnit.FindStringSubmatch(rest); part != nil; part = longUnit.FindStringSubmatch(rest) {
		n, _ := strconv.ParseFloat(part[1], 64)
		if part[2] == "w" {
			n *= 7
		}
		if rest, days = rest[len(part[0]):], days+n; rest == "" {
			rest = "0"
		}
	}
	total, err := time.ParseDuration(rest)
	long := days * float64(24*time.Hour)
	if err != nil || total < 0 || long >= math.MaxInt64 || total+time.Duration(long) < 0 {
		return errors.New("write a time span like 30s, 90m, 12h or 7d")
	}
	total += time.Duration(long)
	*s = Span(total)
	return nil
}

// UnmarshalText is Set.
func (s *Span) UnmarshalText(text []byte) error { return s.Set(string(text)) }

func (s Span) String() string {
	if s == 0 {
		return "0"
	}
	return english.Duration(time.Duration(s))
}

// Type names it in a flag's help.
func (Span) Type() string { return "SPAN" }

// AgoMs returns the Unix millisecond that was s ago.
func (s Span) AgoMs() int64 { return time.Now().Add(-time.Duration(s)).UnixMilli() }
