package storage

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/storage/access"
)

// statAgainst asks for a file from a server that does what answer does.
func statAgainst(ctx context.Context, t *testing.T, answer func(net.Conn)) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			answer(conn)
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	secrets := map[string][]byte{access.SecretName: []byte(`{"hdfs":{"user":"alice"}}`)}
	store, path, err := ResolveFor(ctx, "hdfs://"+listener.Addr().String()+"/file", "alice", secrets)
	if err != nil {
		return err
	}
	defer store.Close()
	_, err = store.Stat(ctx, path)
	return err
}

func TestRepliesThatAreNotANameNodesAreRefused(t *testing.T) {
	for _, reply := range []string{"HTTP/1.1 400 Bad Request\r\n\r\n", "\x00\x00\x00\x02\x02\x00"} {
		err := statAgainst(t.Context(), t, func(conn net.Conn) { _, _ = io.WriteString(conn, reply) })
		require.ErrorContains(t, err, errNotNameNode.Error())
	}
}

func TestASilentNameNodeIsLeftWhenTheContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := statAgainst(ctx, t, func(net.Conn) { cancel() })
	require.Error(t, err)
	require.NotContains(t, err.Error(), "timeout")
}
