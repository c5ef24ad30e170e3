package atomicfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWriteReplacesAndLeavesNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, Write(path, []byte("old and longer"), 0o600))
	require.NoError(t, Write(path, []byte("new"), 0o666))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "new", string(content))
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o666, info.Mode())

	require.NoError(t, os.MkdirAll(filepath.Join(dir, "taken", "inside"), 0o755))
	require.Error(t, Write(filepath.Join(dir, "taken"), nil, 0o600))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
}
