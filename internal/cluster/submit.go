package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
	"heddle/internal/scheduler"
	"heddle/internal/statepb"
)

// User is an authenticated caller.
type User = scheduler.User

// maxIssued is how many later IDs may be taken before an unused one lapses.
const maxIssued = 100_000

type submissionKey struct{ user, key string }

// NewApp sets an application ID aside for user.
func (c *Cluster) NewApp(user string) *heddlev1.NewAppResponse {
	id := c.nextID()
	c.takeID()
	c.issued[id.Seq] = user
	return &heddlev1.NewAppResponse{AppId: id.String(), MaximumAllocation: c.catalog.Proto(c.sched.MaximumAllocation(nil))}
}

func (c *Cluster) nextID() ids.App {
	return ids.App{Cluster: c.cfg.Start.UnixMilli(), Seq: c.lastSeq + 1}
}

func (c *Cluster) takeID() {
	c.lastSeq++
	delete(c.issued, c.lastSeq-maxIssued)
}

// Submitter returns who submitted an application, and whether it is still live.
func (c *Cluster) Submitter(id ids.App) (_ User, live bool) {
	if a := c.apps[id]; a != nil && !a.info.Ended() {
		return User{Name: a.info.User, Groups: a.record.Groups}, true
	}
	return User{}, false
}

// Submit admits an application, or refuses it and changes nothing.
// A repeated submission returns the first.
func (c *Cluster) Submit(by User, req *heddlev1.SubmitRequest) (*heddlev1.App, error) {
	id, earlier, err := c.identify(by.Name, req)
	if earlier != nil {
		return earlier.describe(), nil
	}
	if err = cmp.Or(err, checkSubmission(req)); err != nil {
		return nil, err
	}
	if c.liveByUser[by.Name] >= c.cfg.MaxAppsPerUser {
		return nil, refuse(ErrOverLimit, "%s already has %d applications that have not ended, which is max_apps_per_user", by.Name, c.cfg.MaxAppsPerUser)
	}
	spec := req.Spec
	a := newApp(id, &statepb.App{Groups: by.Groups, Admin: by.Admin, IdempotencyKey: req.IdempotencyKey}, &heddlev1.App{
		Id: id.String(), User: by.Name, Name: spec.Name, Type: cmp.Or(spec.Type, "YARN"), Tags: spec.Tags,
		Unmanaged: spec.Unmanaged, Label: spec.Label, MasterLabel: spec.MasterLabel, SubmittedAtMs: c.nowMs(),
	})
	a.spec = spec
	if err := c.admit(a, false); err != nil {
		return nil, err
	}
	if req.AppId == "" {
		c.takeID()
	}
	delete(c.issued, id.Seq)
	if lifetime := a.sched.Lifetime(); lifetime > 0 {
		a.info.ExpiresAtMs = c.now.Add(lifetime).UnixMilli()
	}
	c.pending.Records = append(c.pending.Records, statepb.NewRecord(specPrefix+a.info.Id, statepb.SpecOf(spec)))
	a.record.FirstQueue = a.info.Queue
	c.actOn(a, "app submitted", by.Name, "name", a.info.Name, "type", a.info.Type)
	c.index(a)
	c.watchLifetime(a)
	c.startAttempt(a)
	return a.describe(), nil
}

// identify returns the ID that a submission gets, or the application that it repeats.
func (c *Cluster) identify(user string, req *heddlev1.SubmitRequest) (ids.App, *app, error) {
	if earlier := c.byKey[submissionKey{user, req.IdempotencyKey}]; earlier != nil {
		return earlier.id, earlier, nil
	}
	if req.AppId == "" {
		return c.nextID(), nil, nil
	}
	id, err := ids.ParseApp(req.AppId)
	if err != nil {
		return id, nil, err
	}
	if earlier := c.apps[id]; earlier != nil && earlier.info.User == user {
		return id, earlier, nil
	}
	// An ID taken on trust could be that of somebody's stored logs.
	if id.Cluster != c.nextID().Cluster || c.issued[id.Seq] != user {
		return id, nil, fmt.Errorf("%s was not issued to %s since the ResourceManager started: take a new ID and submit again", id, user)
	}
	return id, nil, nil
}

