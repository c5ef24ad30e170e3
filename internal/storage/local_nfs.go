package storage

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// An NFS client remembers that a name was missing, for up to a minute after another host has
// created it. Opening the name's directory makes the client ask the server again.

// lookUp calls find, and does not take a remembered miss for an answer.
func lookUp[T any](find func(path string) (T, error), path string) (T, error) {
	found, err := find(path)
	if (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE)) && reopenParents(path) {
		return find(path)
	}
	return found, err
}

// reopenParents reports whether any of path's directories is on NFS.
func reopenParents(path string) (reopened bool) {
	for dir := range steps(path) {
		if !isNFS(dir) {
			continue
		}
		if file, err := os.Open(dir); err == nil {
			file.Close()
			reopened = true
		}
	}
	return reopened
}

// current opens a file, which makes an NFS client drop the size and times that it remembers for as long.
func current(path string, remembered fs.FileInfo) fs.FileInfo {
	if !remembered.Mode().IsRegular() {
		return remembered
	}
	// Whoever reads the file gets any error.
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			return info
		}
	}
	return remembered
}

// unlisted reports whether a directory that remembers misses lacks the next name on the way to path.
// It reads such directories, and looks up no name that they lack.
func unlisted(path string, remembersMisses func(dir string) bool) bool {
	for dir, name := range steps(path) {
		if !remembersMisses(dir) {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name }) {
			return true
		}
	}
	return false
}

// steps yields each directory from the root down, with the name in it that leads to path.
func steps(path string) iter.Seq2[string, string] {
	return func(yield func(dir, name string) bool) {
		dir := "/"
		for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
			if !yield(dir, name) {
				return
			}
			dir = filepath.Join(dir, name)
		}
	}
}
