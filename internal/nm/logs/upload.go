package logs

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/api/heddlev1/heddlerpc"
	"heddle/internal/logs/aggregate"
	"heddle/internal/logs/query"
	"heddle/internal/retry"
)

var uploadRetry = retry.Policy{First: time.Second, Max: time.Minute}

// Connect says where logs go: to logStore if it is set and this node can reach
// it, and otherwise through rm. It repeats each application's status.
func (l *Collector) Connect(logStore string, rm heddlerpc.NodeServiceClient) {
	var statuses []*heddlev1.LogStatus
	l.mu.Lock()
	l.target = &target{logStore: logStore, rm: rm, nodeID: l.config.NodeID, logger: l.config.Logger}
	for _, a := range l.apps {
		if a.retryAt = (time.Time{}); a.status != nil {
			statuses = append(statuses, a.status)
		}
	}
	l.mu.Unlock()
	for _, status := range statuses {
		l.config.OnStatus(status)
	}
	signal(l.wake)
}

// Flush tries once to upload all that is new, for a node that is about to stop.
func (l *Collector) Flush(ctx context.Context) {
	l.awaitUploads(ctx)
	for _, a := range l.claimUploads(true) {
		go l.upload(ctx, a)
	}
	l.awaitUploads(ctx)
}

// UploadEnded brings forward the uploads that would give back room: those of containers that have ended.
func (l *Collector) UploadEnded() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.apps {
		if len(a.containers) > a.running || len(a.retired) > 0 {
			a.rollAt = time.Time{}
		}
	}
	signal(l.wake)
}

