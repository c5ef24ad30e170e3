package hadoop

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	pb "heddle/internal/hadoop/hadooppb"
	"heddle/internal/hadoop/site"
	"heddle/internal/hadoop/writable"
)

func TestASitesOwnServersAndFormatsAreKept(t *testing.T) {
	ours := clientConf([]Address{{IPC: "a:1", WebURL: "https://a:2"}, {IPC: "b:1", WebURL: "https://b:2"}}, 2)
	require.Equal(t, "2", property(ours, site.YARN, maxAttemptsKey))
	require.Equal(t, "swebhdfs://b:2/yarn-logs", property(ours, site.YARN, "yarn.log-aggregation.Heddle2.remote-app-log-dir"))
	own := map[string][]byte{
		site.YARN:  site.Format(map[string]string{logFormatsKey: "IFile", maxAttemptsKey: "4", logDirKey: "/app-logs"}),
		mapredSite: site.Format(map[string]string{historyAddressKey: "history:10020"}),
	}
	conf := ours
	for range 2 { // as the site's, and again as the user's
		var err error
		conf, err = combine(own, conf)
		require.NoError(t, err)
		require.Equal(t, "Heddle1,Heddle2,IFile", property(conf, site.YARN, logFormatsKey))
		require.Equal(t, "swebhdfs://a:2/yarn-logs", property(conf, site.YARN, logDirKey))
		require.Equal(t, "/app-logs", property(conf, site.YARN, "yarn.log-aggregation.IFile.remote-app-log-dir"))
		require.Equal(t, "4", property(conf, site.YARN, maxAttemptsKey))
		require.Equal(t, "history:10020", property(conf, mapredSite, historyAddressKey))
		require.Contains(t, property(conf, mapredSite, historyDirKey), "done_intermediate")
	}
}

func TestClientTokensServeTheAddressesThatHadoopDials(t *testing.T) {
	credentials := &pb.Credentials{Tokens: []*pb.Credentials_Entry{
		entryOf(newToken([]byte("key"), clientTokenKind, "localhost:1", nil, "user", "id")),
		entryOf(newToken([]byte("key"), historyTokenKind, "localhost:1", nil, "user", "id")),
		entryOf(&pb.Token{Kind: new(historyTokenKind), Service: new("localhost:2")}),
	}}
	file, err := withLocalAddresses(t.Context(), writable.FormatCredentials(credentials))
	require.NoError(t, err)
	credentials, err = writable.ParseCredentials(file)
	require.NoError(t, err)
	services := each(credentials.Tokens, func(entry *pb.Credentials_Entry) string { return entry.Token.GetService() })
	require.Regexp(t, `^localhost:1,.*127\.0\.0\.1:1`, services[0])
	require.Contains(t, services[3:], "127.0.0.1:1")
	require.NotContains(t, services, "127.0.0.1:2", "another server's token stays as it is")
}

func TestALocalPeerIsKnownOnlyWhileItHoldsItsSocket(t *testing.T) {
	if _, err := os.Stat("/proc/self/net/tcp"); err != nil {
		t.Skip("needs Linux")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	far, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	near, err := listener.Accept()
	require.NoError(t, err)
	defer near.Close()
	uid, known := localPeer(near)
	require.True(t, known)
	require.Equal(t, os.Geteuid(), uid)
	require.NoError(t, far.Close())
	_, known = localPeer(near)
	require.False(t, known)
}
