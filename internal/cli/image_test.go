package cli

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnImageIsAFileIfItIsThereOrSpeltLikeOne(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"layout", "sources"} {
		require.NoError(t, os.Mkdir(dir, 0o755))
	}
	for _, file := range []string{"layout/index.json", "saved"} {
		require.NoError(t, os.WriteFile(file, nil, 0o644))
	}
	for reference, isFile := range map[string]bool{
		"layout": true, "saved": true, "absent.TAR": true, "./absent": true, "absent/": true, "hdfs:///a": true,
		"sources": false, "saved:1": false, "localhost:1/app": false,
	} {
		require.Equal(t, isFile, namesFile(reference), reference)
	}
}
