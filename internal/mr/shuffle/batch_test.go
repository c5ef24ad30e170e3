package shuffle

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/auth"
	"heddle/internal/ids"
	"heddle/internal/mr/records"
)

// writeOutput stores a map's output with random values of up to maxValue bytes, and returns each partition's, joined.
func writeOutput(t *testing.T, name string, random *rand.Rand, partitions, spills, maxValue int) []string {
	var file bytes.Buffer
	w, values, runs := records.NewWriter(&file, false), make([]string, partitions), make([][]records.Run, spills)
	for spill := range spills {
		for partition := range partitions {
			if random.IntN(4) > 0 {
				value := fmt.Sprint(random.Int(), strings.Repeat("x", random.IntN(maxValue)))
				w.Append(nil, []byte(value))
				values[partition] += value
			}
			runs[spill] = append(runs[spill], w.EndRun())
		}
	}
	require.NoError(t, w.Flush())
	require.NoError(t, records.WriteIndex(&file, partitions, runs))
	require.NoError(t, os.WriteFile(name, file.Bytes(), 0o600))
	return values
}

func TestBatchesGiveEveryShare(t *testing.T) {
	server, node, ca := startServer(t)
	for seed, partitions := range []int{1, 2, 64, 65, 130} {
		random := rand.New(rand.NewPCG(3, uint64(seed)))
		app, dir := addJob(t, server, int32(seed+1), "secret", nil)
		request := Request{Node: node}
		want := make([][]string, partitions)
		for i := range 12 {
			// Long names make the batch take several requests.
			name := fmt.Sprint(i, strings.Repeat("n", 200))
			request.Attempts = append(request.Attempts, name)
			for partition, value := range writeOutput(t, filepath.Join(dir, name), random, partitions, i%4%3, []int{20, 1200, 9000}[i%3]) {
				want[partition] = append(want[partition], value)
			}
		}
		client := NewClient(ca, app.String(), "secret", 1)
		for _, request.Partition = range random.Perm(partitions) {
			got, err := fetch(t, client, request)
			require.NoError(t, err)
			require.Equal(t, want[request.Partition], got)
		}
		require.Zero(t, cached(server), "every share has been sent")

		for len(request.Attempts) < 2*maxNameBytes/200 {
			request.Attempts = append(request.Attempts, request.Attempts...)
			want[request.Partition] = append(want[request.Partition], want[request.Partition]...)
		}
		got, err := fetch(t, client, request)
		require.NoError(t, err)
		require.Equal(t, want[request.Partition], got)
		for _, request.Partition = range []int{-1, partitions} {
			request.Attempts = request.Attempts[:2]
			got, err = fetch(t, client, request)
			require.NoError(t, err)
			require.Equal(t, []string{gone, gone}, got)
		}
		client.Close()
		server.RemoveApp(app)
		require.Zero(t, cached(server))
	}
}

func cached(server *Server) int {
	server.cache.mu.Lock()
	defer server.cache.mu.Unlock()
	return server.cache.bytes
}

func TestCacheIsBounded(t *testing.T) {
	var cache windowCache
	shares := make([]byte, maxWindowBytes)
	for i := range 2 * maxCacheBytes / maxWindowBytes {
		cache.add(windowOf(ids.App{}, fmt.Sprint(i), 0), &window{shares: shares})
	}
	require.InDelta(t, maxCacheBytes-maxWindowBytes, len(cache.windows)*(maxWindowBytes+windowOverhead), maxWindowBytes)
}

func TestLargeSharesStayOnTheirOwnNode(t *testing.T) {
	server, node, ca := startServer(t)
	app, _ := addJob(t, server, 1, "secret", make([]byte, MinInPlace))
	client := NewClient(ca, app.String(), "secret", 1)
	defer client.Close()
	got, err := fetch(t, client, Request{Node: node, Attempts: []string{"attempt"}, Partition: 1, Local: true})
	require.NoError(t, err)
	require.Equal(t, []string{inPlace}, got)

	// A connection that was kept may have been closed by the node.
	client.idle[0].close()
	rate, err := client.Measure(t.Context(), node, []string{"attempt"}, 1)
	require.NoError(t, err)
	require.Positive(t, rate)
}

func TestServesAReducerOfVersion1(t *testing.T) {
	server, node, ca := startServer(t)
	app, _ := addJob(t, server, 1, "secret", []byte("value"))
	raw, err := net.Dial("tcp", node)
	require.NoError(t, err)
	defer raw.Close()
	fmt.Fprint(raw, "hshf")
	conn := tls.Client(raw, auth.ClientTLS(ca, auth.Node(node), nil))
	answers := bufio.NewReader(conn)
	for _, attempt := range []string{"attempt", "missing", "attempt"} {
		fmt.Fprintf(conn, `{"App":%q,"Secret":"secret","Attempt":%q,"Partition":1}`+"\n", app, attempt)
		line, err := answers.ReadString('\n')
		require.NoError(t, err)
		if attempt == "missing" {
			require.Contains(t, line, `"Gone":true`)
			continue
		}
		require.Contains(t, line, `"Runs":[{"Offset":0,"Length":18,"Window":18}]`)
		body := make([]byte, 18)
		_, err = io.ReadFull(answers, body)
		require.NoError(t, err)
		require.Equal(t, "keyvalue", string(body[10:]))
	}
}

func TestFetchesFromANodeOfVersion1(t *testing.T) {
	listener, config, ca := listenAsNode(t)
	defer listener.Close()
	var run bytes.Buffer
	w := records.NewWriter(&run, false)
	w.Append(nil, []byte("value"))
	size := w.EndRun().Length
	require.NoError(t, w.Flush())
	go func() {
		raw, err := listener.Accept()
		if err != nil {
			return
		}
		defer raw.Close()
		_, _ = io.CopyN(io.Discard, raw, 4)
		conn := tls.Server(raw, config)
		for requests := bufio.NewScanner(conn); requests.Scan(); {
			var r struct{ Attempt string }
			if json.Unmarshal(requests.Bytes(), &r) != nil {
				return
			} else if r.Attempt == "attempt" {
				fmt.Fprintf(conn, `{"Runs":[{"Offset":7,"Length":%d,"Window":%[1]d}],"Error":"","Gone":false}`+"\n%s", size, &run)
			} else {
				fmt.Fprintln(conn, `{"Runs":null,"Error":"the node does not have it","Gone":true}`)
			}
		}
	}()
	client := NewClient(ca, "application_1_0001", "secret", 1)
	defer client.Close()
	got, err := fetch(t, client, Request{Node: listener.Addr().String(), Attempts: []string{"attempt", "missing", "attempt"}})
	require.NoError(t, err)
	require.Equal(t, []string{"value", gone, "value"}, got)
}
