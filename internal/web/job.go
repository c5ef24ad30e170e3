package web

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/english"
)

const (
	// maxBars bounds the attempts drawn for each of maps and reduces.
	maxBars = 600
	// bandHeight is the most that either takes, in pixels.
	bandHeight = 260
	laneHeight = 18
)

type jobView struct {
	App *heddlev1.App
	*heddlev1.JobReport
	MapsWidth, ReducesWidth string
	Timeline                timeline
	Tasks                   table[*heddlev1.TaskAttempt]
	Tabs                    []tab
	Groups                  [][]*heddlev1.Counter
}

func (s *Server) jobPage(r *http.Request) (page, error) {
	request := &heddlev1.AppRequest{AppId: r.PathValue("app"), Waits: true}
	app, err := s.backend.GetApp(r.Context(), request)
	if err != nil {
		return page{}, err
	}
	report, err := s.backend.GetJobReport(r.Context(), request)
	if err != nil {
		return page{}, err
	}
	end := cmp.Or(report.FinishedAtMs, app.FinishedAtMs, time.Now().UnixMilli())
	attempts, tabs := byState(report.Attempts, func(*heddlev1.TaskAttempt) bool { return true },
		taskKind, []string{"maps", "reduces"}, r.URL.Query().Get("state"))
	tasks := paginate(r.URL, attempts, orders[*heddlev1.TaskAttempt]{
		"id":       by((*heddlev1.TaskAttempt).GetId),
		"state":    by((*heddlev1.TaskAttempt).GetState),
		"duration": by(func(t *heddlev1.TaskAttempt) int64 { return cmp.Or(t.FinishedAtMs, end) - t.StartedAtMs }),
		"input":    by((*heddlev1.TaskAttempt).GetInputRecords),
		"output":   by((*heddlev1.TaskAttempt).GetOutputRecords),
		"spilled":  by((*heddlev1.TaskAttempt).GetSpilledBytes),
		"shuffled": by((*heddlev1.TaskAttempt).GetShuffleBytes),
	})
	return page{Template: "job", Title: app.Name, Section: "apps", Still: app.Ended(), Data: jobView{
		App: app, JobReport: report, Tasks: tasks, Tabs: tabs, Timeline: newTimeline(report, end), Groups: counterGroups(report.Counters),
		MapsWidth: width(report.MapsDone, report.Maps), ReducesWidth: width(report.ReducesDone, report.Reduces),
	}}, nil
}

func taskKind(attempt *heddlev1.TaskAttempt) string {
	if attempt.Reduce {
		return "reduces"
	}
	return "maps"
}

func counterGroups(counters []*heddlev1.Counter) [][]*heddlev1.Counter {
	var groups [][]*heddlev1.Counter
	places := map[string]int{}
	for _, counter := range counters {
		if _, known := places[counter.Group]; !known {
			places[counter.Group], groups = len(groups), append(groups, nil)
		}
		groups[places[counter.Group]] = append(groups[places[counter.Group]], counter)
	}
	return groups
}

// timeline shows when each attempt ran. Lengths along it are percentages.
type timeline struct {
	start, end int64
	Bands      []band
	Ticks      []string
	// Slowstart is where the threshold was reached, if it was.
	Slowstart string
}

// band holds the maps or the reduces.
type band struct {
	Name      string
	Height    int
	BarHeight float64
	Bars      []bar
	// Every is above 1 if only every so many attempts are drawn.
	Every int
}

type bar struct {
	Class, X, Width, Title string
	Y                      float64
}

func newTimeline(report *heddlev1.JobReport, end int64) timeline {
	t := timeline{start: report.StartedAtMs, end: max(end, report.StartedAtMs+1)}
	for quarter := range int64(5) {
		t.Ticks = append(t.Ticks, english.Duration(time.Duration((t.end-t.start)*quarter/4)*time.Millisecond))
	}
	t.Ticks[0] = "start"
	if report.SlowstartAtMs != 0 && report.Reduces > 0 {
		t.Slowstart = width(report.SlowstartAtMs-t.start, t.end-t.start)
	}
	for _, kind := range []string{"maps", "reduces"} {
		attempts := slices.DeleteFunc(slices.Clone(report.Attempts), func(a *heddlev1.TaskAttempt) bool { return taskKind(a) != kind || a.StartedAtMs == 0 })
		if len(attempts) > 0 {
			t.Bands = append(t.Bands, t.band(kind, attempts))
		}
	}
	return t
}

// band puts each attempt in the first free lane, so its height shows how many ran at once.
func (t timeline) band(name string, attempts []*heddlev1.TaskAttempt) band {
	slices.SortFunc(attempts, by((*heddlev1.TaskAttempt).GetStartedAtMs))
	b := band{Name: name, Every: (len(attempts) + maxBars - 1) / maxBars}
	var lanes []int64 // when each becomes free
	for i := 0; i < len(attempts); i += b.Every {
		attempt := attempts[i]
		lane := slices.IndexFunc(lanes, func(freeAtMs int64) bool { return freeAtMs <= attempt.StartedAtMs })
		if lane < 0 {
			lane, lanes = len(lanes), append(lanes, 0)
		}
		lanes[lane] = cmp.Or(attempt.FinishedAtMs, t.end)
		b.Bars = append(b.Bars, t.bars(attempt, float64(lane))...)
	}
	b.Height = min(bandHeight, laneHeight*len(lanes))
	pitch := float64(b.Height) / float64(len(lanes))
	b.BarHeight = 0.8 * pitch
	for i := range b.Bars {
		b.Bars[i].Y = (b.Bars[i].Y + 0.1) * pitch
	}
	return b
}

// bars returns a map's one bar, or a reduce's two: its shuffle and the rest.
func (t timeline) bars(attempt *heddlev1.TaskAttempt, lane float64) []bar {
	phase := func(class string, from, to int64) bar {
		title := fmt.Sprintf("%s: %s, %s, %s", attempt.Id, class, english.Duration(english.Between(from, to)), words(attempt.State))
		if attempt.State == heddlev1.TaskAttempt_FAILED || attempt.State == heddlev1.TaskAttempt_KILLED {
			class = words(attempt.State)
		}
		whole := t.end - t.start
		return bar{class, width(from-t.start, whole), width(max(to-from, whole/400), whole), title, lane}
	}
	start, end := attempt.StartedAtMs, cmp.Or(attempt.FinishedAtMs, t.end)
	switch {
	case !attempt.Reduce:
		return []bar{phase("map", start, end)}
	case attempt.ShuffledAtMs == 0:
		return []bar{phase("shuffle", start, end)}
	}
	return []bar{phase("shuffle", start, attempt.ShuffledAtMs), phase("reduce", attempt.ShuffledAtMs, end)}
}
