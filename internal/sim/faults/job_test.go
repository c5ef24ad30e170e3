package faults

import (
	"fmt"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/ids"
)

// job is a user's application, and what the user has been told about it.
type job struct {
	*world
	user       cluster.User
	request    *heddlev1.SubmitRequest
	stages     []*stage
	taskLength time.Duration

	// id is set once the submission is acknowledged, and promised once an end is.
	id       ids.App
	rejected bool
	promised heddlev1.App_State
	// harmed is set by a fault that may rightly keep it from succeeding.
	harmed bool
	// damaged is set once a record of it is lost, which ends all promises.
	damaged bool
}

// stage is tasks of one size. What is finished outlasts an attempt.
type stage struct {
	size  *heddlev1.Resource
	hosts map[string]int32
	left  int32
}

func (w *world) addJob() {
	name := fmt.Sprint(len(w.jobs))
	spec := &heddlev1.AppSpec{
		Name: name, Queue: pick(w, "a", "b"), Unmanaged: w.oneIn(8), KeepContainers: w.oneIn(3), MaxAttempts: pick[int32](w, 0, 0, 0, 0, 1),
	}
	if !spec.Unmanaged {
		spec.Master, spec.MasterSize = &heddlev1.LaunchSpec{Argv: []string{"master"}}, &heddlev1.Resource{MemoryMib: 1024, Vcores: 1}
	}
	j := &job{
		world: w, user: cluster.User{Name: pick(w, "u1", "u2")}, request: &heddlev1.SubmitRequest{Spec: spec, IdempotencyKey: name},
		taskLength: pick(w, time.Second, 5*time.Second, time.Minute),
	}
	for range 1 + w.random.IntN(2) {
		s := &stage{size: &heddlev1.Resource{MemoryMib: pick[int64](w, 1024, 1024, 2048, 3072), Vcores: 1}, left: 1 + w.random.Int32N(4)}
		if w.oneIn(4) {
			s.hosts = map[string]int32{"n0": 1}
		}
		j.stages = append(j.stages, s)
	}
	w.jobs = append(w.jobs, j)
	w.after(w.upTo(5*time.Second), j.submit)
}

func (j *job) submit() {
	call(j.world, always, func(m *manager) (*heddlev1.App, error) {
		m.log("rm <- submits %v", j.request.Spec)
		app, err := m.core.Submit(j.user, j.request)
		if id, malformed := ids.ParseApp(app.GetId()); malformed == nil {
			m.owners[id] = j
		}
		return app, err
	}, func(app *heddlev1.App, err error) {
		if err != nil {
			expect(j.queuesChanged, "job %s is refused: %v", j.request.Spec.Name, err)
			j.rejected = true
			return
		}
		j.id, _ = ids.ParseApp(app.Id)
		if app.Unmanaged {
			j.startMaster(ids.Attempt{App: j.id, Number: 1}, nil, "")
		}
	})
}

func (j *job) kill() {
	j.harmed = true
	call(j.world, always, func(m *manager) (*heddlev1.App, error) {
		m.log("rm <- kills %s", j.id)
		return m.core.Kill(j.user, &heddlev1.KillRequest{AppId: j.id.String()})
	}, func(app *heddlev1.App, err error) {
		expect(app.Ended() || j.damaged, "%s cannot be killed: %v", j.id, err)
		j.promise(app.GetState())
	})
}

func (j *job) acknowledged() bool { return j.id != ids.App{} }

func (j *job) done() bool {
	return !slices.ContainsFunc(j.stages, func(s *stage) bool { return s.left > 0 })
}

func (j *job) promise(state heddlev1.App_State) {
	expect(j.promised == 0 || j.promised == state || j.damaged, "%s was said to be %s, and now %s", j.id, j.promised, state)
	j.promised = state
}

// verify checks that nothing acknowledged has been lost.
func (j *job) verify(m *manager) {
	if !j.acknowledged() || j.damaged {
		return
	}
	app := m.app(j.id)
	expect(app != nil, "%s was acknowledged, and is gone", j.id)
	finishing := app.Attempts[len(app.Attempts)-1].State == heddlev1.Attempt_FINISHING
	expect(j.promised == 0 || j.promised == app.State || j.promised == heddlev1.App_FINISHED && finishing,
		"%s was said to be %s, and is %s", j.id, j.promised, app.State)
}

func (j *job) verifyEnd(app *heddlev1.App) {
	succeeded := app.FinalStatus == heddlev1.FinalStatus_SUCCEEDED
	expect(!succeeded || j.done(), "%s succeeded with tasks left", j.id)
	onlyOnce := j.request.Spec.MaxAttempts == 1 || app.Unmanaged
	expect(succeeded || j.harmed || onlyOnce && !j.gentle, "%s is %s through no fault of its own: %s", j.id, app.State, app.Diagnostics)
	if len(app.Attempts) > 1 {
		j.seen["second attempt"]++
	}
	j.seen[app.State.String()]++
}
