package web_test

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/web"
)

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func (s *site) signIn(token string) string {
	link := s.web.SignInLink(auth.Caller(s.as(token)))
	return "Session " + matches(`name="session" content="(.*?)"`, s.send(http.MethodGet, link, "").body)[0]
}

func TestEveryLinkLeadsToAPageAndTextStaysText(t *testing.T) {
	b := startBusy(t, web.Config{})
	b.addNode("sick:1", 1024).updates <- &heddlev1.NodeUpdate{HealthReport: new(markup)}
	_, err := b.rm.PublishJobReport(b.full.master, &heddlev1.JobReport{
		Maps: 2, Reduces: 1, StartedAtMs: 1000, SlowstartAtMs: 2000, Findings: []string{markup},
		Counters: []*heddlev1.Counter{{Group: markup, Name: markup}},
		Attempts: []*heddlev1.TaskAttempt{{Id: markup, Input: markup, Diagnostics: markup, StartedAtMs: 1500}, {Reduce: true, StartedAtMs: 2000, ShuffledAtMs: 3000}},
	})
	require.NoError(t, err)
	for name, s := range map[string]*site{"busy": b.site, "empty": start(t, web.Config{})} {
		seen, todo := map[string]bool{}, []string{"/"}
		for ; len(todo) > 0; todo = todo[1:] {
			body := s.page(todo[0])
			require.NotContains(t, body, "<img src=x", todo[0])
			require.NotContains(t, body, "ZgotmplZ", todo[0])
			for _, link := range matches(`href="(/[^"]*)"`, body) {
				// These nodes keep no logs, and one parameter at a time is enough.
				if !seen[link] && !strings.HasPrefix(link, "/logs/") && !strings.Contains(link, "&") {
					seen[link], todo = true, append(todo, link)
				}
			}
		}
		require.Equal(t, name == "busy", seen["/apps/"+b.full.id+"/job"] && seen["/nodes/sick:1"])
	}
	require.Contains(t, b.page("/apps/"+b.failed.id), "secret-stderr &lt;img")
	require.NotContains(t, b.get(b.bob, "/apps/"+b.failed.id).body, "secret")
	require.Equal(t, http.StatusForbidden, b.get(b.bob, "/apps/"+b.full.id+"/job").code)
	require.Equal(t, http.StatusForbidden, b.get(b.bob, "/logs/"+b.full.view().Attempts[0].ContainerId).code)
	for path, want := range map[string]int{"/nothing": 404, "/apps/application_1_1": 404, "/apps/x": 400, "/logs/x": 400, "/nodes/x:1": 404} {
		require.Equal(t, want, b.get(b.admin, path).code, path)
	}
}

func TestPagesRESTAndMetricsAgree(t *testing.T) {
	b := startBusy(t, web.Config{})
	home, metrics := b.page("/"), b.send(http.MethodGet, "/metrics", "").body
	for _, figure := range []struct {
		label, shown, field, metric string
		value, scale                float64
	}{
		{"Apps Submitted", "5", "appsSubmitted", "apps_submitted_total", 5, 1},
		{"Apps Pending", "0", "appsPending", "apps_pending", 0, 1},
		{"Apps Running", "2", "appsRunning", "apps_running", 2, 1},
		{"Apps Completed", "2", "appsCompleted", "apps_completed_total", 2, 1},
		{"Containers Running", "7", "containersAllocated", "containers_running", 7, 1},
		{"Memory Total", "8 GiB", "totalMB", "total_memory_bytes", 8192, 1 << 20},
		{"Memory Used", "7 GiB", "allocatedMB", "used_memory_bytes", 7168, 1 << 20},
		{"Memory Reserved", "3 GiB", "reservedMB", "reserved_memory_bytes", 3072, 1 << 20},
		{"VCores Total", "16", "totalVirtualCores", "total_vcores", 16, 1},
		{"VCores Used", "7", "allocatedVirtualCores", "used_vcores", 7, 1},
		{"VCores Reserved", "1", "reservedVirtualCores", "reserved_vcores", 1, 1},
	} {
		require.Equal(t, []string{figure.shown}, matches(figure.label+`(?:</a>)?</dt><dd class="value">(.*?)<`, home))
		require.Equal(t, figure.value, b.rest("/metrics", "clusterMetrics", figure.field))
		require.Contains(t, metrics, fmt.Sprintf("\nheddle_cluster_%s %v\n", figure.metric, figure.value*figure.scale))
	}
	require.Contains(t, metrics, `heddle_queue_containers_reserved{queue="root.team.etl"} 1`)
	require.Contains(t, metrics, `heddle_cluster_waits{reason="reserved"} 1`)
	require.NotRegexp(t, "alice|bob|large task", metrics)
	problems, err := testutil.GatherAndLint(b.registry)
	require.NoError(t, err)
	require.Empty(t, problems)
	require.Regexp(t, `(?s)`+b.starved.id+`.*bob.*127.0.0.1:1001.*3 GiB, 1 vcore.*<b>2 GiB</b>`, b.page("/reservations"))
}

