package hadoop

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"heddle/api/heddlev1"
	"heddle/internal/hadoop/site"
	"heddle/internal/storage"
)

// originFile, beside an installed configuration directory, names the directory that it was built on.
const originFile = "heddle-origin"

// Installation is a client's copy of its files.
type Installation struct {
	ConfDir string `json:"conf_dir"`
	// TokenFile lies outside ConfDir, because Spark ships all of that to its containers.
	TokenFile string `json:"token_file"`
}

// Install writes a client's files beneath root, where only their owner can read them. It
// builds on the user's own configuration in ownDir, if that is given, and leaves it as it is.
func Install(ctx context.Context, files *heddlev1.HadoopClientFiles, root, ownDir string) (Installation, error) {
	// Repeating the command in one shell starts from the same place again.
	if origin, err := os.ReadFile(filepath.Join(ownDir, "..", originFile)); err == nil && ownDir != "" {
		ownDir = string(origin)
	}
	conf, err := combineWith(ownDir, files.Conf)
	if err != nil {
		return Installation{}, err
	}
	credentials, err := withLocalAddresses(ctx, files.Credentials)
	if err != nil {
		return Installation{}, err
	}
	// Each token has a directory of its own, so that one shell's set-up does not change another's.
	name := sha256.Sum256(append([]byte(ownDir+"\x00"), files.Credentials...))
	dir := filepath.Join(root, fmt.Sprintf("%x", name[:8]))
	installed := Installation{ConfDir: filepath.Join(dir, "conf"), TokenFile: filepath.Join(dir, "token")}
	contents := map[string][]byte{installed.TokenFile: credentials, filepath.Join(dir, originFile): []byte(ownDir)}
	for name, data := range conf {
		contents[filepath.Join(installed.ConfDir, filepath.Base(name))] = data
	}
	for path, data := range contents {
		if err := storage.WriteFile(ctx, storage.Local().Private(), path, bytes.NewReader(data)); err != nil {
			return Installation{}, err
		}
	}
	return installed, nil
}

func combineWith(ownDir string, conf map[string][]byte) (map[string][]byte, error) {
	if ownDir == "" {
		return conf, nil
	}
	own, err := site.ReadDir(ownDir)
	if err == nil {
		conf, err = combine(own, conf)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot build on the Hadoop configuration in %s: %w", ownDir, err)
	}
	return conf, nil
}
