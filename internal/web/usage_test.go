package web_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/web"
)

func TestAReportedFailureIsFailedOnPagesAndInMetricsButFinishedInREST(t *testing.T) {
	b := startBusy(t, web.Config{})
	require.Contains(t, b.page("/apps?state=FAILED"), b.failed.id)
	require.Contains(t, b.send(http.MethodGet, "/metrics", "").body, "\nheddle_cluster_apps_failed_total 1\n")
	require.EqualValues(t, 0, b.rest("/metrics", "clusterMetrics", "appsFailed"))
	require.Equal(t, "FINISHED", b.rest("/apps/"+b.failed.id, "app", "state"))
}

func TestTheUsagePageGroupsAndDraws(t *testing.T) {
	b := startBusy(t, web.Config{})
	for query, want := range map[string]string{"": ">bob<", "by=queue&since=1h": ">root.team.etl<", "by=app&queue=team": b.starved.id} {
		page := b.page("/usage?" + query)
		require.Contains(t, page, want, query)
		require.Contains(t, page, `<path class="line used" d="M`)
		require.NotContains(t, page, "<img src=x")
	}
	for _, query := range []string{"since=soon", "by=node", "queue=nowhere"} {
		require.Equal(t, http.StatusBadRequest, b.get(b.admin, "/usage?"+query).code, query)
	}
}
