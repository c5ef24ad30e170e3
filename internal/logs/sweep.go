package logs

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"heddle/internal/ids"
	"heddle/internal/retry"
	"heddle/internal/storage"
)

const (
	// roomCheck is how often the store looks whether the state, or a node that writes for itself, has made room short.
	roomCheck = 5 * time.Second
	// abandonedAfter is far longer than a node lets an upload stall.
	abandonedAfter = time.Hour
)

// Maintain deletes what has expired or was abandoned, and keeps room free, until ctx ends.
func (s *Store) Maintain(ctx context.Context) {
	interval := min(time.Hour, s.config.Retention/10)
	sweepAt := time.Now().Add(min(interval, time.Minute))
	for retry.Sleep(ctx, min(interval, roomCheck)) == nil {
		var err error
		if now := time.Now(); now.After(sweepAt) {
			err, sweepAt = s.Sweep(ctx, now), now.Add(interval)
		}
		if err = errors.Join(err, s.room.clear(ctx, nil, 0)); err != nil && ctx.Err() == nil {
			s.config.Log.Warn("cannot clean up the log store", zap.Error(err))
		}
	}
}

// Sweep deletes what is no longer needed at the given time, and counts the rest.
func (s *Store) Sweep(ctx context.Context, now time.Time) error {
	live, err := s.liveApps(ctx, now)
	if err != nil {
		return err
	}
	var stored int64
	keep := func(file storage.Entry) error {
		stored += file.Size
		return nil
	}
	err = errors.Join(
		s.mark(ctx),
		s.eachApp(ctx, func(app ids.App, dir storage.Entry, files []storage.Entry) error {
			return s.sweepApp(ctx, dir, files, now, live.has[app], keep)
		}),
		s.Uploads.each(ctx, func(user string, file storage.Entry) error {
			if s.Uploads.needed(file, live.since(user), uploadKept) {
				return keep(file)
			}
			return s.Uploads.remove(ctx, file.Path)
		}),
		s.Reports.each(ctx, func(app ids.App, file storage.Entry) error {
			if live.has[app] || now.Sub(file.ModTime) < s.config.ReportRetention {
				return keep(file)
			}
			return s.fs.RemoveAll(ctx, file.Path)
		}),
		s.Uploads.unfinished.discard(ctx, s.fs, s.Uploads.dir()),
		s.Reports.unfinished.discard(ctx, s.fs, s.Reports.dir()),
	)
	s.room.recount(stored)
	return err
}

// sweepApp removes an ended application once all of its logs have expired. A live one loses only its old parts.
func (s *Store) sweepApp(ctx context.Context, dir storage.Entry, files []storage.Entry, now time.Time, live bool, keep func(storage.Entry) error) (err error) {
	expired := func(entry storage.Entry) bool { return now.Sub(entry.ModTime) > s.config.Retention }
	// An empty directory may be one that a node is uploading to.
	current := len(files) == 0 && !expired(dir) || slices.ContainsFunc(files, func(file storage.Entry) bool { return !expired(file) })
	if !live && !current {
		return errors.Join(s.fs.Discard(ctx, dir.Path), s.fs.RemoveAll(ctx, dir.Path))
	}
	// Only a directory's own time shows that nothing is being written to it.
	if s.room.own != nil && now.Sub(dir.ModTime) > abandonedAfter {
		err = s.fs.Discard(ctx, dir.Path)
	}
	for _, file := range files {
		if live && expired(file) && file.Size > 0 {
			err = errors.Join(err, s.empty(ctx, file.Path))
		} else {
			err = errors.Join(err, keep(file))
		}
	}
	return err
}