func TestTheReasonForWaitingIsTheSameEverywhere(t *testing.T) {
	s := start(t, web.Config{})
	waiting := s.submit(s.admin, &heddlev1.AppSpec{Name: "early"})
	reason := waiting.view().Waits[0].Message
	require.NotEmpty(t, reason)
	require.Contains(t, s.rest("/apps", "apps", "app", 0, "diagnostics"), reason)
	for _, path := range []string{"/", "/apps", "/apps/" + waiting.id} {
		require.Contains(t, html.UnescapeString(s.page(path)), reason, path)
	}
}

func TestApplicationsAreFilteredSortedAndPaged(t *testing.T) {
	s := start(t, web.Config{})
	for i := range 60 {
		s.submit(s.admin, &heddlev1.AppSpec{Name: fmt.Sprintf("Job%02d", i*7%60), Unmanaged: true})
	}
	names := func(query string) []string { return matches(`>Job(\d+)<`, s.page("/apps?"+query)) }
	require.Len(t, names(""), 50)
	require.Equal(t, []string{"00", "01", "02"}, names("sort=name")[:3])
	require.Equal(t, []string{"09", "08", "07", "06", "05", "04", "03", "02", "01", "00"}, names("sort=-name&page=2"))
	require.Len(t, names("page=999"), 10)
	require.Equal(t, []string{"42"}, names("q=jOB42&state=pending&queue=default&user=operator"))
	require.Empty(t, names("state=failed"))
}

func TestSignIn(t *testing.T) {
	b := startBusy(t, web.Config{})
	link := b.web.SignInLink(auth.Caller(b.as(b.alice)))
	first := b.send(http.MethodGet, link, "")
	require.Contains(t, first.body, "Apps Submitted")
	require.Empty(t, first.header.Values("Set-Cookie"), "a cookie would reach every port of the host")
	require.Equal(t, http.StatusUnauthorized, b.send(http.MethodGet, link, "").code, "a link works once")

	session := b.signIn(b.alice)
	code := func(method, path, authorization string) int {
		return b.send(method, path, "", "Authorization", authorization).code
	}
	require.Equal(t, http.StatusOK, code(http.MethodGet, "/apps", session))
	require.Equal(t, http.StatusUnauthorized, code(http.MethodGet, "/apps", strings.Replace(session, ".", ".9", 1)))
	require.Equal(t, http.StatusUnauthorized, code(http.MethodGet, "/apps", "Bearer "+b.rm.Authority().Bearer(auth.MasterToken, b.full.view().Attempts[0].Id)))
	require.Equal(t, http.StatusUnauthorized, code(http.MethodPost, "/apps/"+b.full.id+"/kill", ""))
	require.Equal(t, http.StatusForbidden, code(http.MethodPost, "/apps/"+b.starved.id+"/kill", session))
	require.False(t, b.full.view().Ended() || b.starved.view().Ended())
	require.Equal(t, http.StatusNoContent, code(http.MethodPost, "/apps/"+b.full.id+"/kill", session))
	require.True(t, b.full.view().Ended())

	unused := b.web.SignInLink(auth.Caller(b.as(b.alice)))
	b.revoke(b.alice)
	require.Equal(t, http.StatusUnauthorized, code(http.MethodGet, "/apps", session))
	require.Equal(t, http.StatusUnauthorized, b.send(http.MethodGet, unused, "").code)
}

func TestHealth(t *testing.T) {
	s := start(t, web.Config{})
	require.Equal(t, http.StatusOK, s.send(http.MethodGet, "/readyz", "").code)
	s.rm.Close()
	require.Equal(t, http.StatusServiceUnavailable, s.send(http.MethodGet, "/readyz", "").code)
	require.Equal(t, http.StatusOK, s.send(http.MethodGet, "/healthz", "").code)
	require.Contains(t, s.send(http.MethodGet, "/metrics", "").body, "\nheddle_ready 0\n")
}

func TestYARNsAddressesLeadToThePages(t *testing.T) {
	s := start(t, web.Config{})
	for from, to := range map[string]string{
		"/cluster/app/application_1_0001":                  "/apps/application_1_0001",
		"/cluster/scheduler":                               "/queues",
		"/node/containerlogs/c_1/alice":                    "/logs/c_1",
		"/node/containerlogs/c_1/alice/stderr?start=-4096": "/logs/c_1/stderr?start=-4096",
	} {
		require.Equal(t, to, s.send(http.MethodGet, from, "").header.Get("Location"))
	}
}

func TestALargeClustersMapHasACellForEachNode(t *testing.T) {
	b := startBusy(t, web.Config{})
	for i := range 30 {
		b.addNode(fmt.Sprintf("small%02d:1", i), 512)
	}
	cells := matches(`<a class="(level.*?)"`, b.page("/nodes"))
	require.Len(t, cells, 31)
	require.Equal(t, []string{"level4 running reserved", "level0 running"}, cells[:2])
}
