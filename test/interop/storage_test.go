//go:build interop

package interop

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/storage"
	"heddle/internal/storage/access"
	"heddle/internal/storage/storagetest"
)

func TestHDFS(t *testing.T) {
	server := StartHDFS(t)
	server.Use(t)
	t.Run("Contract", func(t *testing.T) { storagetest.Contract(t, server.URL+"/contract") })
	t.Run("Cluster", func(t *testing.T) { clusterOn(t, server) })
	t.Run("Blocks", func(t *testing.T) {
		server.Write(t, "/blocks/a b%?", strings.Repeat("x", 2<<20+5))
		store, path, err := storage.Resolve("hdfs:///blocks/a b%?")
		require.NoError(t, err)
		defer store.Close()
		blocks, err := store.Blocks(t.Context(), path)
		require.NoError(t, err)
		here := []string{"127.0.0.1"}
		require.Equal(t, []storage.Block{
			{Offset: 0, Length: 1 << 20, Hosts: here}, {Offset: 1 << 20, Length: 1 << 20, Hosts: here}, {Offset: 2 << 20, Length: 5, Hosts: here},
		}, blocks)
	})
	t.Run("PrivateFilesAreReadWithTheUsersRights", func(t *testing.T) {
		alice, path, err := storage.ResolveFor(t.Context(), server.URL+"/alice/file", "alice", nil)
		require.NoError(t, err)
		defer alice.Close()
		require.NoError(t, storage.WriteFile(t.Context(), alice.Private(), path, strings.NewReader("x")))
		t.Setenv("HADOOP_USER_NAME", "hdfs")
		bob, _, err := storage.ResolveFor(t.Context(), server.URL, "bob", nil)
		require.NoError(t, err)
		defer bob.Close()
		_, err = storage.ReadFile(t.Context(), bob, path)
		require.ErrorIs(t, err, fs.ErrPermission)
	})
}

func TestS3(t *testing.T) {
	server := StartS3(t)
	server.Use(t)
	t.Run("Contract", func(t *testing.T) { storagetest.Contract(t, server.URL+"/contract") })
	t.Run("Cluster", func(t *testing.T) { clusterOn(t, server) })
	t.Run("OnlyTheSubmittersKeysAreUsed", func(t *testing.T) {
		url := server.Write(t, "/secret", "x")
		read := func(secrets map[string][]byte) error {
			store, path, err := storage.ResolveFor(t.Context(), url, "alice", secrets)
			require.NoError(t, err)
			defer store.Close()
			_, err = storage.ReadFile(t.Context(), store, path)
			return err
		}
		secrets, err := access.Secrets(url)
		require.NoError(t, err)
		require.NoError(t, read(secrets))
		require.ErrorIs(t, read(nil), fs.ErrPermission)

		t.Setenv("AWS_SECRET_ACCESS_KEY", "the-wrong-key")
		secrets, err = access.Secrets(url)
		require.NoError(t, err)
		err = read(secrets)
		require.ErrorIs(t, err, fs.ErrPermission)
		require.NotContains(t, err.Error(), "the-wrong-key")
		require.NotContains(t, err.Error(), os.Getenv("AWS_ACCESS_KEY_ID"))
	})
}
