package image

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
)

// bind is a host path that appears in a container.
type bind struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	Writable bool   `json:"writable,omitempty"`
	// Optional leaves it out if the account cannot reach it.
	Optional bool `json:"optional,omitempty"`
}

// Mounts are the host paths that the operator shows to every container in an image, each at its own path.
type Mounts []bind

// ParseMounts reads entries of the form PATH, PATH:rw or PATH:ro.
func ParseMounts(entries []string) (Mounts, error) {
	var mounts Mounts
	for _, entry := range entries {
		path, mode, _ := strings.Cut(entry, ":")
		if checkTarget(path) != nil || mode != "" && mode != "ro" && mode != "rw" {
			return nil, fmt.Errorf("mounts: %q must be an absolute path, not / and outside /dev, /proc and /sys, with an optional :ro", entry)
		}
		path = filepath.Clean(path)
		mounts = append(mounts, bind{Source: path, Target: path, Writable: mode != "ro", Optional: true})
	}
	return mounts, nil
}

func within(dir, path string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// allows goes by the innermost entry that holds path. Each entry's own path is first passed through locate.
func (m Mounts) allows(path string, writable bool, locate func(string) string) bool {
	allowed, longest := false, 0
	for _, mount := range m {
		if dir := locate(mount.Source); within(dir, path) && len(dir) > longest {
			allowed, longest = mount.Writable || !writable, len(dir)
		}
	}
	return allowed
}

// grant returns the binds that a container's own request needs. Links are followed with the account's rights.
func (m Mounts) grant(wanted *heddlev1.Mount, as account.Account, workDir string) ([]bind, error) {
	source, target := filepath.Clean(wanted.Source), filepath.Clean(wanted.Target)
	if !filepath.IsAbs(source) {
		return []bind{{Source: filepath.Join(workDir, source), Target: target}}, nil
	}
	var real string
	if err := as.Do(func() (err error) { real, err = resolve(source); return err }); err != nil {
		return nil, fmt.Errorf("cannot mount %s as the account %q: %w", source, as.Name, err)
	}
	followed := func(path string) string {
		path, _ = resolve(path)
		return path
	}
	if !m.allows(real, wanted.Writable, followed) {
		access := "read"
		if wanted.Writable {
			access = "write"
		}
		return nil, fmt.Errorf("this node does not let a container in an image %s %s: add it, or a directory above it, to mounts in nm.yaml", access, real)
	}
	if wanted.Target != "" {
		return []bind{{Source: real, Target: target, Writable: wanted.Writable}}, nil
	}
	if !m.allows(source, wanted.Writable, filepath.Clean) {
		return nil, fmt.Errorf("%s leads to %s through a link that a container in an image cannot see: use the second path", source, real)
	}
	return nil, nil
}

// resolve follows the links in a path whose end may not exist yet.
func resolve(path string) (string, error) {
	real, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		real, err = resolve(filepath.Dir(path))
		real = filepath.Join(real, filepath.Base(path))
	}
	if err != nil {
		return path, err
	}
	return real, nil
}
