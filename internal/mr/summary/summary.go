// Package summary shows a MapReduce job's report to its user.
package summary

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/console"
	"heddle/internal/english"
	"heddle/internal/resource"
)

// Warn writes a submission's warnings.
func Warn(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(w, "Warning:", console.Safe(warning))
	}
}

// Write writes the end-of-job summary. app is nil for a job that ran with no cluster.
// The text for one that failed is empty, which leaves its error the last word.
func Write(dst io.Writer, app *heddlev1.App, report *heddlev1.JobReport, asJSON bool) error {
	if asJSON {
		return console.WriteJSON(dst, Object(app, report))
	}
	w := bufio.NewWriter(dst)
	if report != nil && report.MapsDone == report.Maps && report.ReducesDone == report.Reduces && (app == nil || console.Result(app) == nil) {
		WriteCounters(w, report)
	}
	return w.Flush()
}

// Object returns the report for JSON, with the application's ID and result.
func Object(app *heddlev1.App, report *heddlev1.JobReport) map[string]any {
	object := console.Object(cmp.Or(report, &heddlev1.JobReport{}))
	if app != nil {
		object["id"], object["state"], object["final_status"] = app.Id, app.State.String(), app.FinalStatus.String()
		object["diagnostics"] = app.Diagnostics
	}
	return object
}

// WriteCounters writes the job's size, its counters, and the remarks on it.
func WriteCounters(w io.Writer, report *heddlev1.JobReport) {
	fmt.Fprintf(w, "%s and %s", english.Count(report.Maps, "map"), english.Count(report.Reduces, "reduce"))
	if report.Uber {
		fmt.Fprint(w, ", run as an uber job")
	}
	fmt.Fprintln(w)
	for i, counter := range report.Counters {
		if i == 0 || counter.Group != report.Counters[i-1].Group {
			fmt.Fprintf(w, "%s counters\n", console.Safe(counter.Group))
		}
		fmt.Fprintf(w, "  %s=%d\n", console.Safe(counter.Name), counter.Value)
	}
	if report.SlowstartReason != "" {
		fmt.Fprintln(w, console.Safe(report.SlowstartReason))
	}
	for _, finding := range report.Findings {
		fmt.Fprintln(w, console.Safe(finding))
	}
}

// WriteAttempts writes a row for each attempt.
func WriteAttempts(w io.Writer, report *heddlev1.JobReport) {
	table := console.NewTable(w, "ATTEMPT", "STATE", "NODE", "TIME", "READ", "WRITTEN", "SPILLS", "SHUFFLED", "DETAIL")
	for _, a := range report.Attempts {
		reason, _, _ := strings.Cut(a.Diagnostics, "\n")
		table.Row(a.Id, a.State, a.NodeId, console.Span(a.StartedAtMs, a.FinishedAtMs), resource.Size(a.InputBytes),
			resource.Size(a.OutputBytes), a.Spills, resource.Size(a.ShuffleBytes), strings.TrimSpace(a.Input+" "+reason))
	}
	table.Flush()
}
