package logs

import (
	"context"
	"path"
	"slices"
	"time"

	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
	"heddle/internal/storage"
)

// holding is what one user has in the store.
type holding struct {
	user  string
	bytes int64
	// files are those that may be dropped, oldest first.
	files []droppable
}

type droppable struct {
	storage.Entry
	drop func(ctx context.Context, path string) error
}

func (h *holding) takeOldest() droppable {
	file := h.files[0]
	h.files, h.bytes = h.files[1:], h.bytes-file.Size
	return file
}

// holdings are by user. Reports, and logs whose owner is not known, count as one user with no name.
type holdings map[string]*holding

func (all holdings) of(user string) *holding {
	if all[user] == nil {
		all[user] = &holding{user: user}
	}
	return all[user]
}

// largest returns the greatest holding that has something to drop or is the writer's, if there is one.
func (all holdings) largest(writer *claim) (largest *holding) {
	for _, h := range all {
		if (len(h.files) > 0 || writer != nil && h.user == writer.user()) && (largest == nil || h.bytes > largest.bytes) {
			largest = h
		}
	}
	return largest
}

// survey finds who holds what. It is made afresh when room is short, so that no list of files stays in memory.
func (s *Store) survey(ctx context.Context) (users holdings, stored int64, err error) {
	live, err := s.liveApps(ctx, time.Now())
	if err != nil {
		return nil, 0, err
	}
	users = holdings{}
	add := func(user string, file storage.Entry, needed bool, drop func(context.Context, string) error) {
		h := users.of(user)
		h.bytes, stored = h.bytes+file.Size, stored+file.Size
		if !needed && file.Size > 0 {
			h.files = append(h.files, droppable{file, drop})
		}
	}
	err = s.eachApp(ctx, func(_ ids.App, _ storage.Entry, files []storage.Entry) error {
		owner, _ := s.ownerOf(ctx, files)
		for _, file := range files {
			add(owner, file, false, s.empty)
		}
		return nil
	})
	if err == nil {
		err = s.Uploads.each(ctx, func(user string, file storage.Entry) error {
			add(user, file, s.Uploads.needed(file, live.since(user), uploadGrace), s.Uploads.remove)
			return nil
		})
	}
	if err == nil {
		err = s.Reports.each(ctx, func(app ids.App, file storage.Entry) error {
			add("", file, live.has[app], s.fs.RemoveAll)
			return nil
		})
	}
	for _, h := range users {
		slices.SortStableFunc(h.files, func(a, b droppable) int { return a.ModTime.Compare(b.ModTime) })
	}
	return users, stored, err
}

// eachApp visits every application's directory.
func (s *Store) eachApp(ctx context.Context, visit func(app ids.App, dir storage.Entry, files []storage.Entry) error) error {
	return s.eachDir(ctx, aggregate.AppsDir(s.root), func(dir storage.Entry, files []storage.Entry) error {
		if app, err := ids.ParseApp(path.Base(dir.Path)); err == nil {
			return visit(app, dir, files)
		}
		return nil
	})
}

// eachDir visits the directories in parent, and returns the first failure once it has tried them all.
func (s *Store) eachDir(ctx context.Context, parent string, visit func(dir storage.Entry, files []storage.Entry) error) error {
	dirs, failure := s.entries(ctx, parent)
	for _, dir := range dirs {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !dir.IsDir {
			continue
		}
		files, err := s.entries(ctx, dir.Path)
		if err == nil {
			err = visit(dir, files)
		}
		if failure == nil {
			failure = err
		}
	}
	return failure
}

// liveApps are the applications that have not ended.
type liveApps struct {
	has map[ids.App]bool
	// oldest is when each user's oldest was submitted.
	oldest map[string]time.Time
	at     time.Time
}

func (s *Store) liveApps(ctx context.Context, now time.Time) (liveApps, error) {
	live := liveApps{map[ids.App]bool{}, map[string]time.Time{}, now}
	apps, err := s.config.Apps.Live(ctx)
	for _, app := range apps {
		id, _ := ids.ParseApp(app.Id)
		live.has[id] = true
		if submitted := time.UnixMilli(app.SubmittedAtMs); submitted.Before(live.since(app.User)) {
			live.oldest[app.User] = submitted
		}
	}
	return live, err
}

// since is the submission of the user's oldest live application, or the present if they have none.
func (l liveApps) since(user string) time.Time {
	if submitted, ok := l.oldest[user]; ok {
		return submitted
	}
	return l.at
}