func checkSubmission(req *heddlev1.SubmitRequest) error {
	spec := req.GetSpec()
	switch {
	case spec == nil:
		return errors.New("the submission has no spec")
	case proto.Size(spec) > maxSpecBytes:
		return fmt.Errorf("the application's command, environment and inline files take %s, over the limit of %s",
			resource.Size(proto.Size(spec)), resource.Size(maxSpecBytes))
	case len(spec.Tags) > maxTags:
		return fmt.Errorf("the application has %d tags, over the limit of %d", len(spec.Tags), maxTags)
	case spec.MaxAttempts < 0 || spec.LifetimeMs < 0 || spec.FailureWindowMs < 0:
		return errors.New("attempts, lifetime and failure window cannot be negative")
	case !spec.Unmanaged && len(spec.Master.GetArgv()) == 0 && spec.Master.GetShell() == "":
		return errors.New("the application has no command for its ApplicationMaster")
	case !spec.Unmanaged && spec.MasterSize.GetMemoryMib() == 0:
		return errors.New("the application gives no memory size for its ApplicationMaster")
	}
	for _, name := range append([]string{spec.Name, spec.Type, spec.Queue, spec.Label, spec.MasterLabel, req.IdempotencyKey}, spec.Tags...) {
		if len(name) > maxNameBytes {
			return fmt.Errorf("a name or tag of %d bytes is over the limit of %d", len(name), maxNameBytes)
		}
	}
	return nil
}

// admit enters a into its queue.
func (c *Cluster) admit(a *app, recovered bool) (err error) {
	const century = 100 * 365 * 24 * time.Hour
	spec := scheduler.AppSpec{
		ID: a.info.Id, User: User{Name: a.info.User, Groups: a.record.Groups, Admin: a.record.Admin},
		Queue: a.spec.Queue, Priority: a.spec.Priority, Label: a.spec.Label, MasterLabel: a.spec.MasterLabel,
		Lifetime:  time.Duration(min(a.spec.LifetimeMs, century.Milliseconds())) * time.Millisecond,
		Recovered: recovered, SingleAttempt: c.attemptLimit(a) == 1, MasterFeatures: a.spec.Master.Features(),
	}
	convert := c.catalog.Vector
	if recovered {
		// The nodes that offer its named resources may not be back yet.
		convert, spec.Queue, spec.Priority = c.catalog.DeclareAll, a.info.Queue, &a.info.Priority
	}
	if !a.spec.Unmanaged {
		if spec.Master, err = convert(a.spec.MasterSize); err != nil {
			return err
		}
	}
	for _, size := range a.spec.ExpectedSizes {
		vector, err := convert(size)
		if err != nil {
			return err
		}
		spec.Expected = append(spec.Expected, vector)
	}
	for _, gang := range a.spec.ExpectedGangs {
		vector, err := convert(gang.Size)
		if err != nil {
			return err
		}
		spec.ExpectedGangs = append(spec.ExpectedGangs, scheduler.Ask{Size: vector, Count: int(gang.Count), Gang: true})
	}
	if a.sched, err = c.sched.Admit(c.now, spec); err != nil {
		return err
	}
	a.sched.Owner = a
	a.info.Queue, a.info.Priority = a.sched.Queue(), a.sched.Priority()
	c.liveByUser[a.info.User]++
	return nil
}

func (c *Cluster) index(a *app) {
	c.apps[a.id] = a
	if key := a.record.IdempotencyKey; key != "" {
		c.byKey[submissionKey{a.info.User, key}] = a
	}
	c.mark(a, unannounced)
}
