// Package logs is the ResourceManager's side of the log store, which holds
// containers' logs, users' uploaded files and MapReduce's reports.
//
// Reading joins the store with what nodes still hold into one answer. Writing
// goes through room, which keeps the store off the space that the state needs:
// when it is short, the user who holds most loses their oldest files. A log
// that is dropped leaves an empty file, so that readers can say what is missing.
package logs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
	"heddle/internal/resource"
	"heddle/internal/storage"
)

// Config describes a log store.
type Config struct {
	// Location is where the store is. Empty means beneath StateDir.
	Location string
	// StateDir holds the ResourceManager's state, and uploads while they arrive.
	StateDir string
	// Size is the most that the store holds. With 0 it is half of the disk, if
	// that is the state's disk, and otherwise has no limit.
	Size                       resource.Size
	Retention, ReportRetention time.Duration
	Apps                       Apps
	Log                        *zap.Logger
}

// Apps is what the store must know of applications to decide what may go.
type Apps interface {
	// Live lists the applications that have not ended.
	Live(ctx context.Context) ([]*heddlev1.App, error)
	// User is empty for an application that is not known.
	User(ctx context.Context, id ids.App) string
}

// Store is a cluster's log store.
type Store struct {
	Uploads *Uploads
	Reports *Reports

	config Config
	fs     storage.FS
	root   string
	room   *room
}

// DefaultLocation is where the store is if none is configured.
func DefaultLocation(stateDir string) string { return filepath.Join(stateDir, "logs") }

// Open fails now if the store cannot be written. The caller closes it.
func Open(ctx context.Context, config Config) (*Store, error) {
	shared, root, err := storage.Resolve(cmp.Or(config.Location, DefaultLocation(config.StateDir)))
	if err != nil {
		return nil, fmt.Errorf("log store: %w", err)
	}
	s := &Store{config: config, fs: shared.Private(), root: path.Clean(root)}
	if err = s.mark(ctx); err == nil {
		s.room, err = newRoom(s)
	}
	if err != nil {
		shared.Close()
		return nil, fmt.Errorf("the log store %s cannot be used: %w", shared.URL(root), err)
	}
	s.Uploads, s.Reports = newUploads(s), &Reports{store: s}
	return s, nil
}

// Files returns the store's file system and its root, for the history, which lies beside the logs.
func (s *Store) Files() (storage.FS, string) { return s.fs, s.root }

// Close releases the store's connections.
func (s *Store) Close() error { return s.fs.Close() }

// mark lets nodes recognise the store. Until then they send their logs through the ResourceManager.
func (s *Store) mark(ctx context.Context) error {
	marker := aggregate.MarkerPath(s.root)
	_, err := s.fs.Stat(ctx, marker)
	if errors.Is(err, fs.ErrNotExist) {
		err = storage.WriteFile(ctx, s.fs, marker, strings.NewReader("Heddle keeps aggregated logs here.\n"))
	}
	return err
}

// NodeLocation is where nodes may write for themselves. It is empty for a store
// on the state's disk, where only the ResourceManager can tell whether there is room.
func (s *Store) NodeLocation() string {
	if s.room.sharesStateDisk {
		return ""
	}
	return s.fs.URL(s.root)
}

// Put stores an aggregate that a node sends, durably. One that can never fit is dropped.
// If the store is only full for now, Put fails, and the node keeps its copy.
func (s *Store) Put(ctx context.Context, appID, nodeID, name string, r io.Reader) error {
	app, err := ids.ParseApp(appID)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	file, err := aggregate.Path(s.root, app, nodeID, name)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	err = s.write(ctx, file, func() string { return s.config.Apps.User(ctx, app) }, r)
	if short, ok := errors.AsType[noRoom](err); !ok || !short.tooLarge {
		return err
	}
	if _, err := io.Copy(io.Discard, r); err != nil {
		return err
	}
	s.config.Log.Warn("dropped logs that are too large for the log store", zap.Stringer("app", app), zap.String("node", nodeID))
	return s.empty(ctx, file)
}

// write stores a file if there is room for it, or room can be made.
func (s *Store) write(ctx context.Context, file string, user func() string, content io.Reader) error {
	claim := s.room.claim(ctx, user)
	err := storage.WriteFile(ctx, s.fs, file, io.TeeReader(content, claim))
	claim.end(err == nil)
	return err
}

// empty leaves an aggregate's name in its place, to show that it was dropped.
func (s *Store) empty(ctx context.Context, file string) error {
	return storage.WriteFile(ctx, s.fs, file, strings.NewReader(""))
}

// Owner returns whose logs these are, or fs.ErrNotExist if there are none.
// It is empty if every node that stored some had lost its record of the user.
func (s *Store) Owner(ctx context.Context, appID string) (string, error) {
	app, err := ids.ParseApp(appID)
	if err != nil {
		return "", err
	}
	files, err := s.entries(ctx, aggregate.AppDir(s.root, app))
	if err != nil {
		return "", err
	}
	return s.ownerOf(ctx, files)
}

func (s *Store) ownerOf(ctx context.Context, files []storage.Entry) (string, error) {
	err := fmt.Errorf("no logs are stored: %w", fs.ErrNotExist)
	for _, file := range files {
		if file.Size == 0 || aggregate.NodeKeyOf(file.Path) == "" {
			continue
		}
		switch part := s.openPart(ctx, file); {
		case part.err == nil && part.index.User != "":
			return part.index.User, nil
		case err != nil:
			err = part.err
		}
	}
	return "", err
}

// entries lists a directory that need not exist.
func (s *Store) entries(ctx context.Context, dir string) ([]storage.Entry, error) {
	entries, err := s.fs.List(ctx, dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the log store cannot be read: %w", err)
	}
	return entries, nil
}

// list returns an application's aggregates by aggregate.NodeKey.
func (s *Store) list(ctx context.Context, app ids.App) (map[string][]storage.Entry, error) {
	files, err := s.entries(ctx, aggregate.AppDir(s.root, app))
	byNode := map[string][]storage.Entry{}
	for _, file := range files {
		if key := aggregate.NodeKeyOf(file.Path); key != "" {
			byNode[key] = append(byNode[key], file)
		}
	}
	return byNode, err
}
