//go:build linux

package localize

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
)

func shippedAs(name, url string) *heddlev1.ShippedFile {
	return &heddlev1.ShippedFile{Name: name, Source: &heddlev1.ShippedFile_Url{Url: url}}
}

func TestDirectoriesAreShipped(t *testing.T) {
	cache, err := OpenCache(t.TempDir(), Limits{CacheBytes: 1 << 20, FileBytes: 1 << 20})
	require.NoError(t, err)
	source := t.TempDir()
	require.NoError(t, os.MkdirAll(source+"/deep/empty", 0o755))
	write := func(name, content string) { require.NoError(t, os.WriteFile(source+name, []byte(content), 0o644)) }
	write("/a.jar", "a")
	write("/taken", "from the directory")
	write("/deep/b c", "b")
	require.NoError(t, os.Symlink("a.jar", source+"/link"))
	place := func(files ...*heddlev1.ShippedFile) (string, error) {
		dir := t.TempDir()
		_, err := cache.Place(t.Context(), dir, Owner{Account: account.Self()}, files)
		return dir, err
	}
	requireContent := func(dir string, want map[string]string) {
		for name, content := range want {
			got, err := os.ReadFile(filepath.Join(dir, name))
			require.NoError(t, err)
			require.Equal(t, content, string(got), name)
		}
	}

	dir, err := place(shippedAs("lib/*", source), shippedAs("whole", source), shippedAs("taken", source+"/a.jar"))
	require.NoError(t, err)
	requireContent(dir, map[string]string{"whole/deep/b c": "b", "whole/link": "a", "a.jar": "a", "deep/b c": "b", "taken": "a"})
	require.DirExists(t, dir+"/whole/deep/empty")
	require.NoDirExists(t, dir+"/lib")

	write("/deep/b c", "changed below the top")
	dir, err = place(shippedAs("whole", source))
	require.NoError(t, err)
	requireContent(dir, map[string]string{"whole/deep/b c": "changed below the top"})

	stale := shippedAs("whole", source)
	stale.ModifiedAtMs = 1
	_, err = place(stale)
	require.ErrorContains(t, err, "changed after it was submitted")
	_, err = place(shippedAs("lib/*", source+"/a.jar"))
	require.ErrorContains(t, err, "must be a directory or an archive")

	require.NoError(t, os.Symlink(".", source+"/loop"))
	_, err = place(shippedAs("whole", source))
	require.ErrorContains(t, err, "32 levels")
}
