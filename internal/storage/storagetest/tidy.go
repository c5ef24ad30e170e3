package storagetest

import (
	"io/fs"

	"github.com/stretchr/testify/require"
)

func discardFiles(f *fixture) {
	f.write("job/kept", "x")
	dropped, nested := f.stage("job/part", "x"), f.stage("job/inner/part", "x")
	for _, dir := range []string{"job", "nothing"} {
		require.NoError(f, f.fs.DiscardFiles(f.Context(), f.path(dir), func(name string) bool { return name == "part" }))
	}
	require.ErrorIs(f, f.fs.Publish(f.Context(), dropped), fs.ErrNotExist)
	require.NoError(f, f.fs.Publish(f.Context(), nested))
	require.Equal(f, "x", f.read("job/kept", 0, -1))
}

func removeEmpty(f *fixture) {
	require.NoError(f, f.fs.Mkdir(f.Context(), f.path("empty")))
	f.write("full/file", "x")
	f.write("full/blank", "")
	for _, name := range []string{"empty", "full", "full/file", "full/blank", "nothing"} {
		require.NoError(f, f.fs.RemoveEmpty(f.Context(), f.path(name)), name)
	}
	f.requireMissing("empty")
	require.Equal(f, "x", f.read("full/file", 0, -1))
	require.Empty(f, f.read("full/blank", 0, -1))
}
