package faults

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/queues"
	"heddle/internal/statepb"
	"heddle/internal/view"
)

// manager stands for one run of the ResourceManager around the real core: it stores, then sends.
type manager struct {
	*world
	core *cluster.Cluster
	// model has every fact at once, durable or not. Nothing leaves it for a history.
	model         *view.Model
	term          int32
	nodeStreams   map[string]*stream
	masterStreams map[ids.Attempt]*stream
	// streams are all that were ever opened.
	streams []*stream

	// gathering takes the replies of the events since the last flush.
	gathering batch
	unflushed bool
	unstored  []batch
	alarm     time.Time
}

// batch is what takes effect once its records are durable.
type batch struct {
	records []statepb.Record
	effects []func()
}

func (w *world) startManager() {
	w.log("rm starts epoch %d", w.epoch)
	core, err := cluster.New(cluster.Config{Settings: settings, Queues: w.queues, Epoch: w.epoch, Start: w.now, Sign: sign})
	expect(err == nil, "start: %v", err)
	var stored cluster.Stored
	for _, key := range sorted(w.disk) {
		err := stored.Add(statepb.Record{Key: key, Value: w.disk[key]})
		expect(err == nil, "load %s: %v", key, err)
	}
	w.rm = &manager{world: w, core: core, term: w.epoch, nodeStreams: map[string]*stream{}, masterStreams: map[ids.Attempt]*stream{}}
	w.epoch++
	w.rm.step(func() { core.Recover(&stored) })
}

// app returns nil for an application that the model does not know.
func (m *manager) app(id ids.App) *heddlev1.App {
	noWaiting, cancel := context.WithCancel(context.Background())
	cancel()
	app, _ := m.model.App(noWaiting, id)
	return app
}

// report hands facts to the model, and checks that it agrees with the scheduler.
func (m *manager) report(facts cluster.Facts) {
	first, figures := m.model == nil, m.core.Figures()
	if first {
		m.model = view.New(view.Options{History: history.New(history.Options{}, history.Journal{})})
	}
	m.model.Take(&view.Update{Facts: facts, Figures: figures})
	for i, shown := range m.model.Queues() {
		expect(proto.Equal(shown, figures.Queues[i]), "the model shows %v, and the scheduler %v", shown, figures.Queues[i])
	}
	expect(int(m.model.Status().ActiveNodes) == m.core.ActiveNodes(), "the model miscounts the nodes")
	for _, j := range m.jobs {
		if first {
			j.verify(m)
		}
	}
}

func sign(claims *heddlev1.ContainerClaims) []byte {
	token, err := proto.Marshal(claims)
	expect(err == nil, "sign: %v", err)
	return token
}

// crash stores any prefix of what was being written, and sends none of it.
func (m *manager) crash() {
	var records []statepb.Record
	for _, b := range m.unstored {
		records = append(records, b.records...)
	}
	kept := m.random.IntN(len(records) + 1)
	m.log("rm crashes, with %d of %d records written", kept, len(records))
	m.store(records[:kept])
	m.rm = nil
	for _, s := range m.streams {
		s.cut()
	}
}

func (m *manager) store(records []statepb.Record) {
	for _, record := range records {
		if record.Value == nil {
			delete(m.disk, record.Key)
		} else {
			m.disk[record.Key] = record.Value
		}
	}
}

func (m *manager) open(onClientEnd func()) *stream {
	s := &stream{world: m.world, server: m, onClientEnd: onClientEnd, onServerEnd: func() {}}
	m.streams = append(m.streams, s)
	return s
}

// step gives the core one event. Several may share a flush, as under load.
func (m *manager) step(event func()) {
	if !m.unflushed {
		m.unflushed = true
		m.core.Advance(m.now)
		m.whileUp(pick(m.world, 0, 0, 5*time.Millisecond), m.flush)
	}
	event()
}

func (m *manager) whileUp(delay time.Duration, run func()) {
	m.after(delay, func() {
		if m.rm == m {
			run()
		}
	})
}

// onceDurable holds an effect back until all that has been decided is stored.
func (m *manager) onceDurable(effect func()) {
	m.gathering.effects = append(m.gathering.effects, effect)
}

func (m *manager) flush() {
	out := m.core.Flush()
	err := m.core.Check()
	expect(err == nil, "the ledgers disagree: %v", err)
	m.report(out.Facts)
	for _, message := range out.Nodes {
		m.sendCommand(message)
	}
	for _, message := range out.Masters {
		m.sendNews(message)
	}
	m.gathering.records = out.Records
	m.unstored, m.gathering, m.unflushed = append(m.unstored, m.gathering), batch{}, false
	if len(m.unstored) == 1 {
		m.write()
	}
	if next := m.core.NextDeadline(); !next.IsZero() && (!m.alarm.After(m.now) || next.Before(m.alarm)) {
		m.alarm = next
		m.whileUp(max(next.Sub(m.now), time.Millisecond), func() { m.step(func() {}) })
	}
}

func (m *manager) write() {
	for len(m.unstored) > 0 && len(m.unstored[0].records) == 0 {
		effects := m.unstored[0].effects
		m.unstored = m.unstored[1:]
		for _, effect := range effects {
			effect()
		}
	}
	if len(m.unstored) > 0 {
		m.whileUp(m.latency(), func() {
			m.store(m.unstored[0].records)
			m.unstored[0].records = nil
			m.write()
		})
	}
}

func (m *manager) sendCommand(message cluster.NodeMessage) {
	s, n := m.nodeStreams[message.NodeID], m.nodeCalled(message.NodeID)
	expect(s != nil, "a command for %s, which is not connected", n.id)
	for _, stop := range message.Command.Stops {
		if id, _ := ids.ParseContainer(stop.ContainerId); id.IsMaster() && stop.Code == heddlev1.ExitPreempted {
			m.owners[id.Attempt.App].harmed = true
		}
	}
	m.onceDurable(func() { s.toClient(func() { n.obey(message.Command) }) })
}

func (m *manager) sendNews(message cluster.MasterMessage) {
	s, am := m.masterStreams[message.Attempt], m.masters[message.Attempt]
	switch {
	case s == nil:
	case message.Response == nil:
		m.onceDurable(s.cut)
	default:
		m.onceDurable(func() { s.toClient(func() { am.receive(message.Response) }) })
	}
}

// call makes a request until its reply arrives, or wanted says to stop. So it may be handled many times.
func call[T any](w *world, wanted func() bool, handle func(*manager) (T, error), done func(T, error)) {
	if !wanted() {
		return
	}
	retry := func() { w.after(w.upTo(time.Second), func() { call(w, wanted, handle, done) }) }
	if w.rm == nil {
		retry()
		return
	}
	answered := false
	s := w.rm.open(func() {
		if !answered {
			retry()
		}
	})
	s.toServer(func(m *manager) {
		reply, err := handle(m)
		m.onceDurable(func() {
			s.toClient(func() {
				if answered = true; wanted() {
					done(reply, err)
				}
			})
		})
	})
	if w.faulty() && w.oneIn(8) {
		w.soon(s.cut)
	}
}

func always() bool { return true }

// order makes an operator's request once, if a ResourceManager is there to take it.
func (w *world) order(request func(*manager)) {
	if m := w.rm; m != nil {
		m.step(func() { request(m) })
	}
}

func (m *manager) applyQueues(cfg *queues.Config) error {
	err := m.core.ApplyQueues(cfg)
	if err == nil {
		m.queues = cfg
	}
	return err
}
