// Package yarn says of an application what YARN would, once for the REST API and the Hadoop gateway.
// They keep YARN's meaning: an application that reports a failure is FINISHED, with the final status FAILED.
package yarn

import (
	"slices"
	"strings"
	"time"

	"heddle/api/heddlev1"
)

// Report holds what YARN's report of an application has in another form than heddlev1.App.
type Report struct {
	State heddlev1.App_State
	// Attempt is the last, and never nil.
	Attempt *heddlev1.Attempt
	// Diagnostics include why it waits, which spark-submit and the yarn CLI then print.
	Diagnostics string
	// Progress is from 0 to 1.
	Progress float32
	// Expiry is the end of its lifetime, or UNLIMITED with -1 for RemainingSeconds.
	Expiry           string
	RemainingSeconds int64
}

// ReportOf describes an application as it is now.
func ReportOf(app *heddlev1.App) Report {
	r := Report{
		State: StateOf(app), Attempt: lastAttempt(app), Diagnostics: diagnostics(app), Progress: app.Progress.GetFraction(),
		Expiry: "UNLIMITED", RemainingSeconds: -1,
	}
	if app.Ended() {
		r.Progress = 1
	}
	if app.ExpiresAtMs != 0 {
		at := time.UnixMilli(app.ExpiresAtMs)
		r.Expiry, r.RemainingSeconds = at.UTC().Format("2006-01-02T15:04:05.000-0700"), 0
		if !app.Ended() {
			r.RemainingSeconds = max(0, int64(time.Until(at).Seconds()))
		}
	}
	return r
}

// StateOf is FINISHED once the master's result is durable: a client need not wait for its JVM to exit.
func StateOf(app *heddlev1.App) heddlev1.App_State {
	if lastAttempt(app).State == heddlev1.Attempt_FINISHING {
		return heddlev1.App_FINISHED
	}
	return app.GetState()
}

func lastAttempt(app *heddlev1.App) *heddlev1.Attempt {
	if n := len(app.GetAttempts()); n > 0 {
		return app.Attempts[n-1]
	}
	return &heddlev1.Attempt{}
}

func diagnostics(app *heddlev1.App) string {
	lines := []string{app.Diagnostics}
	for _, wait := range app.Waits {
		if line := "Waiting: " + wait.Message; !slices.Contains(lines, line) {
			lines = append(lines, line, wait.Remedy)
		}
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}
