package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/scheduler"
	"heddle/internal/waits"
)

// session is the conversation with an application's current master.
type session struct {
	// registered is false again after a restart.
	registered bool
	heardAt    time.Time
	silence    timer
	// lastSeq numbers the attempt's containers.
	lastSeq int64
	// news[i] has the sequence number acked+i+1. The first sent of them have gone out.
	news  []news
	acked int64
	sent  int
	// renumber is set from a registration until the master's next request.
	renumber bool
	// impossible is for the next reply: why gangs that it has asked for cannot run.
	impossible []waits.Wait
}

// MasterUser returns the user for whom an attempt's token acts, while it still does.
func (c *Cluster) MasterUser(id ids.Attempt) (string, error) {
	if a := c.justEnded(id); a != nil {
		return a.info.User, nil
	}
	a, err := c.current(id)
	if err != nil {
		return "", err
	}
	return a.info.User, nil
}

// justEnded returns the application if its last master may still be tidying up, or repeating its last call.
func (c *Cluster) justEnded(id ids.Attempt) *app {
	a := c.apps[id.App]
	if a == nil || a.attemptID() != id || !a.info.Ended() || c.nowMs() > a.info.FinishedAtMs+c.cfg.FinishGrace.Milliseconds() {
		return nil
	}
	return a
}

func (c *Cluster) current(id ids.Attempt) (*app, error) {
	a := c.apps[id.App]
	if a == nil || a.info.Ended() || a.attemptID() != id || a.attempt().State == heddlev1.Attempt_SCHEDULED {
		return nil, AttemptOver(id)
	}
	a.heardAt = c.now
	return a, nil
}

// AttemptOver is the error for a master whose attempt has ended.
func AttemptOver(id ids.Attempt) error { return refuse(ErrNotFound, "%s is over", id) }

// Register starts, or starts again, the conversation with an attempt's master.
func (c *Cluster) Register(id ids.Attempt, req *heddlev1.RegisterRequest) (*heddlev1.RegisterResponse, error) {
	a, err := c.current(id)
	if err != nil {
		return nil, err
	}
	if max(len(req.Host), len(req.TrackingUrl)) > maxNameBytes || len(req.Held) > maxListPerCall {
		return nil, fmt.Errorf("a host or tracking URL may have %d bytes, and a registration %d containers", maxNameBytes, maxListPerCall)
	}
	c.sched.WithdrawAsks(c.now, a.sched)
	a.registered, a.renumber = true, true
	c.mark(a, changed)
	attempt := a.attempt()
	if attempt.State == heddlev1.Attempt_LAUNCHED {
		attempt.State, a.info.State = heddlev1.Attempt_RUNNING, heddlev1.App_RUNNING
		attempt.Host, attempt.RpcPort, attempt.TrackingUrl = req.Host, req.RpcPort, req.TrackingUrl
		a.info.TrackingUrl = req.TrackingUrl
		c.mark(a, unsaved)
	}
	c.reconcileHeld(a, req.Held)
	response := &heddlev1.RegisterResponse{
		AttemptId: attempt.Id, User: a.info.User, Queue: a.info.Queue, Epoch: int64(c.cfg.Epoch),
		MaximumAllocation: c.catalog.Proto(c.sched.MaximumAllocation(a.sched)),
	}
	for _, k := range inOrder(a.containers) {
		if k.id.Attempt != id && !k.orphan {
			response.Inherited = append(response.Inherited, c.grantOf(k))
		}
	}
	return response, nil
}

// Allocate takes a master's request; the next Flush has the reply. With resend,
// that reply repeats all news after the request's ack, as a new stream needs.
func (c *Cluster) Allocate(id ids.Attempt, req *heddlev1.AllocateRequest, resend bool) error {
	a, err := c.current(id)
	switch {
	case err != nil:
		return err
	case !a.registered:
		return refuse(ErrNotRegistered, "%s is not registered with this ResourceManager", id)
	case len(req.Asks) > maxAsksPerCall:
		return fmt.Errorf("%d asks in one call are over the limit of %d", len(req.Asks), maxAsksPerCall)
	case len(req.Releases)+len(req.BlacklistAdd)+len(req.BlacklistRemove) > maxListPerCall:
		return fmt.Errorf("one call may release or blacklist at most %d things", maxListPerCall)
	case len(req.TrackingUrl) > maxNameBytes:
		return fmt.Errorf("a tracking URL may have %d bytes", maxNameBytes)
	case req.Ack > a.acked+int64(len(a.news)):
		return refuse(ErrNotRegistered, "%s acknowledges news %d, which it was not sent", id, req.Ack)
	}
	// A master that goes on counting did not register again: the network delivered an old request late.
	if a.renumber && req.Ack == 0 {
		a.acked = 0
	}
	a.renumber = false
	c.acknowledge(a, req.Ack)
	if resend {
		a.sent = 0
	}
	c.mark(a, owesReply)
	for _, name := range req.Releases {
		c.release(a, name)
	}
	if a.attempt().State == heddlev1.Attempt_FINISHING {
		return nil
	}
	c.setProgress(a, req.Progress)
	if url := req.TrackingUrl; url != "" && url != a.info.TrackingUrl {
		a.attempt().TrackingUrl, a.info.TrackingUrl = url, url
		c.mark(a, unsaved)
	}
	if len(req.BlacklistAdd)+len(req.BlacklistRemove) > 0 {
		c.sched.Blacklist(c.now, a.sched, req.BlacklistAdd, req.BlacklistRemove)
	}
	return c.ask(a, req.Asks)
}

