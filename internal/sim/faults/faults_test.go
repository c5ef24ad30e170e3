package faults

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/queues"
)

// plan is one world's share of trouble.
type plan struct {
	// Each world has only some kinds of fault, so that each kind also gets to act alone and often.
	kinds []fault
	// left is how many faults are still to come, one in every pace steps or so.
	left, pace int
	// gentle is set if no fault loses anything, so that all running work must be kept.
	gentle bool
	// laggy is set if messages, and news of a cut, may take seconds.
	laggy         bool
	queues        *queues.Config
	queuesChanged bool
}

func (p *plan) faulty() bool { return p.left > 0 }

type fault struct {
	name   string
	inject func(*world)
}

var gentleFaults = []fault{
	{"restart", func(w *world) { w.restartManager(w.upTo(time.Second)) }},
	{"cut node stream", func(w *world) { w.anyNode().stream.cut() }},
	{"cut master stream", func(w *world) { w.withMaster(func(am *master) { am.stream.cut() }) }},
}

var harshFaults = []fault{
	{"long outage", func(w *world) { w.restartManager(w.upTo(2 * settings.GrantExpiry)) }},
	{"damaged record", (*world).damageRecord},
	{"partition", func(w *world) { w.anyNode().leave(w.upTo(3 * settings.NodeExpiry)) }},
	{"reboot", func(w *world) { n := w.anyNode(); n.leave(w.upTo(2 * settings.NodeExpiry)); n.endAll() }},
	{"reinstall", func(w *world) { n := w.anyNode(); n.leave(w.upTo(2 * settings.NodeExpiry)); n.wipe() }},
	{"shutdown", (*world).shutDownNode},
	{"resize", (*world).resizeNode},
	{"unhealthy", (*world).sickenNode},
	{"drain", (*world).drainNode},
	{"remove", (*world).removeNode},
	{"master crash", func(w *world) { w.withMaster(func(am *master) { am.job.harmed = true; am.exit(1) }) }},
	{"master hang", func(w *world) { w.withMaster(func(am *master) { am.job.harmed = true; am.die() }) }},
	{"kill", func(w *world) { w.withJob((*job).kill) }},
	{"move", func(w *world) { w.withJob((*job).move) }},
	{"queue change", (*world).changeQueues},
}

func (w *world) choosePlan() {
	w.gentle, w.left, w.pace = w.oneIn(4), 1+w.random.IntN(12), pick(w, 5, 20, 50)
	w.queues = pick(w, queueFiles()[:3]...)
	choices := gentleFaults
	if !w.gentle {
		w.laggy = w.oneIn(3)
		choices = append(harshFaults[:len(harshFaults):len(harshFaults)], gentleFaults...)
		w.kinds = append(w.kinds, pick(w, choices[0], gentleFaults[0], pick(w, choices...)))
	}
	for range 1 + w.random.IntN(4) {
		w.kinds = append(w.kinds, pick(w, choices...))
	}
}

// maybeFault counts steps and not time, so faults fall where most is going on.
func (w *world) maybeFault() {
	if w.faulty() && w.oneIn(w.pace) {
		f := pick(w, w.kinds...)
		w.log("FAULT %s", f.name)
		w.left--
		w.seen[f.name]++
		f.inject(w)
	}
}

func (w *world) anyNode() *node { return pick(w, w.nodes...) }

func (w *world) withJob(do func(*job)) {
	if j := pick(w, w.jobs...); j.acknowledged() {
		do(j)
	}
}

func (w *world) withMaster(do func(*master)) {
	n := w.anyNode()
	for _, name := range sorted(n.running) {
		if am := n.running[name].master; am != nil && w.oneIn(2) {
			do(am)
			return
		}
	}
}

func (w *world) restartManager(outage time.Duration) {
	if w.rm != nil {
		w.rm.crash()
		w.after(outage, w.startManager)
	}
}

// damageRecord loses one of a job's records, as when it fails its checksum at a restart.
func (w *world) damageRecord() {
	w.withJob(func(j *job) {
		w.restartManager(w.upTo(time.Second))
		delete(w.disk, pick(w, "app/", "spec/")+j.id.String())
		j.harmed, j.damaged = true, true
	})
}

func (w *world) shutDownNode() {
	n := w.anyNode()
	n.endAll()
	n.report(&heddlev1.NodeUpdate{Goodbye: true})
	n.away++
	w.after(w.upTo(time.Minute), func() { n.away-- })
}

func (w *world) resizeNode() {
	n := w.anyNode()
	n.leave(w.upTo(time.Second))
	n.info = proto.CloneOf(n.info)
	n.info.Capacity.MemoryMib, n.info.Rack = pick(w, nodeSizes...), pick(w, "/r1", "/r2")
}

func (w *world) sickenNode() {
	n := w.anyNode()
	set := func(health string) {
		n.health = health
		n.report(&heddlev1.NodeUpdate{HealthReport: &health})
	}
	set("its disk is full")
	w.after(w.upTo(time.Minute), func() { set("") })
}

func (w *world) drainNode() {
	n := w.anyNode()
	request := &heddlev1.DrainRequest{NodeId: n.id, DeadlineMs: pick(w, nil, new(w.upTo(5*time.Second).Milliseconds()))}
	w.order(func(m *manager) { _ = m.core.Drain("admin", request) })
	n.resumeLater()
}

func (w *world) removeNode() {
	n := w.anyNode()
	w.order(func(m *manager) {
		if m.core.Remove("admin", n.id) == nil {
			m.nodeStreams[n.id].cut()
			delete(m.nodeStreams, n.id)
		}
	})
	n.resumeLater()
}

func (n *node) resumeLater() {
	n.after(n.upTo(time.Minute), func() {
		call(n.world, always, func(m *manager) (*heddlev1.Node, error) { return nil, m.core.Resume("admin", n.id) }, func(*heddlev1.Node, error) {})
	})
}

func (j *job) move() {
	request := &heddlev1.MoveRequest{AppId: j.id.String(), Queue: pick(j.world, "a", "b", ""), Priority: new(j.random.Int32N(3))}
	j.order(func(m *manager) { _ = m.core.Move(cluster.User{Name: "admin", Admin: true}, request) })
}

func (w *world) changeQueues() {
	w.queuesChanged = true
	cfg := pick(w, queueFiles()...)
	w.order(func(m *manager) { m.log("rm applies queues: %v", m.applyQueues(cfg)) })
}

// queueFiles differ in shares, limits and sharing. One of them removes a queue.
var queueFiles = sync.OnceValue(func() (configs []*queues.Config) {
	for _, text := range []string{
		`queues: [{name: a, capacity: 50%}, {name: b, capacity: 50%}]`,
		`queues: [{name: a, capacity: 90%, ordering: fair}, {name: b, capacity: 10%, minimum_user_share: 50%}]`,
		`queues: [{name: a, capacity: 20%, max_parallel_apps: 1}, {name: b, capacity: 80%, ordering: fair}]`,
		`queues: [{name: a, capacity: 50%, state: stopped}, {name: b, capacity: 50%}]`,
		`queues: [{name: b, capacity: 70%}, {name: c, capacity: 30%}]`,
	} {
		cfg, _, err := queues.Parse("queues.yaml", []byte(text+"\npreemption: {grace: 2s}"))
		expect(err == nil, "%v", err)
		configs = append(configs, cfg)
	}
	return configs
})
