// Package storagetest holds the contract that every storage.FS must meet.
package storagetest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"heddle/internal/storage"
)

// Contract tests the file system at location, beneath which it may write.
func Contract(t *testing.T, location string) {
	for name, check := range map[string]func(*fixture){
		"Missing": missing, "Ranges": ranges, "Names": names, "List": list, "Large": large,
		"Versions": versions, "Publish": publish, "Abort": abort, "Discard": discard, "Mkdir": mkdir, "RemoveAll": removeAll,
		"DiscardFiles": discardFiles, "RemoveEmpty": removeEmpty,
	} {
		t.Run(name, func(t *testing.T) {
			store, dir, err := storage.Resolve(location + "/" + name)
			require.NoError(t, err)
			defer store.Close()
			check(&fixture{t, store, dir})
		})
	}
}

type fixture struct {
	*testing.T
	fs  storage.FS
	dir string
}

func (f *fixture) path(name string) string { return path.Join(f.dir, name) }

func (f *fixture) write(name, content string) {
	require.NoError(f, storage.WriteFile(f.Context(), f.fs, f.path(name), strings.NewReader(content)))
}

func (f *fixture) read(name string, offset, length int64) string {
	r, err := f.fs.Open(f.Context(), f.path(name), offset, length)
	require.NoError(f, err)
	defer r.Close()
	content, err := io.ReadAll(r)
	require.NoError(f, err)
	return string(content)
}

func (f *fixture) stage(name, content string) storage.Staged {
	w, err := f.fs.Create(f.Context(), f.path(name))
	require.NoError(f, err)
	defer w.Abort()
	_, err = io.WriteString(w, content)
	require.NoError(f, err)
	staged, err := w.Stage()
	require.NoError(f, err)
	return staged
}

// list returns the names in a directory, with a slash after each subdirectory.
func (f *fixture) list(name string) (names []string) {
	entries, err := f.fs.List(f.Context(), f.path(name))
	require.NoError(f, err)
	for _, entry := range entries {
		require.Equal(f, f.path(name), path.Dir(entry.Path))
		if names = append(names, path.Base(entry.Path)); entry.IsDir {
			names[len(names)-1] += "/"
		}
	}
	return names
}

func (f *fixture) requireMissing(name string) {
	_, err := f.fs.Stat(f.Context(), f.path(name))
	require.ErrorIs(f, err, fs.ErrNotExist)
}

func missing(f *fixture) {
	f.write("nothing-else", "x")
	f.requireMissing("nothing")
	_, err := f.fs.List(f.Context(), f.path("nothing"))
	require.ErrorIs(f, err, fs.ErrNotExist)
	_, err = f.fs.Open(f.Context(), f.path("nothing"), 0, -1)
	require.ErrorIs(f, err, fs.ErrNotExist)
	require.ErrorContains(f, err, f.path("nothing"))
}

func ranges(f *fixture) {
	f.write("digits", "0123456789")
	f.write("empty", "")
	require.Equal(f, "0123456789", f.read("digits", 0, -1))
	require.Equal(f, "0", f.read("digits", 0, 1))
	require.Equal(f, "345", f.read("digits", 3, 3))
	require.Equal(f, "789", f.read("digits", 7, -1))
	require.Equal(f, "89", f.read("digits", 8, 100))
	require.Empty(f, f.read("digits", 3, 0))
	require.Empty(f, f.read("digits", 10, -1))
	require.Empty(f, f.read("digits", 20, 5))
	require.Empty(f, f.read("empty", 0, -1))
	require.Empty(f, f.read("empty", 0, 5))
}

func names(f *fixture) {
	all := []string{"100%", "a b+c", "a%20b", "what?#&=", "żółć"}
	if !strings.HasPrefix(f.fs.URL(f.dir), "hdfs:") { // HDFS itself refuses colons.
		all = append([]string{"03:52:55.log"}, all...)
	}
	for _, name := range all {
		f.write(name, name)
		other, resolved, err := storage.Resolve(f.fs.URL(f.path(name)))
		require.NoError(f, err)
		content, err := storage.ReadFile(f.Context(), other, resolved)
		require.NoError(f, err)
		require.Equal(f, name, string(content))
		require.NoError(f, other.Close())
	}
	require.Equal(f, all, f.list("."))
}

