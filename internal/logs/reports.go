package logs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/storage"
)

const (
	// reportSuffix holds the version of the stored format, which is a bare JobReport.
	reportSuffix = ".v1"
	savePatience = 10 * time.Second
)

// Reports are MapReduce jobs' reports. A running job's is in memory until it is saved.
type Reports struct {
	store      *Store
	unfinished unfinished
	// unsaved holds a *heddlev1.JobReport by ids.App.
	unsaved sync.Map
}

func (r *Reports) dir() string            { return path.Join(r.store.root, "_reports") }
func (r *Reports) path(id ids.App) string { return path.Join(r.dir(), id.String()+reportSuffix) }

// Publish replaces a job's report. The last one is saved at once,
// since a later attempt learns from it that the job was committed.
func (r *Reports) Publish(id ids.App, report *heddlev1.JobReport) {
	r.unsaved.Store(id, report)
	if report.FinishedAtMs != 0 {
		r.Save(id)
	}
}

// Get returns the report of a job, running or finished. It must not be changed.
func (r *Reports) Get(ctx context.Context, id ids.App) (*heddlev1.JobReport, error) {
	if report, ok := r.unsaved.Load(id); ok {
		return report.(*heddlev1.JobReport), nil
	}
	content, err := storage.ReadFile(ctx, r.store.fs, r.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, status.Errorf(codes.NotFound, "%s has published no MapReduce report, or it was dropped to make room in the log store", id)
	} else if err != nil {
		return nil, err
	}
	report := &heddlev1.JobReport{}
	return report, proto.Unmarshal(content, report)
}

// Unsaved reports whether Save has anything to do.
func (r *Reports) Unsaved(id ids.App) bool {
	_, ok := r.unsaved.Load(id)
	return ok
}

// Save stores a job's report. If that fails, it stays in memory for the next try.
func (r *Reports) Save(id ids.App) {
	report, ok := r.unsaved.Load(id)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), savePatience)
	defer cancel()
	r.unfinished.RLock()
	defer r.unfinished.RUnlock()
	content, err := proto.Marshal(report.(*heddlev1.JobReport))
	if err == nil {
		err = r.store.write(ctx, r.path(id), func() string { return "" }, bytes.NewReader(content))
	}
	if err != nil {
		r.store.config.Log.Warn("cannot store a job's report; will try again", zap.Stringer("app", id), zap.Error(err))
		return
	}
	r.unsaved.CompareAndDelete(id, report)
}

// SaveAll stores every report that is still in memory. A running job publishes its own again.
func (r *Reports) SaveAll() {
	for id := range r.unsaved.Range {
		r.Save(id.(ids.App))
	}
}

func (r *Reports) each(ctx context.Context, visit func(app ids.App, file storage.Entry) error) error {
	files, err := r.store.entries(ctx, r.dir())
	for _, file := range files {
		if app, notApp := ids.ParseApp(strings.TrimSuffix(path.Base(file.Path), reportSuffix)); notApp == nil {
			err = errors.Join(err, visit(app, file))
		}
	}
	return err
}
