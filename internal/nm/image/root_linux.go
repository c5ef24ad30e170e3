package image

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"heddle/internal/nm/container"
	"heddle/internal/nm/dirs"
)

// enterBundle moves this thread, for good, into a bundle's directory and a mount namespace of its own.
func enterBundle(bundle string) error {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("keep mounts from the host: %w", err)
	}
	// Told that it is rootless, runc leaves read-only cgroups alone, so the container stays in the node's.
	if err := unix.MountSetattr(unix.AT_FDCWD, cgroupRoot, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("make %s read-only: %w", cgroupRoot, err)
	}
	return unix.Chdir(bundle)
}

// probe mounts an empty image.
func probe(bundle string) (err error) {
	defer os.RemoveAll(bundle)
	if err := errors.Join(os.RemoveAll(bundle), makeBundle(bundle), dirs.Make(filepath.Join(bundle, stateDir), 0o700)); err != nil {
		return err
	}
	container.OnThrowawayThread(func() {
		if err = enterBundle(bundle); err == nil {
			err = mountLayers([]string{stateDir})
		}
		if err == nil {
			err = unix.Unmount(rootDir, unix.MNT_DETACH)
		}
	})
	return err
}

// assemble makes the container's root file system.
func (p *plan) assemble() error {
	// Sources are taken first, as one may hold the bundle.
	var trees []*tree
	for _, b := range p.Binds {
		t, err := p.clone(b)
		if err != nil && !b.Optional {
			return fmt.Errorf("mount %s as the account %q: %w", b.Source, p.Account.Name, err)
		}
		if err == nil {
			trees = append(trees, t)
		}
	}
	if err := mountLayers(p.Layers); err != nil {
		return err
	}
	if err := p.writeEtc(); err != nil {
		return err
	}
	root, err := unix.Open(rootDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// Every mount point is made before any host directory is there, so an image's links cannot make root write in one.
	for _, step := range []func(*tree, int) error{(*tree).makePlace, (*tree).attach} {
		for _, t := range trees {
			if err := step(t, root); err != nil {
				return fmt.Errorf("mount %s at %s: %w", t.Source, t.Target, err)
			}
		}
	}
	return nil
}

func fdPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func mountLayers(layers []string) error {
	// The options must fit in a page, so each layer goes by a descriptor.
	names := make([]string, len(layers))
	for i, dir := range layers {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open the layer %s: %w", dir, err)
		}
		defer unix.Close(fd)
		names[i] = fdPath(fd)
	}
	// Without volatile, the end of each container would sync the whole disk. With xino, all files have one device number.
	options := "volatile,index=off,xino=auto,upperdir=" + upperDir + ",workdir=" + workDir + ",lowerdir=" + strings.Join(names, ":")
	if err := unix.Mount("overlay", rootDir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount the layers: %w", err)
	}
	return nil
}

// writeEtc gives the image the host's name resolution, and the account, without which Java and others do not start.
func (p *plan) writeEtc() error {
	etc, err := os.OpenRoot(rootDir + "/etc")
	if err != nil {
		return err
	}
	defer etc.Close()
	as := p.Account
	files := map[string][]byte{
		"passwd": append(fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/sh\n", as.Name, as.UID, as.GID, p.Home), readSmall(etc.FS(), "passwd")...),
		"group":  append(readSmall(etc.FS(), "group"), fmt.Sprintf("\n%s:x:%d:\n", as.Name, as.GID)...),
	}
	for _, name := range []string{"hosts", "resolv.conf"} {
		files[name] = readSmall(os.DirFS("/etc"), name)
	}
	for name, content := range files {
		if err := errors.Join(etc.RemoveAll(name), etc.WriteFile(name, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// readSmall returns nothing for a file that is missing.
func readSmall(files fs.FS, name string) []byte {
	file, err := files.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxDocumentBytes))
	return content
}

// tree is a bind that is not yet attached.
type tree struct {
	bind
	fd    int
	isDir bool
}

// clone opens a source with the account's rights, so that no mount leads past a directory that it could not enter.
func (p *plan) clone(b bind) (*tree, error) {
	var source int
	err := p.Account.Do(func() (err error) {
		source, err = unix.Openat2(unix.AT_FDCWD, b.Source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer unix.Close(source)
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return nil, err
	}
	t := &tree{bind: b, isDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR}
	if t.fd, err = unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH); err != nil {
		return nil, err
	}
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	if !b.Writable {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	return t, unix.MountSetattr(t.fd, "", unix.AT_RECURSIVE|unix.AT_EMPTY_PATH, attributes)
}

// openIn follows an image's links as its container will.
func openIn(root int, path string, flags, mode uint64) (fd int, err error) {
	how := &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Mode: mode, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// The kernel gives up on ".." whenever something is mounted or renamed anywhere on the host.
	for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR); {
		fd, err = unix.Openat2(root, path, how)
	}
	return fd, err
}

func (t *tree) makePlace(root int) error { return makeIn(root, t.Target, t.isDir) }

func makeIn(root int, path string, isDir bool) error {
	fd, err := openIn(root, path, unix.O_PATH, 0)
	if err == nil {
		return unix.Close(fd)
	}
	if !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := makeIn(root, filepath.Dir(path), true); err != nil {
		return err
	}
	parent, err := openIn(root, filepath.Dir(path), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	// It may be a link to nothing.
	_ = unix.Unlinkat(parent, filepath.Base(path), 0)
	if isDir {
		return unix.Mkdirat(parent, filepath.Base(path), 0o755)
	}
	return unix.Mknodat(parent, filepath.Base(path), unix.S_IFREG|0o644, 0)
}

func (t *tree) attach(root int) error {
	target, err := openIn(root, t.Target, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	// runc goes on to write in these as root.
	top, _ := os.Readlink(fdPath(root))
	if place, _ := os.Readlink(fdPath(target)); slices.Contains([]string{top, top + "/dev", top + "/proc", top + "/sys"}, place) {
		return errors.New("the image has a link there to a place that cannot be mounted on")
	}
	return unix.MoveMount(t.fd, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
