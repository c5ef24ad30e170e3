package shuffle

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/mr/records"
	"heddle/internal/nm/service"
)

func startServer(t *testing.T) (server *Server, node, ca string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	node = listener.Addr().String()
	keys, err := auth.NewKeys()
	require.NoError(t, err)
	authority, err := auth.NewAuthority(keys, auth.DefaultLifetime)
	require.NoError(t, err)
	key, err := auth.NewKey()
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	chain, err := authority.IssueNode(node, public)
	require.NoError(t, err)
	own := func() (*tls.Certificate, error) { return &tls.Certificate{Certificate: chain, PrivateKey: key}, nil }

	server = New()
	require.NoError(t, server.Start(service.Host{
		TLS: auth.ServerTLS(authority.Fingerprint(), own), Metrics: prometheus.NewRegistry(),
		Listen: func(string) net.Listener { return listener },
	}))
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server, node, authority.Fingerprint()
}

// addJob registers a job with one map output, whose second partition holds value.
func addJob(t *testing.T, server *Server, seq int32, secret string, value []byte) (id ids.App, outputs string) {
	app := service.App{ID: ids.App{Cluster: 1, Seq: seq}, UID: os.Geteuid(), LocalDirs: []string{t.TempDir(), t.TempDir()}, Data: []byte(secret)}
	var file bytes.Buffer
	w := records.NewWriter(&file, false)
	empty := w.EndRun()
	w.Append([]byte("key"), value)
	full := w.EndRun()
	require.NoError(t, w.Flush())
	require.NoError(t, records.WriteIndex(&file, 2, [][]records.Run{{empty, full}}))
	outputs = filepath.Join(app.LocalDirs[1], OutputDir)
	require.NoError(t, os.Mkdir(outputs, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(outputs, "attempt"), file.Bytes(), 0o600))
	_, err := server.AddApp(app)
	require.NoError(t, err)
	return app.ID, outputs
}

func TestServesAJobItsOwnOutputOnly(t *testing.T) {
	server, node, ca := startServer(t)
	value := bytes.Repeat([]byte("value"), chunkSize)
	mine, myOutputs := addJob(t, server, 1, "my secret", value)
	theirs, theirOutputs := addJob(t, server, 2, "their secret", nil)
	dial := func(ca string, app ids.App, secret string) *Client {
		client, err := Dial(t.Context(), node, ca, app.String(), secret)
		require.NoError(t, err)
		t.Cleanup(client.Close)
		return client
	}

	client := dial(ca, mine, "my secret")
	runs, body, err := client.Fetch("attempt", 1)
	require.NoError(t, err)
	source := records.Source{Run: runs[0], Data: make([]byte, runs[0].Length)}
	_, err = io.ReadFull(body, source.Data)
	require.NoError(t, err)
	_, got, _ := records.Merge([]records.Source{source}).Next()
	require.True(t, bytes.Equal(value, got))
	runs, _, err = client.Fetch("attempt", 0)
	require.NoError(t, err)
	require.Empty(t, runs)

	require.NoError(t, os.Symlink(filepath.Join(theirOutputs, "attempt"), filepath.Join(myOutputs, "link")))
	relative, err := filepath.Rel(myOutputs, filepath.Join(theirOutputs, "attempt"))
	require.NoError(t, err)
	for _, name := range []string{"missing", "link", relative, ""} {
		_, _, err = client.Fetch(name, 1)
		require.ErrorIs(t, err, ErrGone, name)
	}

	for _, secret := range []string{"my secret", ""} {
		_, _, err = dial(ca, theirs, secret).Fetch("attempt", 1)
		require.ErrorContains(t, err, "no job with that ID and secret")
	}
	_, _, err = dial("another cluster", mine, "my secret").Fetch("attempt", 1)
	require.ErrorIs(t, err, auth.ErrOtherCluster)
	server.RemoveApp(mine)
	_, _, err = client.Fetch("attempt", 1)
	require.ErrorContains(t, err, "no job with that ID and secret")
}
