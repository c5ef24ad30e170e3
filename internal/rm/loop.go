package rm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"heddle/internal/cluster"
	"heddle/internal/retry"
	"heddle/internal/statepb"
	"heddle/internal/store"
	"heddle/internal/view"
)

const (
	inboxSize = 1024
	// maxBatch bounds how long the first event of a batch waits for the others.
	maxBatch    = 256
	commitRetry = 250 * time.Millisecond
	// The scheduler's figures go to the read model with every batch, as far as half a percent of
	// the loop's time allows. Both are in the units of cluster.FiguresCost.
	figuresPerSecond, figuresAtOnce = 5000, 10_000
)

// loop is two goroutines. One hands batches of events to the core. The other stores
// each batch's records and only then releases its effects, so the core goes on
// deciding while the disk works, and one write serves many batches.
type loop struct {
	ctx     context.Context
	store   store.Store
	log     *zap.Logger
	metrics *metrics
	model   *view.Model
	// route turns the core's messages into effects.
	route func(*cluster.Output, *view.Update)
	inbox chan func()

	// Only events may touch these.
	core  *cluster.Cluster
	batch batch
	acts  []cluster.Act
	// atRest runs once, when the batch has been scheduled and the core's invariants hold.
	atRest func()
	// figuresNow sends the figures with this batch, whatever is left of figuresBudget.
	figuresNow    bool
	figuresBudget *rate.Limiter

	mu sync.Mutex
	// unstored gathers batches while writing is set.
	unstored batch
	writing  bool
	wake     chan struct{}
	// healthy ends, with the reason, when a write fails or the server stops.
	healthy atomic.Pointer[health]
	// complain is for the failures of commitAside.
	complain rate.Sometimes
}

// Once a batch's records are durable, the read model gets its updates, and then its effects
// run in order. So whoever hears of a change can also read it. Effects must not block.
type batch struct {
	records []statepb.Record
	updates []*view.Update
	effects []func()
}

type health struct {
	context.Context
	fail context.CancelCauseFunc
}

func newLoop(ctx context.Context, opts Options) *loop {
	l := &loop{
		ctx: ctx, store: opts.Store, log: opts.Log, metrics: newMetrics(opts.Registry),
		inbox: make(chan func(), inboxSize), wake: make(chan struct{}, 1),
		figuresNow: true, figuresBudget: rate.NewLimiter(figuresPerSecond, figuresAtOnce), complain: rate.Sometimes{Interval: time.Minute},
	}
	l.becomeHealthy()
	return l
}

func (l *loop) becomeHealthy() {
	ctx, fail := context.WithCancelCause(l.ctx)
	l.healthy.Store(&health{ctx, fail})
}

func (l *loop) failure() error { return context.Cause(l.healthy.Load()) }

// storeFirstBatch ends the batch of recovery, before the goroutines start.
func (l *loop) storeFirstBatch(ctx context.Context) error {
	l.flush(time.Now())
	first := l.batch
	l.batch = batch{}
	err := l.store.Commit(ctx, first.records)
	if err == nil {
		l.release(first)
	}
	return err
}

func (l *loop) decide() {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		event := func() {}
		select {
		case <-l.ctx.Done():
			return
		case event = <-l.inbox:
		case <-alarm.C:
		}
		start := time.Now()
		l.core.Advance(start)
		event()
		for range min(len(l.inbox), maxBatch) {
			(<-l.inbox)()
		}
		deadline := l.flush(start)
		if l.atRest != nil {
			l.atRest()
			l.atRest = nil
		}
		l.metrics.scheduling.Observe(time.Since(start).Seconds())
		l.handOver()
		if !deadline.IsZero() {
			alarm.Reset(time.Until(deadline))
		}
	}
}

// flush adds the core's output to the batch. It returns when to flush again if no event comes first.
func (l *loop) flush(now time.Time) (deadline time.Time) {
	out := l.core.Flush()
	update := &view.Update{Facts: out.Facts}
	update.Facts.Acts, l.acts = append(update.Facts.Acts, l.acts...), nil
	l.batch.records, l.batch.updates = append(l.batch.records, out.Records...), append(l.batch.updates, update)
	l.route(&out, update)
	for _, delay := range out.LaunchDelays {
		l.metrics.launch.Observe(delay.Seconds())
	}
	deadline = l.core.NextDeadline()
	cost := min(l.core.FiguresCost(), figuresAtOnce)
	if l.figuresNow || l.figuresBudget.AllowN(now, cost) {
		update.Figures, l.figuresNow = l.core.Figures(), false
		return deadline
	}
	affordable := now.Add(time.Duration((float64(cost)-l.figuresBudget.TokensAt(now))/figuresPerSecond*float64(time.Second)) + time.Millisecond)
	if deadline.IsZero() || affordable.Before(deadline) {
		return affordable
	}
	return deadline
}

