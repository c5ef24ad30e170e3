package appmaster

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
)

// News is what happened since it was last taken. Handle its lists in the order given here.
type News struct {
	Grants []*heddlev1.Grant
	// Launches are the containers that their nodes accepted.
	Launches []Launch
	Exits    []*heddlev1.Exit
	// PreemptionWarnings name containers that will be preempted unless they end first.
	PreemptionWarnings []string
	// LostNodes can no longer serve the output of containers that ran on them.
	LostNodes []string
	// Impossible says why gangs that were asked for could not run even on the idle cluster.
	// They stay asked for, block nobody, and start if the cluster grows.
	Impossible []*heddlev1.Wait
	// Headroom is how much more could be granted now. It and ClusterNodes are always the latest known.
	Headroom     *heddlev1.Resource
	ClusterNodes int32
}

// Launch is a node's acceptance of a container.
type Launch struct {
	ContainerID string
	// ServiceData is what each of the node's auxiliary services answered.
	ServiceData map[string][]byte
}

// maxPerRequest keeps a request within the ResourceManager's limits.
const maxPerRequest = 1000

type askKey struct {
	priority                     int32
	requestID, memoryMiB, vcores int64
	named                        string
}

func keyOf(priority int32, requestID int64, size *heddlev1.Resource) askKey {
	key := askKey{priority: priority, requestID: requestID, memoryMiB: size.GetMemoryMib(), vcores: size.GetVcores()}
	for _, name := range slices.Sorted(maps.Keys(size.GetNamed())) {
		if amount := size.Named[name]; amount != 0 {
			key.named += fmt.Sprintf("%q%d", name, amount)
		}
	}
	return key
}

func keyOfGrant(grant *heddlev1.Grant) askKey {
	return keyOf(grant.Priority, grant.RequestId, grant.AskedSize)
}

// container is a grant whose exit has not been put in the news.
type container struct {
	released bool
	// cancelLaunch is set while a launch is under way. An exit then waits in exit, to follow it.
	cancelLaunch func()
	exit         *heddlev1.Exit
}

// ledger is the ApplicationMaster's side of the protocol. It does no I/O.
type ledger struct {
	// sequence is that of the last response, whose grants are already deducted from asks.
	sequence int64
	asks     map[askKey]*heddlev1.Ask
	held     map[string]*container
	avoided  map[string]bool
	progress *heddlev1.Progress

	// What the ResourceManager has yet to be told. Asks keep their order.
	unsentAsks     []askKey
	isUnsent       map[askKey]bool
	unsentReleases []string
	unsentHosts    bool
	unsentProgress bool

	news    News
	hasNews bool
	// untaken counts the grants in news.
	untaken map[askKey]int32
}

func newLedger() *ledger {
	return &ledger{
		asks: map[askKey]*heddlev1.Ask{}, held: map[string]*container{}, avoided: map[string]bool{},
		isUnsent: map[askKey]bool{}, untaken: map[askKey]int32{},
	}
}

func (l *ledger) inherit(grants []*heddlev1.Grant) {
	for _, grant := range grants {
		l.held[grant.ContainerId] = &container{}
	}
}

func (l *ledger) ask(ask *heddlev1.Ask) {
	ask = proto.CloneOf(ask)
	key := keyOf(ask.Priority, ask.RequestId, ask.Size)
	if ask.Count >= 0 { // a negative one is for the ResourceManager to refuse
		surplus := l.untaken[key] - ask.Count
		if ask.Gang && surplus < 0 {
			surplus = l.untaken[key] // the rest would not start together with them
		}
		l.dropUntaken(key, surplus)
		ask.Count -= l.untaken[key]
	}
	l.asks[key] = ask
	l.markUnsent(key)
}

func (l *ledger) markUnsent(key askKey) {
	if !l.isUnsent[key] {
		l.isUnsent[key] = true
		l.unsentAsks = append(l.unsentAsks, key)
	}
}

// dropUntaken gives back n grants that the caller has not seen, and no longer wants.
func (l *ledger) dropUntaken(key askKey, n int32) {
	if n <= 0 {
		return
	}
	l.untaken[key] -= n
	l.news.Grants = slices.DeleteFunc(l.news.Grants, func(grant *heddlev1.Grant) bool {
		if n == 0 || keyOfGrant(grant) != key {
			return false
		}
		n--
		l.giveBack(grant.ContainerId)
		l.news.Exits = slices.DeleteFunc(l.news.Exits, func(exit *heddlev1.Exit) bool { return exit.ContainerId == grant.ContainerId })
		return true
	})
}

// giveBack releases a container without awaiting its exit.
func (l *ledger) giveBack(id string) {
	delete(l.held, id)
	l.unsentReleases = append(l.unsentReleases, id)
}

func (l *ledger) release(id string) {
	if c := l.held[id]; c != nil && !c.released {
		c.released = true
		l.unsentReleases = append(l.unsentReleases, id)
	}
}