func list(f *fixture) {
	for _, name := range []string{"b", "a.txt", "a/deep/er", "c/d"} {
		f.write(name, "12345")
	}
	require.Equal(f, []string{"a/", "a.txt", "b", "c/"}, f.list("."))
	file, err := f.fs.Stat(f.Context(), f.path("b"))
	require.NoError(f, err)
	require.Equal(f, storage.Entry{Path: f.path("b"), Size: 5, ModTime: file.ModTime, Version: file.Version}, file)
	require.False(f, file.ModTime.IsZero())
	dir, err := f.fs.Stat(f.Context(), f.path("a"))
	require.NoError(f, err)
	require.True(f, dir.IsDir)
}

func large(f *fixture) {
	content := make([]byte, 20<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	f.write("large", string(content))
	require.True(f, bytes.Equal(content, []byte(f.read("large", 0, -1))))
	require.Equal(f, string(content[8<<20-5:][:10]), f.read("large", 8<<20-5, 10))
}

func versions(f *fixture) {
	for name, change := range map[string]func(name string){
		"same size": func(name string) { f.write(name, "9876543210") },
		"longer":    func(name string) { f.write(name, "0123456789+") },
		"shorter":   func(name string) { f.write(name, "01") },
		"removed":   func(name string) { require.NoError(f, f.fs.RemoveAll(f.Context(), f.path(name))) },
	} {
		f.write(name+"/file", "0123456789")
		listed, err := f.fs.List(f.Context(), f.path(name))
		require.NoError(f, err)
		seen, err := f.fs.Stat(f.Context(), listed[0].Path)
		require.NoError(f, err)
		require.Equal(f, listed[0].Version, seen.Version)
		r, err := f.fs.OpenVersion(f.Context(), seen.Path, seen.Version, 5, 3)
		require.NoError(f, err)
		content, err := io.ReadAll(r)
		require.NoError(f, errors.Join(err, r.Close()))
		require.Equal(f, "567", string(content))

		change(name + "/file")
		_, err = f.fs.OpenVersion(f.Context(), seen.Path, seen.Version, 5, 3)
		require.ErrorIs(f, err, storage.ErrChanged, name)
		require.ErrorContains(f, err, seen.Path)
	}
}

// Two attempts stage the same path, and another process publishes one of them.
func publish(f *fixture) {
	f.write("out", "old")
	winner, loser := f.stage("out", "the winner"), f.stage("out", "loser")
	require.Equal(f, "old", f.read("out", 0, -1))
	require.Equal(f, []string{"out"}, f.list("."))

	sent, err := json.Marshal(winner)
	require.NoError(f, err)
	var received storage.Staged
	require.NoError(f, json.Unmarshal(sent, &received))
	other, _, err := storage.Resolve(f.fs.URL(f.dir))
	require.NoError(f, err)
	defer other.Close()
	require.NoError(f, other.Publish(f.Context(), received))
	require.NoError(f, f.fs.Discard(f.Context(), f.dir))
	require.NoError(f, other.Publish(f.Context(), received))
	require.ErrorIs(f, f.fs.Publish(f.Context(), loser), fs.ErrNotExist)
	require.Equal(f, "the winner", f.read("out", 0, -1))
}

func abort(f *fixture) {
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	require.ErrorIs(f, storage.WriteFile(f.Context(), f.fs, f.path("out"), broken), io.ErrUnexpectedEOF)
	f.requireMissing("out")
}

func discard(f *fixture) {
	f.write("job/kept", "x")
	dropped, neighbour := f.stage("job/deep/dropped", "x"), f.stage("job2/out", "x")
	require.NoError(f, f.fs.Discard(f.Context(), f.path("job")))
	require.NoError(f, f.fs.Discard(f.Context(), f.path("nothing")))
	require.ErrorIs(f, f.fs.Publish(f.Context(), dropped), fs.ErrNotExist)
	require.NoError(f, f.fs.Publish(f.Context(), neighbour))
	require.Equal(f, "x", f.read("job/kept", 0, -1))
}

func mkdir(f *fixture) {
	require.NoError(f, f.fs.Mkdir(f.Context(), f.path("a/b")))
	require.Empty(f, f.list("a/b"))
	f.write("c/file", "x")
	for _, name := range []string{"a", "a/b", "c", "c/file"} {
		require.ErrorIs(f, f.fs.Mkdir(f.Context(), f.path(name)), fs.ErrExist, name)
	}
}

func removeAll(f *fixture) {
	require.NoError(f, f.fs.Mkdir(f.Context(), f.path("tree/empty")))
	for _, name := range []string{"tree/a", "tree/b/c", "tree2", "file"} {
		f.write(name, "x")
	}
	for _, name := range []string{"tree", "file", "nothing"} {
		require.NoError(f, f.fs.RemoveAll(f.Context(), f.path(name)))
		f.requireMissing(name)
	}
	require.Equal(f, []string{"tree2"}, f.list("."))
}
