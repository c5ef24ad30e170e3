package storage

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFileThatChangesUnderItsReaderGivesNoNewByte(t *testing.T) {
	for name, change := range map[string]func(*os.File) error{
		"rewritten": func(file *os.File) error { _, err := file.WriteAt([]byte("abcdefghij"), 0); return err },
		"appended":  func(file *os.File) error { _, err := file.WriteAt([]byte("+"), 10); return err },
		"truncated": func(file *os.File) error { return file.Truncate(7) },
	} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte("0123456789"), 0o600))
		seen, err := Local().Stat(t.Context(), path)
		require.NoError(t, err)
		r, err := Local().OpenVersion(t.Context(), path, seen.Version, 0, -1)
		require.NoError(t, err)
		_, err = io.ReadFull(r, make([]byte, 5))
		require.NoError(t, err)

		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(t, err)
		// The kernel's clock is coarse, so the change is repeated until it falls in a later tick.
		for now := seen; now.Version == seen.Version; {
			require.NoError(t, change(file))
			require.NoError(t, os.Chtimes(path, seen.ModTime, seen.ModTime))
			now, err = Local().Stat(t.Context(), path)
			require.NoError(t, err)
		}
		rest, err := io.ReadAll(r)
		require.ErrorIs(t, err, ErrChanged)
		require.Empty(t, rest)
		file.Close()
		r.Close()
	}
}

func TestAMissingNameIsFoundByListingAndNothingBeneathItIsTouched(t *testing.T) {
	dir := t.TempDir()
	var deepest string
	onNFS := func(asked string) bool { deepest = asked; return true }
	require.True(t, unlisted(dir+"/new/deeper/out", onNFS))
	require.Equal(t, dir, deepest)
	require.False(t, unlisted(dir, onNFS))
}
