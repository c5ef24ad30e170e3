package localize

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"heddle/internal/nm/dirs"
)

// How a layer of an image deletes what lower layers have: one name, or all of a directory's.
const (
	whiteoutPrefix = ".wh."
	opaqueMark     = ".wh..wh..opq"
)

// Layers unpacks the layers of one image, which share one allowance.
type Layers struct{ allowed *allowance }

// Layers begins an image.
func (c *Cache) Layers() Layers { return Layers{&allowance{limit: c.limits.FileBytes}} }

// Unpack makes dir a lower directory for overlayfs, and returns the digest of the layer's plain tar. It needs root.
func (l Layers) Unpack(ctx context.Context, layer io.Reader, dir string) (digest string, err error) {
	if err := dirs.Make(dir, 0o755); err != nil {
		return "", err
	}
	u, err := newUnpacker(ctx, dir, l.allowed)
	if err != nil {
		return "", err
	}
	defer u.close()
	u.isLayer = true
	var deleted []string
	sum := sha256.New()
	err = readTar(bufio.NewReaderSize(layer, 256<<10), sum, u, func(m member) error {
		if !strings.HasPrefix(path.Base(m.name), whiteoutPrefix) {
			return u.add(m)
		}
		name, err := u.admit(m)
		deleted = append(deleted, name)
		return err
	})
	for i := 0; i < len(deleted) && err == nil; i++ {
		err = u.whiteOut(deleted[i])
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}

// whiteOut hides what lower layers have, and never what this one does, wherever in the tar the mark stood.
func (u *unpacker) whiteOut(mark string) error {
	dir := path.Dir(mark)
	hidden := strings.TrimPrefix(path.Base(mark), whiteoutPrefix)
	switch own, known := u.kinds[path.Join(dir, hidden)]; {
	case u.kinds[dir] != directory || hidden == "" || hidden == "." || hidden == "..":
		return nil
	case path.Base(mark) == opaqueMark:
		return u.inDir(dir, makeOpaque)
	case known && own == directory:
		return u.inDir(path.Join(dir, hidden), makeOpaque)
	case known && own != special:
		return nil
	}
	u.kinds[path.Join(dir, hidden)] = regular
	return u.inDir(dir, func(parent *os.File) error { return makeWhiteout(parent, hidden) })
}

func (u *unpacker) inDir(name string, work func(dir *os.File) error) error {
	dir, err := u.root.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := work(dir); err != nil {
		return fmt.Errorf("record a deletion in %q for overlayfs: %w", name, err)
	}
	return nil
}

func makeOpaque(dir *os.File) error {
	return unix.Fsetxattr(int(dir.Fd()), "trusted.overlay.opaque", []byte("y"), 0)
}

func makeWhiteout(dir *os.File, name string) error {
	return unix.Mknod(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name), unix.S_IFCHR, 0)
}
