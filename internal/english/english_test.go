package english

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDuration(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second:                     "0s",
		250400 * time.Microsecond:        "250ms",
		1540 * time.Millisecond:          "1.5s",
		59990 * time.Millisecond:         "1m",
		125 * time.Second:                "2m5s",
		time.Hour - 100*time.Millisecond: "1h",
		190 * time.Minute:                "3h10m",
		52 * time.Hour:                   "2d4h",
		365 * 24 * time.Hour:             "365d",
	} {
		assert.Equal(t, want, Duration(d))
	}
}

func TestCountsAndLists(t *testing.T) {
	assert.Equal(t, []string{"0 nodes", "1 node", "2 nodes"}, []string{Count(0, "node"), Count(1, "node"), Count(2, "node")})
	assert.Equal(t, "a, b, c", Abridged([]string{"a", "b", "c"}))
	assert.Equal(t, "a, b, c and 2 more", Abridged([]string{"a", "b", "c", "d", "e"}))
}
