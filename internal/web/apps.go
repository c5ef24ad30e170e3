package web

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/english"
	"heddle/internal/web/proxy"
)

// endedShown is how many ended containers an application's page has.
const endedShown = 5000

var outcomes = []string{"pending", "running", "succeeded", "failed", "killed"}

type appsView struct {
	table[*heddlev1.App]
	Tabs   []tab
	Queues []*heddlev1.Queue
	// Older is the parameter "before" that leads on into the history, if there is more of it.
	Older string
}

func (s *Server) appsPage(r *http.Request) (page, error) {
	query := r.URL.Query()
	request := &heddlev1.ListAppsRequest{
		User: query.Get("user"), Queue: query.Get("queue"), Search: strings.TrimSpace(query.Get("q")), Before: query.Get("before"),
	}
	all, err := s.backend.ListApps(r.Context(), request)
	if err != nil {
		return page{}, err
	}
	state := strings.ToLower(query.Get("state"))
	apps, tabs := byState(all.Apps, func(*heddlev1.App) bool { return true }, outcome, outcomes, state)
	// The few that failed may all lie beyond the many that did not.
	if i := slices.Index(outcomes, state); i >= 0 && all.NextBefore != "" {
		request.Outcomes = []heddlev1.App_Outcome{heddlev1.App_Outcome(i)}
		if all, err = s.backend.ListApps(r.Context(), request); err != nil {
			return page{}, err
		}
		apps, tabs[1+i].Count = all.Apps, len(all.Apps)
	}
	queues, err := s.backend.ListQueues(r.Context(), &heddlev1.Empty{})
	if err != nil {
		return page{}, err
	}
	rows := paginate(r.URL, apps, orders[*heddlev1.App]{
		"name":      by((*heddlev1.App).GetName),
		"state":     by(outcome),
		"user":      by((*heddlev1.App).GetUser),
		"queue":     by((*heddlev1.App).GetQueue),
		"submitted": by((*heddlev1.App).GetSubmittedAtMs),
		"memory":    by(func(app *heddlev1.App) int64 { return app.Allocated.GetMemoryMib() }),
		"duration":  by(func(app *heddlev1.App) time.Duration { return english.Between(app.SubmittedAtMs, app.FinishedAtMs) }),
	})
	err = s.backend.AddWaits(r.Context(), rows.Rows)
	return page{Template: "apps", Title: "Applications", Section: "apps", Data: appsView{rows, tabs, queues.Queues, all.NextBefore}}, err
}

type appView struct {
	*heddlev1.App
	Containers table[*heddlev1.Container]
	// LeftOut and Missing count the ended containers that are not in the table.
	LeftOut, Missing int64
	// Memory and CPU compare real use with what was requested and granted.
	Memory, CPU                   gauge
	MayKill, MayInspect, HasPages bool
	HasJob                        bool
}

func (s *Server) appPage(r *http.Request) (page, error) {
	app, err := s.backend.GetApp(r.Context(), &heddlev1.AppRequest{AppId: r.PathValue("app"), Waits: true})
	if err != nil {
		return page{}, err
	}
	list, err := s.backend.ListContainers(r.Context(), &heddlev1.ListContainersRequest{AppId: app.Id, EndedLimit: endedShown})
	if err != nil {
		return page{}, err
	}
	may := func(action auth.Action) bool { return s.backend.Permits(r.Context(), action, app) == nil }
	_, noPages := proxy.ParseURL(app.TrackingUrl)
	view := appView{
		App: app, Containers: containerTable(r, list), LeftOut: list.LeftOut, Missing: list.Missing,
		HasPages: noPages == nil, HasJob: s.hasReport(r, app),
		MayKill: !app.Ended() && may(auth.Control), MayInspect: may(auth.Inspect),
	}
	view.Memory, view.CPU = realUse(app, list.Containers)
	return page{Template: "app", Title: app.Name, Section: "apps", Data: view}, nil
}

// hasReport reports whether the viewer can see a MapReduce report of the application.
func (s *Server) hasReport(r *http.Request, app *heddlev1.App) bool {
	_, err := s.backend.GetJobReport(r.Context(), &heddlev1.AppRequest{AppId: app.Id})
	return err == nil
}

// realUse compares present use with the present grants or, after the end, the
// fullest container's peak with its size and the CPU time with the vcore time.
func realUse(app *heddlev1.App, containers []*heddlev1.Container) (memory, cpu gauge) {
	used, granted := app.Usage, app.Allocated
	if !app.Ended() {
		return gauge{width(used.GetMemoryBytes(), granted.GetMemoryMib()<<20), formatUse(used.GetMemoryBytes()), formatMiB(granted.GetMemoryMib())},
			gauge{width(used.GetMillicores(), 1000*granted.GetVcores()), formatCores(used.GetMillicores()), limit(granted.GetVcores(), "vcore")}
	}
	memory = gauge{Width: "0%", Amount: formatUse(used.GetPeakMemoryBytes())}
	for _, container := range containers {
		if container.Usage.GetPeakMemoryBytes() == used.GetPeakMemoryBytes() {
			memory = useOf(container)
		}
	}
	return memory, gauge{
		width(used.GetCpuMs(), 1000*app.VcoreSeconds),
		english.Duration(time.Duration(used.GetCpuMs()) * time.Millisecond), limit(app.VcoreSeconds, "vcore-second"),
	}
}

// limit is empty for 0: a master may run on no vcore, and a short job on less than a second of one.
func limit(n int64, unit string) string {
	if n == 0 {
		return ""
	}
	return plural(n, unit)
}

// containerTable has the failed containers first, unless the address asks for another order.
func containerTable(r *http.Request, list *heddlev1.ContainerList) table[*heddlev1.Container] {
	var failed, others []*heddlev1.Container
	for _, c := range list.GetContainers() {
		if heddlev1.IsFailure(c.ExitCode) {
			failed = append(failed, c)
		} else {
			others = append(others, c)
		}
	}
	return paginate(r.URL, append(failed, others...), orders[*heddlev1.Container]{
		"id":       by((*heddlev1.Container).GetId),
		"state":    by((*heddlev1.Container).GetState),
		"node":     by((*heddlev1.Container).GetNodeId),
		"memory":   by(func(c *heddlev1.Container) int64 { return c.Usage.GetPeakMemoryBytes() }),
		"duration": by(func(c *heddlev1.Container) time.Duration { return english.Between(c.StartedAtMs, c.FinishedAtMs) }),
	})
}

func (s *Server) kill(w http.ResponseWriter, r *http.Request) {
	app, err := s.backend.KillApp(r.Context(), &heddlev1.KillRequest{AppId: r.PathValue("app")})
	if err != nil {
		s.fail(w, r, err)
		return
	}
	forward(w, r, "/apps/"+app.Id)
}