func (c *Cluster) ask(a *app, asks []*heddlev1.Ask) error {
	if len(asks) == 0 {
		return nil
	}
	c.mark(a, changed)
	unseen := a.unseenGrants()
	for _, ask := range asks {
		size, err := c.catalog.Vector(ask.Size)
		if err != nil {
			return err
		}
		c.noteResources(a, ask.Size)
		if ask.Count < 0 {
			return fmt.Errorf("cannot ask for %d containers", ask.Count)
		}
		want := scheduler.Ask{
			Priority: ask.Priority, RequestID: ask.RequestId, Size: size, Count: int(ask.Count),
			Hosts: maps.Clone(ask.Hosts), Racks: maps.Clone(ask.Racks), Strict: ask.Strict, Label: ask.Label,
			Gang: ask.Gang, TimeLimit: timeLimit(ask.TimeLimitMs), Features: a.featuresOf(ask),
		}
		for _, n := range unseen[askKey{ask.Priority, ask.RequestId, size}] {
			want.Count = max(0, want.Count-1)
			countDown(want.Hosts, n.host)
			countDown(want.Racks, n.info.Rack)
		}
		if err := c.sched.Ask(c.now, a.sched, want); err != nil {
			return err
		}
		if want.Gang && len(a.impossible) < maxImpossible {
			a.impossible = append(a.impossible, c.sched.Impossible(c.now, a.sched, want)...)
		}
	}
	return nil
}

// maxImpossible bounds the gangs that one reply says cannot run.
const maxImpossible = 100

// timeLimit converts milliseconds without overflow, so that the scheduler can refuse a limit that is out of range.
func timeLimit(ms int64) time.Duration {
	return time.Duration(min(max(ms, -1), scheduler.MaxTimeLimit.Milliseconds()+1)) * time.Millisecond
}

// explain puts the scheduler's reasons into words.
func (c *Cluster) explain(list []waits.Wait) []*heddlev1.Wait {
	return waits.Explain(list, c.sched.Config(), c.catalog)
}

func (c *Cluster) noteResources(a *app, size *heddlev1.Resource) {
	for name := range size.GetNamed() {
		if i, known := slices.BinarySearch(a.record.Resources, name); !known {
			a.record.Resources = slices.Insert(a.record.Resources, i, name)
			c.mark(a, unsaved)
		}
	}
}

func countDown(counts map[string]int32, key string) {
	if counts[key] > 0 {
		counts[key]--
	}
}

func (c *Cluster) release(a *app, name string) {
	exit := &heddlev1.Exit{ContainerId: name, Code: heddlev1.ExitKilledByMaster, Diagnostics: heddlev1.Released}
	if k := a.containers[name]; k != nil {
		if !k.id.IsMaster() {
			c.stop(k, exit.Code, exit.Diagnostics)
		}
	} else if id, err := ids.ParseContainer(name); err == nil && c.recovering() && c.inheritable(a, id) {
		c.settle(a, nil, exit)
	}
}

func (c *Cluster) setProgress(a *app, progress *heddlev1.Progress) {
	if progress == nil {
		return
	}
	fraction := min(1, progress.Fraction)
	if !(fraction > 0) { // NaN too
		fraction = 0
	}
	a.info.Progress = &heddlev1.Progress{Fraction: fraction, Message: shorten(progress.Message, maxNameBytes)}
	c.mark(a, changed)
}

// Finish takes a master's result. The application ends when the master exits.
func (c *Cluster) Finish(id ids.Attempt, req *heddlev1.FinishRequest) error {
	if a := c.justEnded(id); a != nil && a.info.State == heddlev1.App_FINISHED {
		return nil
	}
	a, err := c.current(id)
	switch {
	case err != nil || a.attempt().State == heddlev1.Attempt_FINISHING:
		return err
	case len(req.TrackingUrl) > maxNameBytes:
		return fmt.Errorf("a tracking URL may have %d bytes", maxNameBytes)
	case heddlev1.FinalStatus_name[int32(req.Status)] == "":
		return errors.New("the final status is not a known one")
	}
	a.attempt().State = heddlev1.Attempt_FINISHING
	a.info.FinalStatus, a.info.ExitCode, a.info.TrackingUrl = req.Status, req.ExitCode, req.TrackingUrl
	a.info.Diagnostics = shorten(req.Diagnostics, maxDiagnosticsBytes)
	progress := cmp.Or(req.Progress, a.info.Progress)
	if req.Status == heddlev1.FinalStatus_SUCCEEDED {
		progress = &heddlev1.Progress{Fraction: 1, Message: progress.GetMessage()}
	}
	c.setProgress(a, progress)
	c.sched.WithdrawAsks(c.now, a.sched)
	c.mark(a, unsaved)
	c.awaitExit(a)
	return nil
}

func (c *Cluster) awaitExit(a *app) {
	if a.spec.Unmanaged {
		c.complete(a)
		return
	}
	c.timers.set(&a.silence, c.now.Add(c.cfg.FinishGrace), func() { c.complete(a) })
}
