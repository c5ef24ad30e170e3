package web

import (
	"net/http"
	"time"

	"heddle/api/heddlev1"
)

// activeShown is how many applications the cluster's page lists.
const activeShown = 8

type clusterView struct {
	*heddlev1.ClusterStatus
	Span                                       string
	Memory, VCores, AppsChart, ContainersChart chart
	Active                                     []*heddlev1.App
}

// Completed explains that figure, which is YARN's, and says how all that have ended did.
func (v clusterView) Completed() string {
	return "Ran to a result, good or bad. In all, " + formatCount(v.Apps.GetSucceeded()) + " succeeded, " +
		formatCount(v.Apps.GetFailed()) + " failed and " + formatCount(v.Apps.GetKilled()) + " were killed."
}

func (s *Server) clusterPage(r *http.Request) (page, error) {
	cluster, err := s.backend.GetStatus(r.Context(), &heddlev1.Empty{})
	if err != nil {
		return page{}, err
	}
	active, err := s.backend.ListApps(r.Context(), &heddlev1.ListAppsRequest{
		States: []heddlev1.App_State{heddlev1.App_ACCEPTED, heddlev1.App_RUNNING}, Limit: activeShown, Waits: true,
	})
	if err != nil {
		return page{}, err
	}
	name := r.URL.Query().Get("span")
	span, known := map[string]time.Duration{"15m": 15 * time.Minute, "1h": historySpan}[name]
	if !known {
		name, span = "2m", 2*time.Minute
	}
	now := time.Now()
	past := plot{append(s.history.since(now.Add(-span-sampleEvery)), sampleOf(cluster, now)), span}
	count := func(n int64) string { return formatCount(n) }
	of := func(f figure, label, class string) line { return line{figure: f, Label: label, Class: class} }
	return page{Template: "cluster", Title: "Cluster", Section: "cluster", Data: clusterView{
		ClusterStatus: cluster, Span: name, Active: active.Apps,
		Memory:          past.chart("Memory", formatMiB, of(memoryTotal, "Total", "total"), of(memoryUsed, "Used", "used"), of(memoryReserved, "Reserved", "reserved")),
		VCores:          past.chart("VCores", count, of(vcoresTotal, "Total", "total"), of(vcoresUsed, "Used", "used"), of(vcoresReserved, "Reserved", "reserved")),
		AppsChart:       past.chart("Applications", count, of(appsRunning, "Running", "used"), of(appsPending, "Pending", "waiting")),
		ContainersChart: past.chart("Containers", count, of(containersRunning, "Running", "used"), of(containersPending, "Waiting", "waiting")),
	}}, nil
}

func (s *Server) reservationsPage(r *http.Request) (page, error) {
	cluster, err := s.backend.GetStatus(r.Context(), &heddlev1.Empty{})
	if err != nil {
		return page{}, err
	}
	all, err := reservations(r.Context(), s.backend, cluster)
	return page{Template: "reservations", Title: "Reservations", Section: "reservations", Data: paginate(r.URL, all, orders[*heddlev1.Reservation]{
		"app":     by((*heddlev1.Reservation).GetAppId),
		"user":    by((*heddlev1.Reservation).GetUser),
		"node":    by((*heddlev1.Reservation).GetNodeId),
		"since":   by((*heddlev1.Reservation).GetSinceAtMs),
		"missing": by(func(r *heddlev1.Reservation) int64 { return r.Missing.GetMemoryMib() }),
	})}, err
}
