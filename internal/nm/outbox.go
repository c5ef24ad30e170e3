package nm

import (
	"maps"
	"slices"
	"sync"
	"time"

	"heddle/api/heddlev1"
)

// logStatusLife is how long a log status is repeated to a new stream, since nothing acknowledges it.
const logStatusLife = 2 * time.Minute

// outbox gathers what the ResourceManager has yet to hear. Whatever
// arrives while one update is being sent travels together in the next.
type outbox struct {
	// wake is signalled when there is news.
	wake chan struct{}

	mu   sync.Mutex
	next *heddlev1.NodeUpdate
	// exits are those that the ResourceManager has not said to forget.
	exits        map[string]*heddlev1.Exit
	recentLogs   map[string]datedStatus
	healthReport string
}

type datedStatus struct {
	*heddlev1.LogStatus
	at time.Time
}

func newOutbox() *outbox {
	return &outbox{
		wake: make(chan struct{}, 1), next: &heddlev1.NodeUpdate{},
		exits: map[string]*heddlev1.Exit{}, recentLogs: map[string]datedStatus{},
	}
}

func (o *outbox) change(add func(next *heddlev1.NodeUpdate)) {
	o.mu.Lock()
	add(o.next)
	o.mu.Unlock()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *outbox) started(claims *heddlev1.ContainerClaims) {
	o.change(func(next *heddlev1.NodeUpdate) { next.Started = append(next.Started, claims) })
}

// exited reports an exit. The first that was reported for a container stands.
func (o *outbox) exited(exit *heddlev1.Exit) {
	o.change(func(next *heddlev1.NodeUpdate) {
		if o.exits[exit.ContainerId] == nil {
			o.exits[exit.ContainerId] = exit
		}
		next.Exits = append(next.Exits, o.exits[exit.ContainerId])
	})
}

func (o *outbox) forget(id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.exits, id)
}

func (o *outbox) logStatus(status *heddlev1.LogStatus) {
	o.change(func(next *heddlev1.NodeUpdate) {
		o.recentLogs[status.AppId] = datedStatus{status, time.Now()}
		next.Logs = append(next.Logs, status)
	})
}

func (o *outbox) dropOldLogStatuses() {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.recentLogs, func(_ string, status datedStatus) bool { return time.Since(status.at) > logStatusLife })
}

func (o *outbox) health(report string) {
	o.change(func(next *heddlev1.NodeUpdate) { o.healthReport, next.HealthReport = report, &report })
}

// take returns the news since the last take.
func (o *outbox) take() *heddlev1.NodeUpdate {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.swap()
}

func (o *outbox) swap() *heddlev1.NodeUpdate {
	select {
	case <-o.wake:
	default:
	}
	update := o.next
	o.next = &heddlev1.NodeUpdate{Goodbye: update.Goodbye}
	return update
}

// takeAll returns the outbox's part of a hello, which replaces any news.
func (o *outbox) takeAll() *heddlev1.NodeUpdate {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.swap()
	hello := &heddlev1.NodeUpdate{Exits: slices.Collect(maps.Values(o.exits)), HealthReport: new(o.healthReport)}
	for _, status := range o.recentLogs {
		hello.Logs = append(hello.Logs, status.LogStatus)
	}
	return hello
}