func (l *ledger) blacklist(host string, avoid bool) {
	l.avoided[host], l.unsentHosts = avoid, true
}

func (l *ledger) setProgress(progress *heddlev1.Progress) {
	if !proto.Equal(progress, l.progress) {
		l.progress, l.unsentProgress = progress, true
	}
}

func (l *ledger) hasUnsent() bool {
	return len(l.unsentAsks) > 0 || len(l.unsentReleases) > 0 || l.unsentHosts || l.unsentProgress
}

// repeatAll marks all that still stands as unsent.
func (l *ledger) repeatAll() {
	for key := range l.asks {
		l.markUnsent(key)
	}
	for id, c := range l.held {
		if c.released {
			l.unsentReleases = append(l.unsentReleases, id)
		}
	}
	l.unsentHosts, l.unsentProgress = true, true
}

// request returns the next message for the ResourceManager.
func (l *ledger) request() *heddlev1.AllocateRequest {
	request := &heddlev1.AllocateRequest{Ack: l.sequence}
	for _, key := range shift(&l.unsentAsks) {
		delete(l.isUnsent, key)
		request.Asks = append(request.Asks, proto.CloneOf(l.asks[key]))
		l.forgetIfMet(key)
	}
	request.Releases = shift(&l.unsentReleases)
	if l.unsentHosts {
		for host, avoid := range l.avoided {
			if avoid {
				request.BlacklistAdd = append(request.BlacklistAdd, host)
			} else {
				request.BlacklistRemove = append(request.BlacklistRemove, host)
			}
		}
	}
	if l.unsentProgress {
		request.Progress = l.progress
	}
	l.unsentHosts, l.unsentProgress = false, false
	return request
}

// shift takes as much from the front of queue as one request may carry.
func shift[T any](queue *[]T) []T {
	n := min(len(*queue), maxPerRequest)
	front := (*queue)[:n:n]
	*queue = (*queue)[n:]
	return front
}

func (l *ledger) forgetIfMet(key askKey) {
	if l.asks[key].Count == 0 && !l.isUnsent[key] {
		delete(l.asks, key)
	}
}

func (l *ledger) receive(response *heddlev1.AllocateResponse) {
	l.sequence = response.Sequence
	for _, grant := range response.Grants {
		l.granted(grant)
	}
	for _, exit := range response.Exits {
		l.exited(exit)
	}
	l.news.PreemptionWarnings = append(l.news.PreemptionWarnings, response.PreemptionWarnings...)
	l.news.Impossible = append(l.news.Impossible, response.Impossible...)
	l.news.LostNodes = append(l.news.LostNodes, response.LostNodes...)
	l.news.Headroom, l.news.ClusterNodes = response.Headroom, response.ClusterNodes
	l.hasNews = true
}

func (l *ledger) granted(grant *heddlev1.Grant) {
	if l.held[grant.ContainerId] != nil {
		return
	}
	key := keyOfGrant(grant)
	ask := l.asks[key]
	if ask.GetCount() <= 0 {
		// It crossed with a withdrawal, or the withdrawal was lost with a stream.
		l.giveBack(grant.ContainerId)
		l.asks[key] = &heddlev1.Ask{Priority: grant.Priority, RequestId: grant.RequestId, Size: grant.AskedSize}
		l.markUnsent(key)
		return
	}
	ask.Count--
	l.forgetIfMet(key)
	l.held[grant.ContainerId] = &container{}
	l.untaken[key]++
	l.news.Grants = append(l.news.Grants, grant)
}

func (l *ledger) exited(exit *heddlev1.Exit) {
	switch c := l.held[exit.ContainerId]; {
	case c == nil || c.exit != nil:
	case c.cancelLaunch != nil:
		c.exit = exit
		if exit.Blameless() {
			c.cancelLaunch() // its node may never answer
		}
	default:
		delete(l.held, exit.ContainerId)
		l.news.Exits, l.hasNews = append(l.news.Exits, exit), true
	}
}

// beginLaunch reports whether the container can be launched now.
func (l *ledger) beginLaunch(id string, cancel func()) bool {
	c := l.held[id]
	if c == nil || c.released || c.cancelLaunch != nil {
		return false
	}
	c.cancelLaunch = cancel
	return true
}

// endLaunch records a node's answer, or else the failure, as an exit.
func (l *ledger) endLaunch(id string, response *heddlev1.LaunchResponse, failure *heddlev1.Exit) {
	c := l.held[id]
	exit := c.exit
	c.cancelLaunch, c.exit = nil, nil
	if failure == nil {
		l.news.Launches, l.hasNews = append(l.news.Launches, Launch{id, response.GetServiceData()}), true
	} else if exit == nil {
		exit = failure
		l.release(id)
	}
	if exit != nil {
		l.exited(exit)
	}
}

func (l *ledger) take() News {
	news := l.news
	l.news, l.hasNews = News{Headroom: news.Headroom, ClusterNodes: news.ClusterNodes}, false
	clear(l.untaken)
	return news
}
