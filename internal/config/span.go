package config

import (
	"fmt"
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
	rest, total := strings.ToLower(strings.TrimSpace(text)), 0.0
	wrong := rest == ""
	for part := longUnit.FindStringSubmatch(rest); part != nil; part = longUnit.FindStringSubmatch(rest) {
		days, _ := strconv.ParseFloat(part[1], 64)
		if part[2] == "w" {
			days *= 7
		}
		rest, total = rest[len(part[0]):], total+days*float64(24*time.Hour)
	}
	if rest != "" {
		short, err := time.ParseDuration(rest)
		wrong, total = err != nil || short < 0, total+float64(short)
	}
	if wrong || total >= math.MaxInt64 {
		return fmt.Errorf("%.40q is not a time span such as 90m, 36h, 7d or 2w", text)
	}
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
func (Span) Type() string { return "span" }

// AgoMs returns the Unix millisecond that was s ago.
func (s Span) AgoMs() int64 { return time.Now().Add(-time.Duration(s)).UnixMilli() }
