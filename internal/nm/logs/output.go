package logs

import (
	"os"
	"syscall"

	"heddle/internal/ids"
)

// HoldOutput keeps a running container's stdout and stderr in sight, even if it deletes them and goes
// on writing. It takes over the files that it is given, and without any it opens them.
func (l *Collector) HoldOutput(id ids.Container, files ...*os.File) {
	l.mu.Lock()
	c := l.running[id]
	l.mu.Unlock()
	if c == nil {
		return
	}
	if len(files) == 0 {
		files = c.openOutput()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output = append(c.output, files...)
}

func (c *container) openOutput() (files []*os.File) {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return nil
	}
	defer root.Close()
	for _, name := range []string{"stdout", "stderr"} {
		if handle, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0); err == nil {
			files = append(files, handle)
		}
	}
	return files
}

func (c *container) releaseOutput() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, handle := range c.output {
		handle.Close()
	}
	c.output = nil
}

// hidesMoreThan reports whether output that has left the log directory takes more than limit.
func (c *container) hidesMoreThan(limit int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var hidden int64
	for _, handle := range c.output {
		if info, err := handle.Stat(); err == nil && c.owns(info) && !c.lists(inodeOf(info)) {
			hidden += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return hidden > limit
}

func (c *container) lists(inode uint64) bool {
	for _, f := range c.files {
		if f.Inode == inode {
			return true
		}
	}
	return false
}
