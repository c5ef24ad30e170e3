package logs

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
	"heddle/internal/logs/query"
)

// follower is one reader's list of containers to look at. Only a reader that follows gets news.
type follower struct {
	query *query.Query
	wake  chan struct{}
	dirty map[ids.Container]*container
}

func (l *Collector) changed(c *container) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.app.notify(c)
}

func (l *Collector) changedIfRunning(c *container) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running[c.id] == c {
		c.app.notify(c)
	}
}

func (a *app) notify(c *container) {
	for f := range a.followers {
		if f.query.WantsContainer(c.id) {
			f.dirty[c.id] = c
			signal(f.wake)
		}
	}
}

// Read answers the ResourceManager, which fills in from the log store what the
// answer's notes point to. It returns NOT_FOUND if the application is not here.
func (l *Collector) Read(ctx context.Context, req *heddlev1.LogRequest, send func(*heddlev1.LogChunk) error) error {
	q, err := query.Parse(req)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	a, err := l.awaitApp(ctx, q)
	if err != nil {
		return err
	}
	f, start := l.subscribe(a, q)
	defer l.unsubscribe(a, f)
	if err := send(&heddlev1.LogChunk{Note: &heddlev1.LogNote{Kind: &heddlev1.LogNote_Start_{Start: start}}}); err != nil {
		return err
	}
	r := &reader{collector: l, query: q, send: send, offsets: map[string]int64{}, first: true}
	// A container that writes without pause is read in larger pieces, not once for each write.
	pace := rate.NewLimiter(200, 20)
	for ; ; r.first = false {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		work, last := l.takeWork(a, f)
		for _, s := range work {
			if err := r.sendContainer(s); err != nil {
				return err
			}
		}
		if last {
			return nil
		}
		select {
		case <-f.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *Collector) awaitApp(ctx context.Context, q *query.Query) (*app, error) {
	for {
		l.mu.Lock()
		a, opened := l.apps[q.App], l.appOpened
		l.mu.Unlock()
		if a != nil {
			return a, nil
		}
		if !q.Follow || q.AppEnded {
			return nil, status.Errorf(codes.NotFound, "node %s holds no logs of %s", l.config.NodeID, q.App)
		}
		select {
		case <-opened:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Collector) subscribe(a *app, q *query.Query) (*follower, *heddlev1.LogNote_Start) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := &follower{query: q, wake: make(chan struct{}, 1), dirty: map[ids.Container]*container{}}
	start := &heddlev1.LogNote_Start{HasParts: a.parts > 0}
	for id, c := range a.containers {
		if q.WantsContainer(id) {
			f.dirty[id] = c
			start.ContainerIds = append(start.ContainerIds, id.String())
		}
	}
	if q.Follow {
		a.followers[f] = true
	}
	return f, start
}

func (l *Collector) unsubscribe(a *app, f *follower) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(a.followers, f); len(a.followers) == 0 {
		for _, c := range a.containers {
			l.watcher.remove(c)
		}
	}
}

// takeWork returns the containers that have changed, and whether no more will.
func (l *Collector) takeWork(a *app, f *follower) (work []share, last bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range slices.SortedFunc(maps.Keys(f.dirty), query.CompareContainers) {
		s := share{container: f.dirty[id], ended: l.running[id] == nil}
		if f.query.Follow && !s.ended {
			if err := l.watcher.add(s.container); err != nil {
				l.config.Logger.Debug("following logs without change notices", zap.Error(err))
			}
		}
		work = append(work, s)
	}
	clear(f.dirty)
	if !f.query.Follow {
		return work, true
	}
	if !a.finished && !f.query.AppEnded {
		return work, false
	}
	for id, c := range l.running {
		if c.app == a && f.query.WantsContainer(id) {
			return work, false
		}
	}
	return work, true
}

// reader sends the files of one request.
type reader struct {
	collector *Collector
	query     *query.Query
	send      func(*heddlev1.LogChunk) error
	// offsets is how far each file has been sent.
	offsets map[string]int64
	// first is set for the files that were there at the start, to which a tail applies.
	first bool
}

func (r *reader) sendContainer(s share) error {
	if !s.ended {
		if err := r.collector.refresh(s.container); err != nil && !r.query.Follow {
			return err
		}
	}
	for _, v := range s.views() {
		if !r.query.WantsFile(v.name) {
			continue
		}
		err := r.sendFile(s.container, v)
		if errors.Is(err, errChanged) {
			err = r.sendCutShort(s.container, v)
		}
		if err != nil {
			return err
		}
	}
	if s.ended && r.query.Follow && r.query.Named() > 0 {
		return r.send(&heddlev1.LogChunk{ContainerId: s.id.String(), Note: &heddlev1.LogNote{Kind: &heddlev1.LogNote_Ended{Ended: true}}})
	}
	return nil
}

// sendCutShort ends a file that changed while it was read. A follower hears of the change, and comes back.
func (r *reader) sendCutShort(c *container, v view) error {
	if r.query.Follow {
		return nil
	}
	offset := r.offsets[query.Key(c.id.String(), v.name)]
	return r.send(&heddlev1.LogChunk{
		ContainerId: c.id.String(), NodeId: r.collector.config.NodeID, File: v.name, Size: v.size, ModifiedAtMs: v.modifiedAtMs, Offset: offset,
		MissingBytes: r.query.End(v.size) - offset, Missing: "the rest is missing here: the file was rotated or rewritten while it was read",
	})
}

func (r *reader) sendFile(c *container, v view) error {
	id := c.id.String()
	key, end := query.Key(id, v.name), r.query.End(v.size)
	chunk := func(offset int64, data []byte, elsewhere *heddlev1.LogNote_Elsewhere) error {
		chunk := &heddlev1.LogChunk{
			ContainerId: id, NodeId: r.collector.config.NodeID, File: v.name, Size: v.size, ModifiedAtMs: v.modifiedAtMs, Offset: offset, Data: data,
		}
		if elsewhere != nil {
			chunk.Note = &heddlev1.LogNote{Kind: &heddlev1.LogNote_Elsewhere_{Elsewhere: elsewhere}}
		}
		return r.send(chunk)
	}
	if r.query.ListOnly {
		return chunk(0, nil, nil)
	}
	offset, known := r.offsets[key]
	if !known {
		var newlines int64
		var err error
		if offset, newlines, err = r.start(c, v, key); err != nil {
			return err
		}
		r.offsets[key] = offset
		if newlines > 0 {
			err = chunk(0, nil, &heddlev1.LogNote_Elsewhere{End: offset, Newlines: newlines})
		} else if offset >= end {
			err = chunk(offset, nil, nil)
		}
		if err != nil {
			return err
		}
	}
	for offset < end {
		data, next, err := c.read(v.file, offset, end, newBuffer, r.query.Follow)
		if !r.query.Follow && c.replaced(v) {
			return errChanged
		}
		if err == nil && data == nil {
			err = chunk(offset, nil, &heddlev1.LogNote_Elsewhere{End: next})
		} else if err == nil {
			err = chunk(offset, data, nil)
		}
		if err != nil {
			return err
		}
		offset, r.offsets[key] = next, next
	}
	return nil
}

// start returns where to begin in a file, and how many newlines of a tail must be looked for in the store.
func (r *reader) start(c *container, v view, key string) (offset, newlines int64, err error) {
	size := v.size
	if !r.first {
		size = 0
	}
	offset, newlines = r.query.Start(key, size)
	return query.SeekBack(offset, newlines, func(end int64) (int64, []byte, error) {
		c.mu.Lock()
		start, _, local := v.extent(end - 1)
		local, stored := local && !c.removed, v.Stored
		c.mu.Unlock()
		if !local {
			return min(max(start, stored), end), nil, nil
		}
		start = max(start, end-aggregate.BlockBytes)
		data, _, err := c.read(v.file, start, end, newBuffer, false)
		if data == nil {
			return end, nil, err
		}
		return start, data, err
	})
}

// newBuffer never reuses one, since gRPC may hold a message after sending it.
func newBuffer(size int64) []byte { return make([]byte, min(size, aggregate.BlockBytes)) }
