package nm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"heddle/internal/atomicfile"
	"heddle/internal/nm/dirs"
	"heddle/internal/nm/localize"
)

// disks are the directories that containers use.
type disks struct {
	dataDir string
	local   []*disk
	cache   *localize.Cache
}

// disk is one local directory. Only the entries that Heddle names in it are touched.
type disk struct {
	dir, apps string
	lock      *os.File
	// unusable is set while it is full or failing.
	unusable atomic.Bool
}

// openDisks passes over a local directory that has failed, if there is another.
func openDisks(config *Config, hostRestarted bool, log logger) (*disks, error) {
	d := &disks{dataDir: config.DataDir}
	var failures []error
	for _, dir := range config.LocalDirs {
		local := &disk{dir: dir, apps: filepath.Join(dir, "heddle-apps")}
		err := makePassable(dir)
		if err == nil {
			err = dirs.Make(local.apps, dirs.Passable)
		}
		if err != nil {
			failures = append(failures, err)
			continue
		}
		if local.lock, err = lockDir(local.apps); err != nil {
			d.close()
			return nil, err
		}
		d.local = append(d.local, local)
	}
	if len(d.local) == 0 {
		return nil, fmt.Errorf("no local directory is usable: %w", errors.Join(failures...))
	}
	for _, failure := range failures {
		log.Warn("a local directory is left out", zap.Error(failure))
	}
	if err := errors.Join(d.openCache(config, hostRestarted), d.installBinary(config.Dev)); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *disks) cacheDisk() *disk { return d.local[0] }

func (d *disks) openCache(config *Config, hostRestarted bool) (err error) {
	dir := filepath.Join(d.cacheDisk().dir, "heddle-cache")
	if hostRestarted {
		// The cache is never synced, so a power cut may have left holes in it.
		if err := dirs.Remove(dir); err != nil {
			return err
		}
	}
	d.cache, err = localize.OpenCache(dir, localize.Limits{CacheBytes: int64(config.CacheSize), FileBytes: int64(config.MaxShippedSize)})
	return err
}

func (d *disks) close() {
	for _, local := range d.local {
		local.lock.Close()
	}
}

func (d *disks) bin() string        { return filepath.Join(d.dataDir, "runtime", "bin") }
func (d *disks) hadoopConf() string { return filepath.Join(d.dataDir, "runtime", "hadoop-conf") }
func (d *disks) logDir() string     { return filepath.Join(d.dataDir, "container-logs") }

// installBinary puts this program where every container's account can run it.
func (d *disks) installBinary(dev bool) error {
	own, err := os.Executable()
	if err != nil {
		return err
	}
	installed := filepath.Join(d.bin(), "heddle")
	fresh := installed + ".new"
	// Renaming a link over another to the same file would leave both.
	defer os.Remove(fresh)
	if err := errors.Join(dirs.Make(d.bin(), 0o755), os.RemoveAll(fresh)); err != nil {
		return err
	}
	info, err := os.Stat(own)
	if err != nil {
		return err
	}
	sameAccount := dev || os.Geteuid() != 0
	switch {
	case (sameAccount || info.Mode()&0o005 == 0o005) && os.Link(own, fresh) == nil:
	case sameAccount:
		err = os.Symlink(own, fresh)
	default:
		err = copyFile(own, fresh, 0o755)
	}
	if err != nil {
		return err
	}
	return os.Rename(fresh, installed)
}

func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = target.ReadFrom(source)
	return errors.Join(err, target.Chmod(mode), target.Close())
}

func (d *disks) writeHadoopConf(files map[string][]byte) error {
	if len(files) == 0 {
		return os.RemoveAll(d.hadoopConf())
	}
	errs := []error{dirs.Make(d.hadoopConf(), 0o755)}
	written, err := os.ReadDir(d.hadoopConf())
	errs = append(errs, err)
	for _, old := range written {
		if _, wanted := files[old.Name()]; !wanted {
			errs = append(errs, os.Remove(filepath.Join(d.hadoopConf(), old.Name())))
		}
	}
	for name, content := range files {
		errs = append(errs, atomicfile.Write(filepath.Join(d.hadoopConf(), filepath.Base(name)), content, 0o644))
	}
	return errors.Join(errs...)
}

// roots lists the directories that hold those of applications.
func (d *disks) roots() (roots []string) {
	for _, local := range d.local {
		roots = append(roots, local.apps)
	}
	return roots
}

// usable lists where applications' directories may be made. When every disk is
// bad the node gets no new grants, and those it has may as well try any.
func (d *disks) usable() []string {
	var good []string
	for _, local := range d.local {
		if !local.unusable.Load() {
			good = append(good, local.apps)
		}
	}
	if len(good) == 0 {
		return d.roots()
	}
	return good
}

// choose spreads containers over those of an application's directories that are usable.
func (d *disks) choose(appDirs []string, sequence int64) string {
	usable := d.usable()
	good := slices.DeleteFunc(slices.Clone(appDirs), func(dir string) bool { return !slices.Contains(usable, filepath.Dir(dir)) })
	if len(good) == 0 {
		good = appDirs
	}
	return good[sequence%int64(len(good))]
}
