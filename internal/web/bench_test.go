package web_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/web"
)

const (
	largeNodes, largeApps, largeRunning = 10_000, 50_000, 1000
	busyReaders                         = 10
)

// large is a cluster of 10,000 nodes. Of its 50,000 applications, 1,000 run
// with 20 containers each, 1,000 wait, and one in ten of the rest has failed.
type large struct {
	*site
	job, worker *app
	pages       map[string]string
}

func inParallel(n int, work func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range 256 {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	workers.Wait()
}

func startLarge(b *testing.B) large {
	l := large{site: start(b, web.Config{})}
	inParallel(largeNodes, func(i int) { l.addNode(fmt.Sprintf("node%05d:8041", i), 32<<10) })
	var users []string
	for i := range 20 {
		users = append(users, l.user(fmt.Sprint("user", i)))
	}
	spec := func(i int) *heddlev1.AppSpec {
		return &heddlev1.AppSpec{Name: fmt.Sprint("Nightly report ", i*7919%largeApps), Queue: []string{"default", "etl"}[i%2], Unmanaged: true}
	}
	inParallel(largeApps-2*largeRunning, func(i int) {
		result := &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_SUCCEEDED}
		if i%10 == 0 {
			result = &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_FAILED, Diagnostics: "The command exited with status 1."}
		}
		l.submit(users[i%len(users)], spec(i)).register("").finish(result)
	})
	inParallel(2*largeRunning, func(i int) {
		app := l.submit(users[i%len(users)], spec(i)).register("")
		if i < largeRunning {
			app.ask(20, 2048)
		} else {
			app.allocate(&heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{{Size: size(1024), Count: 1, Strict: true, Hosts: map[string]int32{"absent": 1}}}})
		}
	})
	l.job, l.worker = l.submit(l.admin, spec(0)).register("").ask(1000, 1024), l.submit(l.admin, spec(1)).register("")
	report := &heddlev1.JobReport{Maps: 10_000, StartedAtMs: 1}
	for i := range int64(report.Maps) {
		report.Attempts = append(report.Attempts, &heddlev1.TaskAttempt{Task: int32(i), Reduce: i%5 == 0, StartedAtMs: 1 + i, FinishedAtMs: 900 + i})
	}
	_, err := l.rm.PublishJobReport(l.job.master, report)
	require.NoError(b, err)
	l.pages = map[string]string{
		"cluster": "/", "apps": "/apps", "apps-search": "/apps?q=report+77", "apps-sorted": "/apps?sort=name", "apps-last": "/apps?sort=name&page=1000",
		"app": "/apps/" + l.job.id, "job": "/apps/" + l.job.id + "/job", "queues": "/queues", "usage": "/usage", "nodes": "/nodes?sort=-memory",
		"node": "/nodes/node00007:8041", "reservations": "/reservations", "scrape": "/metrics",
	}
	return l
}

// fetch reads one reply to its end.
func (l large) fetch(path string) int64 {
	request, err := http.NewRequest(http.MethodGet, l.url+path, nil)
	require.NoError(l.t, err)
	request.Header.Set("Authorization", "Bearer "+l.admin)
	response, err := http.DefaultClient.Do(request)
	require.NoError(l.t, err)
	defer response.Body.Close()
	require.Equal(l.t, http.StatusOK, response.StatusCode, path)
	n, err := io.Copy(io.Discard, response.Body)
	require.NoError(l.t, err)
	return n
}

// churn has 100 containers granted and released.
func (l large) churn() {
	release := &heddlev1.AllocateRequest{}
	for _, grant := range l.worker.allocate(&heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{{Size: size(1024), Count: 100}}}) {
		release.Releases = append(release.Releases, grant.ContainerId)
	}
	require.Len(l.t, release.Releases, 100)
	l.worker.allocate(release)
}

// BenchmarkLargeCluster times every page, REST call and listing command. Between
// two of them the cluster changes and time passes, so none is answered from an old snapshot.
func BenchmarkLargeCluster(b *testing.B) {
	l := startLarge(b)
	each := func(name string, read func() int64) {
		b.Run(name, func(b *testing.B) {
			var bytes int64
			read()
			for b.Loop() {
				b.StopTimer()
				l.churn()
				time.Sleep(260 * time.Millisecond)
				b.StartTimer()
				bytes = read()
			}
			b.ReportMetric(float64(bytes)/1024, "KiB")
		})
	}
	for name, path := range l.pages {
		each("page/"+name, func() int64 { return l.fetch(path) })
	}
	for name, path := range map[string]string{
		"info": "/info", "metrics": "/metrics", "scheduler": "/scheduler", "nodes": "/nodes", "node": "/nodes/node00007:8041", "statistics": "/appstatistics",
		"apps": "/apps", "apps-running": "/apps?states=RUNNING", "apps-100": "/apps?limit=100", "app": "/apps/" + l.job.id, "attempts": "/apps/" + l.job.id + "/appattempts",
	} {
		each("rest/"+name, func() int64 { return l.fetch("/ws/v1/cluster" + path) })
	}
	heddle := l.commandLine()
	for name, args := range map[string][]string{
		"status": {"status"}, "queue-list": {"queue", "list"}, "node-list": {"node", "list"}, "top": {"top"},
		"app-list": {"app", "list"}, "app-list-json": {"app", "list", "--json"}, "app-list-100": {"app", "list", "--limit", "100"},
	} {
		each("command/"+name, func() int64 { return heddle(args...) })
	}
	b.Run("readers", l.benchmarkReaders)
}

// commandLine serves gRPC, and returns a function that runs the real binary against it.
func (l large) commandLine() func(args ...string) int64 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(l.t, err)
	server := l.rm.GRPC()
	go server.Serve(listener) //nolint:errcheck // It ends when it is stopped.
	l.t.Cleanup(server.Stop)
	dir := l.t.TempDir()
	binary, config := filepath.Join(dir, "heddle"), filepath.Join(dir, "client.yaml")
	require.NoError(l.t, client.Config{RM: []string{listener.Addr().String()}, CA: l.rm.Authority().Fingerprint(), Token: l.admin}.Save(config))
	build := sync.OnceValue(exec.Command("go", "build", "-o", binary, "heddle/cmd/heddle").Run)
	return func(args ...string) int64 {
		require.NoError(l.t, build())
		out, err := exec.Command(binary, append(args, "--client-config", config)...).Output()
		require.NoError(l.t, err)
		return int64(len(out))
	}
}

// benchmarkReaders compares the rate of scheduling beside ten readers that never pause
// with its rate beside ten that do the same work on another cluster, and so take only CPU.
func (l large) benchmarkReaders(b *testing.B) {
	other := startLarge(b)
	rate := func(read large) float64 {
		var stop atomic.Bool
		var readers sync.WaitGroup
		for range busyReaders {
			readers.Go(func() {
				for !stop.Load() {
					for _, path := range read.pages {
						if !stop.Load() {
							read.fetch(path)
						}
					}
				}
			})
		}
		defer readers.Wait()
		defer stop.Store(true)
		rounds, start := 0, time.Now()
		for ; time.Since(start) < 3*time.Second; rounds++ {
			l.churn()
		}
		return 100 * float64(rounds) / time.Since(start).Seconds()
	}
	var beside, shared float64
	for b.Loop() {
		beside, shared = beside+rate(other), shared+rate(l)
	}
	b.ReportMetric(beside/float64(b.N), "grants/s-readers-elsewhere")
	b.ReportMetric(shared/float64(b.N), "grants/s-readers-here")
}