func (l *Collector) awaitUploads(ctx context.Context) {
	l.mu.Lock()
	var underWay []chan struct{}
	for _, a := range l.apps {
		if a.uploading != nil {
			underWay = append(underWay, a.uploading)
		}
	}
	l.mu.Unlock()
	for _, done := range underWay {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// claimUploads returns the applications that are due, each of which must be passed to upload.
func (l *Collector) claimUploads(all bool) (claimed []*app) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, a := range l.apps {
		due := a.finished && a.running == 0 || now.After(a.rollAt) || a.endedBytes > int64(l.config.ContainerCap)
		if l.target != nil && a.uploading == nil && (all || due && now.After(a.retryAt)) {
			a.uploading = make(chan struct{})
			claimed = append(claimed, a)
		}
	}
	return claimed
}

// batch is the content of one aggregate.
type batch struct {
	user, name string
	containers []share
	endedBytes int64
}

// share is a container's part of a batch.
type share struct {
	*container
	ended bool
	// news are the files that the store does not wholly have.
	news []view
}

func (l *Collector) upload(ctx context.Context, a *app) {
	var err error
	select {
	case l.slots <- struct{}{}:
		err = l.uploadNews(ctx, a)
		<-l.slots
	case <-ctx.Done():
		err = ctx.Err()
	}
	report := &heddlev1.LogStatus{AppId: a.id.String(), State: heddlev1.LogStatus_RUNNING}
	l.mu.Lock()
	if err != nil {
		report.State, report.Diagnostics = heddlev1.LogStatus_RUNNING_WITH_FAILURE, strings.ToValidUTF8(status.Convert(err).Message(), "?")
		a.failures++
		a.retryAt = time.Now().Add(uploadRetry.Delay(a.failures))
	} else if a.failures, a.rollAt = 0, time.Now().Add(l.config.RollInterval); l.apps[a.id] != a {
		report.State = heddlev1.LogStatus_SUCCEEDED
	}
	a.status = report
	l.mu.Unlock()
	if err == nil || ctx.Err() == nil {
		if err != nil {
			l.config.Logger.Warn("cannot upload logs; they stay here until a retry succeeds", zap.Stringer("app", a.id), zap.Error(err))
		}
		l.config.OnStatus(report)
	}
	l.mu.Lock()
	close(a.uploading)
	a.uploading = nil
	l.mu.Unlock()
	signal(l.wake)
}

func (l *Collector) uploadNews(ctx context.Context, a *app) error {
	l.mu.Lock()
	target := l.target
	b := &batch{user: a.user, name: aggregate.PartName(a.startedAtMs, a.parts+1), endedBytes: a.endedBytes}
	for _, id := range slices.SortedFunc(maps.Keys(a.containers), query.CompareContainers) {
		b.containers = append(b.containers, share{container: a.containers[id], ended: l.running[id] == nil})
	}
	l.mu.Unlock()
	anything := false
	for i := range b.containers {
		s := &b.containers[i]
		if err := l.refresh(s.container); err != nil {
			return err
		}
		s.news = slices.DeleteFunc(s.views(), func(v view) bool { return v.listedInAggregate && v.size <= v.stored })
		anything = anything || len(s.news) > 0
	}
	if anything {
		write := func(out io.Writer) error { return b.write(aggregate.NewWriter(out, b.user, l.config.NodeID)) }
		if err := target.store(ctx, a.id, b.name, write); err != nil {
			l.failed.Add(1)
			return err
		}
		l.succeeded.Add(1)
	}
	l.commit(a, b, anything)
	return nil
}

func (b *batch) write(w *aggregate.Writer) error {
	var buffer []byte
	reuse := func(size int64) []byte {
		size = min(size, aggregate.BlockBytes)
		buffer = slices.Grow(buffer[:0], int(size))
		return buffer[:size]
	}
	for _, s := range b.containers {
		if len(s.news) == 0 {
			continue
		}
		for i := range s.news {
			if err := s.writeFile(w, &s.news[i], reuse); err != nil {
				return err
			}
		}
		if err := w.EndContainer(s.id.String()); err != nil {
			return err
		}
	}
	return w.Close()
}

func (s share) writeFile(w *aggregate.Writer, v *view, buffer func(int64) []byte) error {
	for offset := v.stored; offset < v.size; {
		data, next, err := s.read(v.file, offset, v.size, buffer, true)
		if errors.Is(err, errChanged) && !s.ended {
			v.size = offset // The next part goes on from here.
			break
		}
		if err == nil && data != nil {
			err = w.Block(offset, data)
		}
		if err != nil {
			return err
		}
		offset = next
	}
	w.EndFile(v.name, v.size, v.modifiedAtMs)
	return nil
}

// commit notes that a batch is durable, and removes the containers that it completed.
func (l *Collector) commit(a *app, b *batch, newPart bool) {
	for _, s := range b.containers {
		s.mu.Lock()
		for _, v := range s.news {
			v.Stored, v.Listed = v.size, true
		}
		s.removed = s.ended
		s.mu.Unlock()
	}
	retired, done := l.retire(a, b, newPart)
	if done {
		l.removeDir(a.dir + trashSuffix)
	} else if (newPart || len(retired) > 0) && l.save(a) {
		for _, name := range retired {
			l.removeDir(filepath.Join(a.dir, name))
		}
		l.mu.Lock()
		a.retired = nil
		l.mu.Unlock()
	}
}

// retire forgets a batch's ended containers, and the application if it is done.
func (l *Collector) retire(a *app, b *batch, newPart bool) (retired []string, done bool) {
	a.saving.Lock()
	defer a.saving.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.endedBytes -= b.endedBytes; newPart {
		a.parts++
	}
	for _, s := range b.containers {
		if s.ended {
			delete(a.containers, s.id)
			a.retired = append(a.retired, s.id.String())
		}
	}
	if !a.finished || len(a.containers) > 0 {
		return slices.Clone(a.retired), false
	}
	delete(l.apps, a.id)
	// One rename, so that a crash cannot leave half of the logs to be uploaded over the whole.
	if err := os.Rename(a.dir, a.dir+trashSuffix); err != nil {
		l.config.Logger.Warn("cannot remove logs that are stored", zap.Error(err))
	}
	return nil, true
}
