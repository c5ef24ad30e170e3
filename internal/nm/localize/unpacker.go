package localize

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"
)

type kind byte

const (
	regular kind = iota
	directory
	symlink
	hardLink
	// special is a device or a pipe, which is left out.
	special
)

// member is one entry of an archive.
type member struct {
	name     string
	kind     kind
	mode     fs.FileMode
	uid, gid int
	modified time.Time
	// target is what a symbolic link points to, or the earlier member that a hard link repeats.
	target  string
	content io.Reader
}

// unpacker writes members beneath a directory, as GNU tar would. It follows their
// links itself, so that nothing is ever written through one.
type unpacker struct {
	root   *os.Root
	budget budget
	buffer []byte
	// isLayer makes it part of an image's root: members keep their owners and
	// permissions, and absolute links start at its top. Otherwise all is read-only.
	isLayer bool
	// kinds has everything written so far, and links the targets of the symbolic links.
	kinds map[string]kind
	links map[string]string
	// entries counts the members so far, and indexBytes the length of their names and targets.
	entries, indexBytes int
}

func newUnpacker(ctx context.Context, dir string, allowed *allowance) (*unpacker, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &unpacker{
		root: root, budget: budget{ctx: ctx, allowed: allowed}, buffer: make([]byte, 256<<10),
		kinds: map[string]kind{".": directory}, links: map[string]string{},
	}, nil
}

func (u *unpacker) close() {
	u.root.Close()
	// A program in the archive cannot be run while a fork still holds it open, so let those finish.
	syscall.ForkLock.RLock()
	syscall.ForkLock.RUnlock() //nolint:staticcheck,gocritic // Only a barrier: holding it would stall every launch.
}

func (u *unpacker) add(m member) error {
	name, err := u.admit(m)
	if err != nil {
		return err
	}
	switch m.kind {
	case directory:
		if err := u.makeDir(name); err != nil {
			return err
		}
		return u.keepRights(name, m)
	case hardLink:
		return u.link(name, m)
	case symlink:
		if m.target == "" {
			return fmt.Errorf("the archive's link %q points to nothing", m.name)
		}
		return u.symlink(name, m.target)
	case special:
		return u.claim(name, special)
	}
	return u.writeFile(name, m)
}

// admit returns where a member goes, once the directories above it exist.
func (u *unpacker) admit(m member) (string, error) {
	if err := u.count(len(m.name) + len(m.target)); err != nil {
		return "", err
	}
	if len(m.target) >= maxPathBytes || strings.ContainsRune(m.name+m.target, 0) {
		return "", fmt.Errorf("the archive's entry %.100q has a NUL byte in its name, or a target of %d bytes or more", m.name, maxPathBytes)
	}
	name, err := u.locate(m.name)
	if err != nil {
		return "", err
	}
	return name, u.makeParent(path.Dir(name))
}

// locate returns the path within the tree that a name leads to. Like tar, it drops a leading slash.
func (u *unpacker) locate(written string) (string, error) {
	name := path.Clean(strings.TrimLeft(written, "/"))
	if climbs(name) {
		return "", fmt.Errorf("the archive's entry %q lies outside its directory", written)
	}
	if err := checkLength(name); err != nil {
		return "", err
	}
	dir := path.Dir(name)
	if u.kinds[dir] != directory {
		var ok bool
		if dir, ok = u.follow(".", dir, new(int)); !ok || dir == "/" {
			if err := u.budget.spend(0); err != nil {
				return "", err
			}
			return "", fmt.Errorf("the archive's entry %q lies outside its directory, behind a link", written)
		}
	}
	// A copy, since a tar's names are parts of headers that may be far larger.
	name = strings.Clone(path.Join(dir, path.Base(name)))
	return name, checkLength(name)
}

func climbs(clean string) bool { return clean == ".." || strings.HasPrefix(clean, "../") }

func checkLength(name string) error {
	if len(name) > maxPathBytes || strings.Count(name, "/") >= maxDepth {
		return fmt.Errorf("the archive has a path of more than %d bytes or %d levels", maxPathBytes, maxDepth)
	}
	for part := range strings.SplitSeq(name, "/") {
		if len(part) > maxNameBytes {
			return fmt.Errorf("the archive's entry %.100q has a name of more than %d bytes", name, maxNameBytes)
		}
	}
	return nil
}

func (u *unpacker) count(indexBytes int) error {
	u.entries, u.indexBytes = u.entries+1, u.indexBytes+indexBytes
	switch {
	case u.entries > maxEntries:
		return errManyEntries
	case u.indexBytes > maxIndexBytes:
		return errLargeIndex
	}
	return u.budget.spend(entryCost)
}

