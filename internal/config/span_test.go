package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSpans(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "7D": 7 * day, "1.5d": 36 * time.Hour, "1w1d12h": 8*day + 12*time.Hour, "0": 0} {
		var file struct{ Kept Span }
		require.NoError(t, Decode("f", []byte("kept: "+text), &file))
		require.Equal(t, want, time.Duration(file.Kept), text)
	}
	for _, text := range []string{"", "7", "d", "-1h", "1d-1h", "7 days", "999999999w"} {
		require.ErrorContains(t, new(Span).Set(text), "write a time span", text)
	}
}
