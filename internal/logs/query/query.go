// Package query decides which logs, and which of their bytes, a request selects.
// Nodes and the ResourceManager share it, so that running and finished applications read alike.
package query

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

// Query is a checked request.
type Query struct {
	*heddlev1.LogRequest
	App        ids.App
	containers map[ids.Container]bool
}

// Parse checks a request.
func Parse(req *heddlev1.LogRequest) (*Query, error) {
	app, err := ids.ParseApp(req.GetAppId())
	switch {
	case err != nil:
		return nil, err
	case min(req.TailLines, req.TailBytes, req.Offset, req.Length) < 0:
		return nil, errors.New("a tail, offset or length may not be negative")
	case req.MasterAttempt < -1:
		return nil, errors.New("attempts count from 1, and -1 is the latest")
	case req.TailLines > 0 && req.TailBytes > 0, max(req.TailLines, req.TailBytes) > 0 && max(req.Offset, req.Length) > 0:
		return nil, errors.New("give only one of a tail in lines, a tail in bytes and a range")
	case req.Follow && (req.ListOnly || req.Length > 0):
		return nil, errors.New("a listing, or a range with an end, cannot be followed")
	}
	q := &Query{LogRequest: req, App: app, containers: map[ids.Container]bool{}}
	for _, text := range req.ContainerIds {
		id, err := ids.ParseContainer(text)
		if err != nil {
			return nil, err
		}
		if id.Attempt.App != app {
			return nil, fmt.Errorf("%s is not a container of %s", id, app)
		}
		q.containers[id] = true
	}
	return q, nil
}

// Named returns how many containers the request singles out, or 0 if it takes all.
func (q *Query) Named() int {
	if q.MasterAttempt == 0 {
		return len(q.containers)
	}
	for id := range q.containers {
		if q.isNamedMaster(id) {
			return len(q.containers)
		}
	}
	return len(q.containers) + 1
}

func (q *Query) isNamedMaster(id ids.Container) bool {
	return id.IsMaster() && id.Attempt.Number == q.MasterAttempt
}

// WantsContainer reports whether a container is selected.
func (q *Query) WantsContainer(id ids.Container) bool {
	if q.SkipMasters && id.IsMaster() {
		return false
	}
	return len(q.containers) == 0 && q.MasterAttempt == 0 || q.containers[id] || q.isNamedMaster(id)
}

// HistoryDir is where Hadoop's MapReduce master leaves a job's history among its logs, for the gateway to read.
const HistoryDir = "job-history"

// IsHistory reports whether a file is in HistoryDir. Such a file is listed, but read only by name.
func IsHistory(name string) bool { return strings.HasPrefix(name, HistoryDir+"/") }

// WantsFile reports whether files of this name are selected.
func (q *Query) WantsFile(name string) bool {
	return len(q.Files) == 0 && (q.ListOnly || !IsHistory(name)) || slices.Contains(q.Files, name)
}

// Key identifies a file in a request's resume field.
func Key(containerID, file string) string { return containerID + "/" + file }

// Start says where to begin in a file. If newlines is set, the caller must
// first go back from offset over that many, as SeekBack does.
func (q *Query) Start(key string, size int64) (offset, newlines int64) {
	if resume, ok := q.Resume[key]; ok {
		return max(resume, 0), 0
	}
	switch {
	case q.TailLines > 0 && size > 0:
		// The last byte belongs to the last line, whether or not it is a newline.
		return size - 1, q.TailLines
	case q.TailBytes > 0, q.FromEnd:
		return max(size-q.TailBytes, 0), 0
	}
	return q.Offset, 0
}

// End says where to stop in a file.
func (q *Query) End(size int64) int64 {
	if q.Length == 0 || q.Length > math.MaxInt64-q.Offset {
		return size
	}
	return min(size, q.Offset+q.Length)
}

// SeekBack returns the offset after the nth newline before end. It reads through
// before, which returns the nearest data that starts before an offset, cut off
// there. When before has no more, SeekBack returns the newlines still to be found.
func SeekBack(end, newlines int64, before func(end int64) (offset int64, data []byte, err error)) (offset, left int64, err error) {
	for newlines > 0 && end > 0 {
		offset, data, err := before(end)
		if err != nil || offset >= end {
			return end, newlines, err
		}
		for at := bytes.LastIndexByte(data, '\n'); at >= 0; at = bytes.LastIndexByte(data[:at], '\n') {
			if newlines--; newlines == 0 {
				return offset + int64(at) + 1, 0, nil
			}
		}
		end = offset
	}
	return end, 0, nil
}

// CompareContainers orders an application's containers by age.
func CompareContainers(a, b ids.Container) int {
	return cmp.Or(cmp.Compare(a.Attempt.Number, b.Attempt.Number), cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Seq, b.Seq))
}