// claim makes room for a member. It replaces an earlier one of its name, unless that is a directory with something in it.
func (u *unpacker) claim(name string, as kind) error {
	if earlier, known := u.kinds[name]; known && earlier != special {
		err := u.root.Remove(name)
		if name == "." || errors.Is(err, syscall.ENOTEMPTY) {
			return bothKinds(name)
		}
		if err != nil {
			return err
		}
	}
	delete(u.links, name)
	u.kinds[name] = as
	return nil
}

func bothKinds(name string) error {
	return fmt.Errorf("the archive has %q both as a directory and as something else", name)
}

// makeParent makes a directory that the archive implies without listing it.
func (u *unpacker) makeParent(name string) error {
	if earlier, known := u.kinds[name]; known {
		if earlier != directory {
			return bothKinds(name)
		}
		return nil
	}
	if err := u.count(len(name)); err != nil {
		return err
	}
	if err := u.makeParent(path.Dir(name)); err != nil {
		return err
	}
	return u.makeDir(name)
}

func (u *unpacker) makeDir(name string) error {
	if u.kinds[name] == directory {
		return nil
	}
	if err := u.claim(name, directory); err != nil {
		return err
	}
	return errors.Join(u.root.Mkdir(name, 0o755), u.root.Chmod(name, 0o755))
}

func (u *unpacker) symlink(name, target string) error {
	if err := u.claim(name, symlink); err != nil {
		return err
	}
	u.links[name] = strings.Clone(target)
	return u.root.Symlink(target, name)
}

func (u *unpacker) link(name string, m member) error {
	original, err := u.locate(m.target)
	as, known := u.kinds[original]
	switch {
	case known && original == name:
		return nil // tar writes this for a file that it was given twice
	case err != nil || !known || as == directory:
		return fmt.Errorf("the archive's hard link %q points to %q, which is not one of its files", m.name, m.target)
	case as == symlink:
		return u.symlink(name, u.links[original])
	}
	if err := u.claim(name, as); err != nil || as == special {
		return err
	}
	if err = u.root.Link(original, name); errors.Is(err, syscall.EMLINK) {
		return fmt.Errorf("the archive has more hard links to %q than this node's file system allows", m.target)
	}
	return err
}

func (u *unpacker) writeFile(name string, m member) error {
	if err := u.claim(name, regular); err != nil {
		return err
	}
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o444)
	switch {
	case u.isLayer:
		mode, err = m.mode, file.Chown(m.uid, m.gid)
	case m.mode&0o111 != 0:
		mode = 0o555
	}
	// Python uses a compiled module only if its source still has the same time.
	err = errors.Join(err, u.copy(file, m.content), file.Chmod(mode), file.Close(), u.root.Chtimes(name, m.modified, m.modified))
	if err != nil {
		return fmt.Errorf("unpack %q: %w", name, err)
	}
	return nil
}

// copy counts what it copies, and tells a fault of the archive from one of the disk.
func (u *unpacker) copy(to io.Writer, from io.Reader) error {
	for u.budget.to = to; ; {
		n, readErr := from.Read(u.buffer)
		if _, err := u.budget.Write(u.buffer[:n]); err != nil || errors.Is(readErr, io.EOF) {
			return err
		}
		if readErr != nil {
			return damaged(readErr)
		}
	}
}

func (u *unpacker) keepRights(name string, m member) error {
	if !u.isLayer {
		return nil
	}
	return errors.Join(u.root.Lchown(name, m.uid, m.gid), u.root.Chmod(name, m.mode))
}

// checkLinks refuses a relative link that climbs out, also by way of other links. An absolute
// one, such as a virtual environment's to /usr/bin/python3, gives a container nothing it lacked.
func (u *unpacker) checkLinks() error {
	for name, target := range u.links {
		_, ok := u.follow(path.Dir(name), target, new(int))
		if err := u.budget.spend(0); err != nil {
			return err
		}
		if !ok {
			return fmt.Errorf("the archive's link %q points to %q, which lies outside its directory or never ends", name, target)
		}
	}
	return nil
}

// follow resolves target from dir as the kernel will. The result is "/" for anything on the host.
// Each step is charged to the budget, since a small archive can ask for very many.
func (u *unpacker) follow(dir, target string, hops *int) (string, bool) {
	const maxHops = 40
	if *hops++; *hops > maxHops || path.IsAbs(target) && !u.isLayer {
		return "/", *hops <= maxHops
	}
	if path.IsAbs(target) {
		dir = "."
	}
	for step := range strings.SplitSeq(target, "/") {
		next := path.Join(dir, step)
		if climbs(next) || u.budget.spend(int64(len(dir)+len(step))) != nil {
			return "", false
		}
		if onward, isLink := u.links[next]; isLink {
			var ok bool
			if next, ok = u.follow(dir, onward, hops); !ok || next == "/" {
				return next, ok
			}
		}
		dir = next
	}
	return dir, true
}