func (l *loop) afterStoring(effect func()) { l.batch.effects = append(l.batch.effects, effect) }

// put adds a record of the server's own to the batch. A nil message deletes the key.
func (l *loop) put(key string, message proto.Message) {
	record := statepb.Record{Key: key}
	if message != nil {
		record = statepb.NewRecord(key, message)
	}
	l.batch.records = append(l.batch.records, record)
}

// audit adds an act of the server's own to the audit trail. Details are keys and values in turn.
func (l *loop) audit(what, by string, details ...string) {
	l.acts = append(l.acts, cluster.Act{What: what, By: by, Details: details})
}

// handOver ends a batch. With nothing to store and nothing ahead of it, it takes effect at once.
func (l *loop) handOver() {
	done := l.batch
	l.batch = batch{}
	l.mu.Lock()
	if l.writing || len(done.records) > 0 {
		l.unstored.records = append(l.unstored.records, done.records...)
		l.unstored.updates = append(l.unstored.updates, done.updates...)
		l.unstored.effects = append(l.unstored.effects, done.effects...)
		l.writing, done = true, batch{}
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	l.mu.Unlock()
	l.release(done)
}

func (l *loop) release(b batch) {
	for _, update := range b.updates {
		l.model.Take(update)
	}
	for _, effect := range b.effects {
		effect()
	}
}

func (l *loop) write() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.wake:
		}
		l.mu.Lock()
		next := l.unstored
		l.unstored = batch{}
		l.mu.Unlock()
		if !l.commit(next.records) {
			return
		}
		l.release(next)
		l.mu.Lock()
		l.writing = len(l.unstored.updates) > 0
		l.mu.Unlock()
	}
}

// commit tries until records are durable or the server stops. Meanwhile nothing is acknowledged.
func (l *loop) commit(records []statepb.Record) bool {
	for failed := false; len(records) > 0; failed = true {
		err := l.tryCommit(l.ctx, records)
		if err == nil {
			if failed {
				l.log.Info("the state can be stored again")
				l.becomeHealthy()
			}
			break
		}
		if !failed && l.ctx.Err() == nil {
			l.log.Error("cannot store the state; taking no work until it can", zap.Error(err))
			l.healthy.Load().fail(status.Errorf(codes.Unavailable, "the ResourceManager cannot store its state: %v", err))
		}
		if retry.Sleep(l.ctx, commitRetry) != nil {
			return false
		}
	}
	return true
}

func (l *loop) tryCommit(ctx context.Context, records []statepb.Record) error {
	start := time.Now()
	err := l.store.Commit(ctx, records)
	l.metrics.commit.Observe(time.Since(start).Seconds())
	if err != nil {
		l.metrics.commitFailures.Inc()
	}
	return err
}

// commitAside stores records of the history, for which no grant waits.
func (l *loop) commitAside(ctx context.Context, records []statepb.Record) error {
	err := l.tryCommit(ctx, records)
	if err != nil && ctx.Err() == nil {
		l.complain.Do(func() { l.log.Error("cannot store the history in the state; trying on", zap.Error(err)) })
	}
	return err
}

// post queues an event, and does not wait for it to run.
func (l *loop) post(event func()) {
	select {
	case l.inbox <- event:
	case <-l.ctx.Done():
	}
}

// do is change for an event without a result.
func (l *loop) do(ctx context.Context, event func() error) error {
	_, err := change(ctx, l, func() (struct{}, error) { return struct{}{}, event() })
	return err
}

// change runs event in the loop, and returns once all that it saw and did is durable.
func change[T any](ctx context.Context, l *loop, event func() (T, error)) (T, error) {
	return await(ctx, l, l.healthy.Load(), l.afterStoring, event)
}

// peek runs event in the loop and returns at once, also while the store is
// failing. It is for results that promise nothing.
func peek[T any](ctx context.Context, l *loop, event func() (T, error)) (T, error) {
	return await(ctx, l, l.ctx, func(reply func()) { reply() }, event)
}

func await[T any](ctx context.Context, l *loop, able context.Context, when func(reply func()), event func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	if able.Err() != nil {
		return zero, ended(able)
	}
	done := make(chan result, 1)
	l.post(func() {
		value, err := event()
		when(func() { done <- result{value, err} })
	})
	select {
	case r := <-done:
		return r.value, asStatus(r.err)
	case <-able.Done():
		return zero, ended(able)
	case <-ctx.Done():
		return zero, ended(ctx)
	}
}
