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

func listenAsNode(t *testing.T) (listener net.Listener, config *tls.Config, ca string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	node := listener.Addr().String()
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
	return listener, auth.ServerTLS(authority.Fingerprint(), own), authority.Fingerprint()
}

func startServer(t *testing.T) (server *Server, node, ca string) {
	listener, config, ca := listenAsNode(t)
	server = New()
	require.NoError(t, server.Start(service.Host{
		TLS: config, Metrics: prometheus.NewRegistry(),
		Listen: func(string) net.Listener { return listener },
	}))
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server, listener.Addr().String(), ca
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
		client := NewClient(ca, app.String(), secret, 1)
		t.Cleanup(client.Close)
		return client
	}

	client := dial(ca, mine, "my secret")
	got, err := fetch(t, client, Request{Node: node, Attempts: []string{"attempt"}, Partition: 1})
	require.NoError(t, err)
	require.True(t, got[0] == string(value))
	got, err = fetch(t, client, Request{Node: node, Attempts: []string{"attempt"}})
	require.NoError(t, err)
	require.Equal(t, []string{""}, got)

	require.NoError(t, os.Symlink(filepath.Join(theirOutputs, "attempt"), filepath.Join(myOutputs, "link")))
	relative, err := filepath.Rel(myOutputs, filepath.Join(theirOutputs, "attempt"))
	require.NoError(t, err)
	got, err = fetch(t, client, Request{Node: node, Attempts: []string{"missing", "link", relative, ""}, Partition: 1})
	require.NoError(t, err)
	require.Equal(t, []string{gone, gone, gone, gone}, got)

	request := Request{Node: node, Attempts: []string{"attempt"}, Partition: 1}
	for _, secret := range []string{"my secret", ""} {
		_, err = fetch(t, dial(ca, theirs, secret), request)
		require.ErrorContains(t, err, "no job with that ID and secret")
	}
	_, err = fetch(t, dial("another cluster", mine, "my secret"), request)
	require.ErrorIs(t, err, auth.ErrOtherCluster)
	server.RemoveApp(mine)
	_, err = fetch(t, client, request)
	require.ErrorContains(t, err, "no job with that ID and secret")
}

// What fetch returns for a share that has no values to show.
const gone, inPlace = "(gone)", "(in place)"

// fetch returns each share's values, joined.
func fetch(t *testing.T, client *Client, request Request) (shares []string, err error) {
	err = client.Fetch(t.Context(), request, func(share Share) error {
		var values []byte
		for _, run := range share.Runs {
			source := records.Source{Run: run, Data: make([]byte, run.Length)}
			_, err := io.ReadFull(share.Body, source.Data)
			require.NoError(t, err)
			merger := records.Merge([]records.Source{source})
			for _, value, ok := merger.Next(); ok; _, value, ok = merger.Next() {
				values = append(values, value...)
			}
			require.NoError(t, merger.Close())
		}
		switch {
		case share.InPlace:
			values = []byte(inPlace)
		case share.Err != nil:
			require.ErrorIs(t, share.Err, ErrGone)
			values = []byte(gone)
		}
		shares = append(shares, string(values))
		return nil
	})
	return shares, err
}
