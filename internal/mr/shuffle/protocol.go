// Package shuffle serves map output from a NodeManager to its job's reducers.
//
// A client sends a magic to the node's own port, starts TLS, and then sends requests.
// A request is a line of JSON, then the names of map attempts, each ending in LF. Its answer
// is a line of JSON, then each attempt's share of the partition. A share starts with its kind:
//
//	shareRuns     the number of runs, each one's length and window, then their bytes
//	shareInPlace  nothing more: the reducer is on this node, and reads the file itself
//	shareGone     the length of a reason, and the reason
//	shareFailed   the same, when asking again may help
//
// Numbers are unsigned varints. In version 1, a request names one attempt in its JSON, and the
// answer lists the runs in its own. Both ends still speak it, as a job may run through an upgrade
// of its nodes. A client finds out which to use by asking for no attempts.
package shuffle

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"heddle/internal/mr/records"
)

const (
	// Name is the key of a job's secret in LaunchSpec.service_data.
	Name = "heddle_shuffle"
	// OutputDir is where maps leave their output, in one of LOCAL_DIRS, under their attempt's name.
	OutputDir = "map-output"

	magic        = "hshf"
	batchVersion = 2
	// idleTimeout ends a connection on which the other side has stopped.
	idleTimeout = 30 * time.Second
	chunkSize   = 256 << 10
	// maxNameBytes bounds the names in one request.
	maxNameBytes = 64 << 10
	maxReason    = 1 << 10
	// MinInPlace is the size from which opening a file costs a reducer less than being sent its share.
	MinInPlace = 32 << 10
)

// The kinds of share.
const (
	shareRuns byte = iota
	shareInPlace
	shareGone
	shareFailed
)

// ErrGone means that map output is missing or damaged, and not just out of reach.
var ErrGone = errors.New("the map output is lost")

var errMalformed = errors.New("the other end does not follow the shuffle's protocol")

type request struct {
	App, Secret string
	Partition   int
	Version     int
	// NameBytes is the length of the names that follow, which become attempts.
	NameBytes int
	attempts  []string
	// Local means that the reducer is on the node.
	Local bool
	// Attempt is version 1's.
	Attempt string
}

type reply struct {
	Version int
	Error   string
	// Runs and Gone are version 1's.
	Runs []records.Run
	Gone bool
}

func readRequest(in *bufio.Reader) (r request, err error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return r, err
	}
	if json.Unmarshal(line, &r) != nil || r.NameBytes < 0 || r.NameBytes > maxNameBytes {
		return r, errMalformed
	}
	names := make([]byte, r.NameBytes)
	if _, err := io.ReadFull(in, names); err != nil {
		return r, err
	}
	r.attempts = strings.Split(string(names), "\n")
	r.attempts = r.attempts[:len(r.attempts)-1]
	return r, nil
}

// Share is one map attempt's part of a partition.
type Share struct {
	// Runs have no offsets. Their bytes must be read from Body, all and in order.
	Runs []records.Run
	Body io.Reader
	// InPlace means that the reducer should Locate it.
	InPlace bool
	// Err says why the node could not send it.
	Err error
}

func appendHeading(dst []byte, runs []records.Run) []byte {
	dst = binary.AppendUvarint(append(dst, shareRuns), uint64(len(runs)))
	for _, run := range runs {
		dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(run.Length)), uint64(run.Window))
	}
	return dst
}

func appendFailure(dst []byte, cause error) []byte {
	kind, reason := shareFailed, cause.Error()
	if isGone(cause) {
		kind = shareGone
	}
	reason = reason[:min(len(reason), maxReason)]
	return append(binary.AppendUvarint(append(dst, kind), uint64(len(reason))), reason...)
}

func failure(reason string, gone bool) error {
	if gone {
		return fmt.Errorf("%w: %s", ErrGone, reason)
	}
	return errors.New(reason)
}

// readShare reads up to a share's body. It appends the runs to spare.
func readShare(in *bufio.Reader, spare []records.Run) (share Share, err error) {
	number := func(limit uint64) (n uint64) {
		if err == nil {
			n, err = binary.ReadUvarint(in)
		}
		if err == nil && n > limit {
			err = errMalformed
		}
		if err != nil {
			return 0
		}
		return n
	}
	switch kind := byte(number(uint64(shareFailed))); kind {
	case shareRuns:
		share.Runs, share.Body = spare, in
		for range number(records.MaxSpills) {
			share.Runs = append(share.Runs, records.Run{Length: int64(number(1 << 62)), Window: int64(number(1 << 62))})
		}
	case shareInPlace:
		share.InPlace = true
	default:
		reason := make([]byte, number(maxReason))
		if err == nil {
			_, err = io.ReadFull(in, reason)
		}
		share.Err = failure(string(reason), kind == shareGone)
	}
	return share, err
}
