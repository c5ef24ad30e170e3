package history

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/s2"

	"heddle/api/heddlev1"
	"heddle/internal/statepb"
)

const (
	// chunkContainers keeps a chunk below what etcd takes, also if each has the longest diagnostics.
	chunkContainers = 256
	chunkKeyBytes   = 24
)

// Pack divides an application's ended containers, oldest first, into chunks.
func Pack(appID string, containers []*statepb.Container) (chunks []*statepb.Chunk) {
	for some := range slices.Chunk(containers, chunkContainers) {
		last := some[len(some)-1]
		key := binary.BigEndian.AppendUint64(make([]byte, 0, chunkKeyBytes), uint64(last.FinishedAtMs))
		key = binary.BigEndian.AppendUint32(key, uint32(last.Attempt))
		key = binary.BigEndian.AppendUint32(key, uint32(last.Epoch))
		key = binary.BigEndian.AppendUint64(key, uint64(last.Number))
		packed := s2.Encode(nil, statepb.Encode(&statepb.ContainerList{Containers: some}))
		chunk := &statepb.Chunk{AppId: appID, Key: key, Containers: int32(len(some)), Packed: slices.Clone(packed)}
		for _, c := range some {
			if heddlev1.IsFailure(c.ExitCode) {
				chunk.Failed++
			}
		}
		chunks = append(chunks, chunk)
	}
	return chunks
}

// Unpack returns a chunk's containers, oldest first.
func Unpack(chunk *statepb.Chunk) ([]*statepb.Container, error) {
	plain, err := s2.Decode(nil, chunk.Packed)
	if err != nil {
		return nil, err
	}
	list, err := statepb.Decode[statepb.ContainerList](plain)
	return list.GetContainers(), err
}

// latestMs is when the last thing in past happened.
func latestMs(past *statepb.Past) (latest int64) {
	for _, app := range past.Apps {
		latest = max(latest, app.Life.FinishedAtMs)
	}
	for _, chunk := range past.Chunks {
		latest = max(latest, int64(binary.BigEndian.Uint64(chunk.Key)))
	}
	return latest
}
