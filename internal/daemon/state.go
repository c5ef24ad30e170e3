package daemon

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"heddle/internal/config"
	"heddle/internal/history"
	"heddle/internal/logs"
	"heddle/internal/storage"
	"heddle/internal/store"
)

// Place is where a cluster's state and the older part of its history are kept.
type Place struct {
	store.Place
	// LogStore is empty for a backup, which holds the history itself.
	LogStore string
}

// StatePlace finds the state that a path stands for: a ResourceManager's
// configuration file, a state file, or else a data directory.
func StatePlace(path string) (Place, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".yaml", ".yml":
		return configuredPlace(path)
	case ".db":
		if _, err := os.Stat(filepath.Join(filepath.Dir(path), JoinTokenFile)); err == nil && filepath.Base(path) == StateFile {
			return dataDirPlace(filepath.Dir(path)), nil
		}
		return Place{Place: store.Place{File: path}}, nil
	}
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return Place{}, fmt.Errorf("%s is no directory, and is named neither like a state file (.db) nor like a configuration (.yaml)", path)
	}
	return dataDirPlace(path), nil
}

func dataDirPlace(dir string) Place {
	return Place{store.Place{File: filepath.Join(dir, StateFile)}, logs.DefaultLocation(dir)}
}

func configuredPlace(path string) (place Place, err error) {
	cfg := DefaultRMConfig()
	if err := config.Load(path, &cfg); err != nil {
		return place, err
	}
	if cfg.DataDir == "" && !cfg.Etcd.Enabled() {
		cfg.DataDir, err = DefaultDataDir("rm")
	}
	place = dataDirPlace(cfg.DataDir)
	place.Etcd, place.LogStore = cfg.Etcd, cmp.Or(cfg.LogStore, place.LogStore)
	return place, err
}

// OpenHistory opens the segments of a cluster's history. The caller closes them.
func (p Place) OpenHistory(clusterID int64, readOnly bool) (history.Shelf, io.Closer, error) {
	if p.LogStore == "" {
		shelf, err := store.OpenShelf(p.File, readOnly)
		return shelf, shelf, err
	}
	files, root, err := storage.Resolve(p.LogStore)
	if err != nil {
		return nil, nil, fmt.Errorf("log store: %w", err)
	}
	return history.DirIn(files.Private(), root, clusterID), files, nil
}
