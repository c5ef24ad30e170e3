// Package history keeps every ended application and container, outside the ResourceManager's memory.
//
// What is new goes into a journal in the cluster's state, where it is as safe as the rest. Whenever the
// journal has reached a megabyte, it is sealed into a segment: an immutable file in the log store, which
// every ResourceManager reaches. So the state stays small, and the history survives a failover. Queries
// read the journal, which is also in memory, and a local index of the segments that can always be rebuilt.
//
// Everything is keyed by what it is, so a piece that a crash causes to be written twice counts once.
package history

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"heddle/internal/ids"
	"heddle/internal/statepb"
)

const (
	journalPrefix = "past/"
	// entryBytes keeps a record of the journal within what etcd takes.
	entryBytes = 256 << 10
	// The journal is sealed at either of these.
	segmentBytes   = 1 << 20
	segmentEntries = 1000
	// maxJournalBytes is what the journal may take of the state while the log store is out of reach.
	// Beyond it, containers are left out.
	maxJournalBytes = 64 << 20
)

// ErrUnavailable means that the older part of the history cannot be read at present.
var ErrUnavailable = errors.New("the history cannot be read")

// Options are the parts that a History is made from.
type Options struct {
	Segments Dir
	// IndexFile is made once there is a segment.
	IndexFile string
	ClusterID int64
	// Epoch is that of this leadership, and keeps its names apart from those of others.
	Epoch int32
	// Commit makes records durable in the cluster's state, in order.
	Commit    func(context.Context, []statepb.Record) error
	Retention time.Duration
	Log       *zap.Logger
}

// History is safe for concurrent use.
type History struct {
	opts  Options
	index *index
	// full wakes Run, and loaded is closed when the index has every segment.
	full, loaded chan struct{}

	mu      sync.RWMutex
	journal Journal
	written int64
	// loadFailure is why the index is not loaded yet, once a try has failed.
	loadFailure context.Context
	failLoad    context.CancelCauseFunc
}

// Journal is the newest part of the history. The zero value is empty.
type Journal struct {
	entries []entry
	bytes   int
	apps    map[ids.App]*statepb.EndedApp
	chunks  map[ids.App][]*statepb.Chunk
}

type entry struct {
	statepb.Record
	past *statepb.Past
}

// IsJournalKey reports whether a record of the state belongs to the journal.
func IsJournalKey(key string) bool { return strings.HasPrefix(key, journalPrefix) }

// Add takes one stored record, or says what is wrong with it.
func (j *Journal) Add(r statepb.Record) error {
	past, err := decodePast(r.Value)
	if err == nil {
		j.add(entry{r, past})
	}
	return err
}

// Apps counts the ended applications in the journal.
func (j *Journal) Apps() int { return len(j.apps) }

func (j *Journal) add(e entry) {
	if j.apps == nil {
		j.apps, j.chunks = map[ids.App]*statepb.EndedApp{}, map[ids.App][]*statepb.Chunk{}
	}
	j.entries, j.bytes = append(j.entries, e), j.bytes+len(e.Value)
	for _, app := range e.past.Apps {
		j.apps[appID(app.Life.Id)] = app
	}
	for _, chunk := range e.past.Chunks {
		id := appID(chunk.AppId)
		j.chunks[id] = append(j.chunks[id], chunk)
	}
}

func (j *Journal) isFull() bool { return j.bytes >= segmentBytes || len(j.entries) >= segmentEntries }

func decodePast(value []byte) (*statepb.Past, error) {
	past, err := statepb.Decode[statepb.Past](value)
	for _, app := range past.GetApps() {
		_, malformed := ids.ParseApp(app.Life.GetId())
		err = errors.Join(err, malformed)
	}
	for _, chunk := range past.GetChunks() {
		_, malformed := ids.ParseApp(chunk.AppId)
		if err = errors.Join(err, malformed); len(chunk.Key) != chunkKeyBytes {
			err = errors.New("a chunk has no key")
		}
	}
	return past, err
}

// appID reads an ID that is known to be well formed.
func appID(text string) ids.App {
	id, _ := ids.ParseApp(text)
	return id
}

// New returns the history that goes on from a journal. Older parts can be read once Run has loaded them.
func New(opts Options, journal Journal) *History {
	h := &History{
		opts: opts, journal: journal, index: &index{file: opts.IndexFile, clusterID: opts.ClusterID},
		full: make(chan struct{}, 1), loaded: make(chan struct{}),
	}
	h.loadFailure, h.failLoad = context.WithCancelCause(context.Background())
	return h
}

// Append makes past durable, and after it some other records. After an error it may be repeated.
func (h *History) Append(ctx context.Context, past *statepb.Past, others []statepb.Record) error {
	h.mu.Lock()
	if h.journal.bytes > maxJournalBytes && len(past.Chunks) > 0 {
		h.opts.Log.Error("dropping ended containers from the history, since the log store has taken none of it for too long")
		past = &statepb.Past{Apps: past.Apps}
	}
	first := h.written
	h.mu.Unlock()
	var entries []entry
	var records []statepb.Record
	for i, piece := range split(past) {
		record := JournalRecord(fmt.Sprintf("%08x.%012x", h.opts.Epoch, first+int64(i)), piece)
		entries, records = append(entries, entry{record, piece}), append(records, record)
	}
	if err := h.opts.Commit(ctx, append(records, others...)); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.written += int64(len(entries))
	for _, e := range entries {
		h.journal.add(e)
	}
	if h.journal.isFull() {
		select {
		case h.full <- struct{}{}:
		default:
		}
	}
	return nil
}

// JournalRecord is past as a record of the journal, under a name that no other has.
func JournalRecord(name string, past *statepb.Past) statepb.Record {
	return statepb.NewRecord(journalPrefix+name, past)
}

// split divides past into pieces of entryBytes. Only a single application may be larger.
func split(past *statepb.Past) (pieces []*statepb.Past) {
	var room int
	pieceFor := func(item proto.Message) *statepb.Past {
		size := proto.Size(item)
		if room -= size; room < 0 {
			pieces, room = append(pieces, &statepb.Past{}), entryBytes-size
		}
		return pieces[len(pieces)-1]
	}
	for _, chunk := range past.Chunks {
		piece := pieceFor(chunk)
		piece.Chunks = append(piece.Chunks, chunk)
	}
	for _, app := range past.Apps {
		piece := pieceFor(app)
		piece.Apps = append(piece.Apps, app)
	}
	return pieces
}

// CutoffMs is the time before which an application must have ended to have expired.
func (h *History) CutoffMs() int64 { return time.Now().Add(-h.opts.Retention).UnixMilli() }

// awaitIndex waits for the first try at loading the index.
func (h *History) awaitIndex(ctx context.Context) error {
	select {
	case <-h.loaded:
	case <-h.loadFailure.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if h.Loaded() {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(h.loadFailure))
}

// Loaded reports whether queries can be answered without waiting.
func (h *History) Loaded() bool {
	select {
	case <-h.loaded:
		return true
	default:
		return false
	}
}
