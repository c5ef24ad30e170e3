package yarnlogs

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

// oneLog is an ended application with one log, which has a gap between its two halves.
type oneLog struct{ content []byte }

func (oneLog) GetApp(context.Context, *heddlev1.AppRequest) (*heddlev1.App, error) {
	return &heddlev1.App{State: heddlev1.App_FINISHED}, nil
}

func (l oneLog) Logs(_ context.Context, _ *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error {
	const step = 1 << 20
	for offset := 0; offset < len(l.content); offset += step {
		chunk := &heddlev1.LogChunk{NodeId: "host:1", ContainerId: "c", File: "stdout", Offset: int64(offset), Data: l.content[offset : offset+step]}
		if offset == keptBytes+2*step {
			chunk.Data, chunk.Missing = nil, "a gap"
		}
		if err := send(chunk); err != nil {
			return err
		}
	}
	return nil
}

func TestAnyRangeOfAnArchiveIsThatOfTheWhole(t *testing.T) {
	source := oneLog{make([]byte, keptBytes+5<<20)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(source.content)
	files, err := NewServer(source, nil).layOut(t.Context(), ids.App{})
	require.NoError(t, err)
	file := files["host_1"]
	read := func(offset, count int64) []byte {
		var got bytes.Buffer
		require.NoError(t, file.writeRange(&got, offset, count, func(part span, send func([]byte) error) error {
			return send(source.content[part.offset:][:part.length])
		}))
		return got.Bytes()
	}
	whole := read(0, file.size)
	require.EqualValues(t, file.size, len(whole))
	require.True(t, bytes.Contains(whole, []byte("[heddle: a gap]")))
	require.True(t, bytes.Contains(whole, source.content[keptBytes:][:2<<20]))
	random := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		offset := random.Int64N(file.size)
		count := random.Int64N(file.size - offset + 1)
		require.True(t, slices.Equal(whole[offset:offset+count], read(offset, count)), "%d bytes from %d", count, offset)
	}
	cutShort := func(span, func([]byte) error) error { return nil }
	require.ErrorContains(t, file.writeRange(&bytes.Buffer{}, 0, file.size, cutShort), "changed while it was being read")
}

func TestJavaTextEncodesSurrogatesOneByOne(t *testing.T) {
	require.Equal(t, "\x00\x09a\xc3\xa9\xed\xa0\xbd\xed\xb8\x80", string(appendJavaText(nil, "aé\U0001F600")))
}
