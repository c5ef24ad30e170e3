package heddlev1

import "google.golang.org/protobuf/proto"

// AsOf returns the report as it stands for app. An ApplicationMaster that is killed or crashes
// publishes no last report, so the attempts that it left running are shown as ending with it.
func (r *JobReport) AsOf(app *App) *JobReport {
	if r == nil || r.FinishedAtMs != 0 {
		return r
	}
	closed := proto.CloneOf(r)
	if app.Ended() {
		closed.FinishedAtMs = app.FinishedAtMs
	}
	for _, task := range closed.Attempts {
		if task.State != TaskAttempt_RUNNING {
			continue
		}
		if at := app.masterEndAfter(task.StartedAtMs); at != 0 {
			task.State, task.FinishedAtMs, task.Diagnostics = TaskAttempt_KILLED, max(at, task.StartedAtMs), "its ApplicationMaster ended"
		}
	}
	return closed
}

// masterEndAfter returns when the ApplicationMaster that ran at a moment ended, or 0 if it has not.
func (a *App) masterEndAfter(ms int64) int64 {
	for _, attempt := range a.GetAttempts() {
		if attempt.FinishedAtMs >= ms {
			return attempt.FinishedAtMs
		}
	}
	return a.GetFinishedAtMs()
}
