package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/scheduler"
	"heddle/internal/statepb"
)

type app struct {
	id ids.App
	// record is stored with info as its Life.
	record *statepb.App
	info   *heddlev1.App
	// spec is nil once the application has ended, and sched once its containers have too.
	spec  *heddlev1.AppSpec
	sched *scheduler.App

	containers map[string]*container
	// nodes indexes info.Nodes, whose entries are replaced, never changed: facts share them.
	nodes map[string]int
	// openLogs counts the nodes that have not finished with its logs.
	openLogs int
	lifetime timer
	// needsImages is set once a node has turned one of its containers down for lack of a runtime.
	needsImages bool

	session
	recovery

	effects effects
}

func newApp(id ids.App, record *statepb.App, info *heddlev1.App) *app {
	return &app{id: id, record: record, info: info, containers: map[string]*container{}, nodes: map[string]int{}}
}

func (c *Cluster) findApp(text string) (*app, error) {
	id, err := ids.ParseApp(text)
	if err != nil {
		return nil, err
	}
	if a := c.apps[id]; a != nil {
		return a, nil
	}
	return nil, NoSuchApp(id)
}

// NoSuchApp is the error for an application that is not known.
func NoSuchApp(id ids.App) error {
	return refuse(ErrNotFound, "there is no application %s: it was never submitted, or ended longer ago than history_retention", id)
}

// Kill ends an application, in the name of a user who may. One that has ended stays as it is.
func (c *Cluster) Kill(by User, req *heddlev1.KillRequest) (*heddlev1.App, error) {
	a, err := c.findApp(req.AppId)
	if err != nil {
		return nil, err
	}
	diagnostics := "Killed by " + by.Name
	if req.Diagnostics != "" {
		diagnostics += ": " + req.Diagnostics
	}
	c.kill(a, by.Name, diagnostics)
	return a.describe(), nil
}

// Move changes an application's queue, its priority, or both, in the name of a user who may.
func (c *Cluster) Move(by User, req *heddlev1.MoveRequest) error {
	a, err := c.findApp(req.AppId)
	if err != nil {
		return err
	}
	if a.info.Ended() {
		return fmt.Errorf("%s has ended", a.id)
	}
	if err := c.sched.Move(c.now, a.sched, by, req.Queue, req.Priority); err != nil {
		return err
	}
	from := a.info.Queue
	a.info.Queue, a.info.Priority = a.sched.Queue(), a.sched.Priority()
	c.actOn(a, "app moved", by.Name, "from", from, "priority", fmt.Sprint(a.info.Priority))
	c.mark(a, unsaved)
	return nil
}

// AdministersQueueOf reports whether the ACLs of an application's queue make user its admin.
func (c *Cluster) AdministersQueueOf(user User, id ids.App) bool {
	a := c.apps[id]
	return a != nil && a.sched != nil && c.sched.MayAdminister(user, a.sched)
}

func (c *Cluster) watchLifetime(a *app) {
	if a.info.ExpiresAtMs == 0 {
		return
	}
	lifetime := time.Duration(a.info.ExpiresAtMs-a.info.SubmittedAtMs) * time.Millisecond
	c.timers.set(&a.lifetime, time.UnixMilli(a.info.ExpiresAtMs), func() {
		c.kill(a, ByCluster, fmt.Sprintf("Killed at the end of its lifetime of %s", lifetime))
	})
}

func (c *Cluster) kill(a *app, by, diagnostics string) {
	switch {
	case a.info.Ended():
	case a.attempt().State == heddlev1.Attempt_FINISHING:
		c.complete(a)
	default:
		c.actOn(a, "app killed", by, "reason", shorten(diagnostics, maxNameBytes))
		c.endAttempt(a, heddlev1.Attempt_KILLED)
		a.info.FinalStatus, a.info.Diagnostics = heddlev1.FinalStatus_KILLED, shorten(diagnostics, maxDiagnosticsBytes)
		c.end(a, heddlev1.App_KILLED, by)
	}
}

// complete ends an application with the result that its master reported.
func (c *Cluster) complete(a *app) {
	c.endAttempt(a, heddlev1.Attempt_FINISHED)
	c.end(a, heddlev1.App_FINISHED, ByMaster)
}

func (c *Cluster) fail(a *app, diagnostics string) {
	a.info.FinalStatus, a.info.Diagnostics = heddlev1.FinalStatus_FAILED, shorten(diagnostics, maxDiagnosticsBytes)
	c.end(a, heddlev1.App_FAILED, ByCluster)
}

// end gives an application its final state, once its last attempt has ended.
func (c *Cluster) end(a *app, state heddlev1.App_State, by string) {
	a.info.State, a.info.FinishedAtMs, a.spec = state, c.nowMs(), nil
	if a.info.FinalStatus != heddlev1.FinalStatus_SUCCEEDED {
		a.info.ExitCode = cmp.Or(a.info.ExitCode, 1)
	}
	if state != heddlev1.App_FINISHED {
		a.info.TrackingUrl = ""
	}
	c.actOn(a, "app ended", by, "outcome", a.info.Outcome().Word(), "exit_code", fmt.Sprint(a.info.ExitCode))
	c.timers.stop(&a.lifetime)
	c.dropNews(a, false)
	if c.liveByUser[a.info.User]--; c.liveByUser[a.info.User] == 0 {
		delete(c.liveByUser, a.info.User)
	}
	for _, k := range inOrder(a.containers) {
		c.abandon(k, heddlev1.ExitAppFinished, "Stopped because its application ended")
	}
	for _, used := range a.info.Nodes {
		if n := c.nodes[used.NodeId]; n != nil {
			c.finishIfDone(a, n)
		}
	}
	c.mark(a, unsaved)
	c.retireIfIdle(a)
}

// retireIfIdle moves an ended application into the history once its last container is gone.
func (c *Cluster) retireIfIdle(a *app) {
	if !a.info.Ended() || len(a.containers) > 0 || a.sched == nil {
		return
	}
	c.sched.RemoveApp(c.now, a.sched)
	a.sched, a.recovery = nil, recovery{}
	c.history = append(c.history, a)
}

// historySlack is how far the history may run over while its oldest application's logs are still being stored.
const historySlack = 1000

func (c *Cluster) trimHistory() {
	for len(c.history) > c.cfg.History && (c.history[0].openLogs == 0 || len(c.history) > c.cfg.History+historySlack) {
		c.forgetOldest()
	}
}

// ForgetEndedBefore makes room sooner than Settings.History would.
func (c *Cluster) ForgetEndedBefore(t time.Time) {
	for len(c.history) > 0 && c.history[0].info.FinishedAtMs < t.UnixMilli() {
		c.forgetOldest()
	}
}

func (c *Cluster) forgetOldest() {
	a := c.history[0]
	c.history[0], c.history = nil, c.history[1:]
	delete(c.apps, a.id)
	delete(c.byKey, submissionKey{a.info.User, a.record.IdempotencyKey})
	for id := range a.nodes {
		if n := c.nodes[id]; n != nil {
			delete(n.apps, a.info.Id)
		}
	}
	c.pending.Facts.Forgotten = append(c.pending.Facts.Forgotten, a.id)
}

// inOrder lists a map's values by key, which keeps map order out of decisions.
func inOrder[V any](m map[string]V) []V {
	if len(m) == 0 {
		return nil
	}
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
