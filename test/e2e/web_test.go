package e2e

import (
	"bufio"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

// webVisitor reads a cluster's web port with the admin's token.
type webVisitor struct {
	t       *testing.T
	cluster *testcluster.Cluster
	client  *http.Client
}

func (v webVisitor) open(path string) *http.Response {
	request, err := http.NewRequestWithContext(v.t.Context(), http.MethodGet, v.cluster.WebURL+path, nil)
	require.NoError(v.t, err)
	request.Header.Set("Authorization", "Bearer "+v.cluster.Client.Config().Token)
	response, err := v.client.Do(request)
	require.NoError(v.t, err)
	v.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (v webVisitor) read(path string) string {
	response := v.open(path)
	body, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	require.Equal(v.t, http.StatusOK, response.StatusCode, "%s: %s", path, body)
	return string(body)
}

func TestWebLogsKeepTheirAddressThroughAggregation(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	web := webVisitor{t, c, http.DefaultClient}
	id := c.Detach("run", "--", "sh", "-c", `echo odd > "$LOG_DIRS/a b?#%.log"; seq 100000; echo '<b>ready'; until [ -e "$0" ]; do sleep 0.05; done; echo later`, c.Path("gate"))
	c.AwaitApp(id, func(app *heddlev1.App) bool { return app.ContainersRunning == 2 })
	logs := "/logs/" + c.Containers(id)[1].Id
	testcluster.Await(t, "the output", func() bool {
		body, _ := io.ReadAll(web.open(logs + "/stdout?raw&start=-9").Body)
		return string(body) == "<b>ready\n"
	})
	var printed strings.Builder
	for n := range 100000 {
		fmt.Fprintln(&printed, n+1)
	}
	check := func(end string) {
		require.Contains(t, web.read(logs), logs+"/a%20b%3F%23%25.log")
		require.Equal(t, "odd\n", web.read(logs+"/a%20b%3F%23%25.log?raw"))
		tail, start := web.read(logs+"/stdout"), web.read(logs+"/stdout?start=0")
		require.Contains(t, tail, "100000\n&lt;b&gt;ready\n")
		require.NotContains(t, tail, "\n1\n2\n3\n")
		require.Contains(t, start, "\n1\n2\n3\n")
		require.Contains(t, start, `href="?start=131072"`)
		require.True(t, printed.String()+end == web.read(logs+"/stdout?download"))
		for _, missing := range []string{"/absent", "/absent?raw", "/..%2F..%2Fstate.db?raw"} {
			require.Equal(t, 4, web.open(logs+missing).StatusCode/100, missing)
		}
	}
	check("<b>ready\n")

	followed := bufio.NewReader(web.open(logs + "/stdout?raw&follow&start=-9").Body)
	line, err := followed.ReadString('\n')
	require.NoError(t, err)
	c.WriteFile("gate", "")
	rest, err := io.ReadAll(followed)
	require.NoError(t, err)
	require.Equal(t, "<b>ready\nlater\n", line+string(rest))

	c.AwaitApp(id, func(app *heddlev1.App) bool { return app.LogState == heddlev1.LogStatus_SUCCEEDED })
	c.Nodes[0].Stop()
	check("<b>ready\nlater\n")
}

func TestWebPortServesHTTPS(t *testing.T) {
	t.Parallel()
	// It is started only for its certificate, and a client that trusts that.
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	shell := testcluster.NewShell(t)
	pair := shell.WriteFile("web.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	require.Contains(t, shell.Fails("rm", "--config", shell.WriteFile("half.yaml", "web: {tls_cert_file: "+pair+"}")), "web.tls_key_file")
	require.Contains(t, shell.Fails("rm", "--config", shell.WriteFile("ports.yaml", "web: {proxy_ports: 9-1}")), "8100-8163")

	c := testcluster.Start(t, testcluster.Options{Nodes: testcluster.NoNodes, RMConfig: fmt.Sprintf("web: {tls_cert_file: %s, tls_key_file: %[1]s}", pair)})
	link := strings.TrimSpace(c.OK("ui"))
	require.True(t, strings.HasPrefix(link, "https://"), link)
	require.Contains(t, webVisitor{t, c, donor.Client()}.read(strings.TrimPrefix(link, c.WebURL)), `<meta name="session"`)
}

func TestTopShowsQueuesAndWhatApplicationsWaitFor(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: testcluster.NoNodes})
	id := c.Detach("run", "--name", "early", "--", "true")
	require.Regexp(t, `(?s)0 running, 1 pending.*root\.default.*`+id+`.*no_nodes +early`, c.OK("top"))
	var frame struct{ Apps []struct{ ID string } }
	c.JSON(&frame, "top")
	require.Equal(t, id, frame.Apps[0].ID)
	require.Contains(t, c.Fails("top", "--queue", "nowhere"), "unknown queue")
}
