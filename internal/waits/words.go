package waits

import (
	"cmp"
	"fmt"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/english"
	"heddle/internal/queues"
	"heddle/internal/resource"
)

// Explain puts waits into words. Settings go by the names that cfg's file has for them.
func Explain(list []Wait, cfg *queues.Config, catalog *resource.Catalog) (explained []*heddlev1.Wait) {
	for _, wait := range list {
		w := &heddlev1.Wait{
			Reason: wait.Reason, Ask: wait.Ask, Master: wait.Master, SinceAtMs: wait.Since.UnixMilli(),
			Holders: wait.Holders, Reservations: wait.Reservations, PlaceInLine: int32(wait.Place),
		}
		if !wait.ExpectedStart.IsZero() {
			w.ExpectedStartAtMs = wait.ExpectedStart.UnixMilli()
		}
		switch {
		case wait.Cause != nil:
			w.Message, w.Remedy = wait.Cause.words(&writer{wait, cfg, catalog})
		case wait.Ask == nil:
			w.Message = "it is about to start"
		default:
			w.Message = "it is about to be granted"
		}
		if wait.Suspended {
			w.Message += "; it has made way for other applications until it can run"
		}
		explained = append(explained, w)
	}
	return explained
}

// writer has what a cause needs to put itself into words.
type writer struct {
	Wait
	cfg *queues.Config
	*resource.Catalog
}

func (w *writer) label() string {
	if w.Label == "" {
		return ""
	}
	return fmt.Sprintf(" (label %s)", w.Label)
}

func (w *writer) queue(path string) string { return "queue " + path + w.label() }

func (w *writer) key(setting queues.Setting) string { return w.cfg.Key(w.Queue, setting) }

func (w *writer) isGang() bool { return w.Ask.GetGang() }

func (w *writer) gang() string {
	return fmt.Sprintf("a gang of %s of %s", english.Count(w.Ask.Count, "container"), w.Format(w.Size))
}

func (w *writer) against(l Limit) string {
	return fmt.Sprintf("%s, the limit is %s, and this needs %s more", w.Quantity(l.Kind, l.Used), w.Quantity(l.Kind, l.Most), w.Quantity(l.Kind, l.Need))
}

func listFaults(faults []Fault) string {
	var items []string
	for _, fault := range faults {
		items = append(items, fmt.Sprintf("%s (%s)", fault.Node, fault.Why))
	}
	return english.Abridged(items)
}

func listPlaces(places []string) string {
	return cmp.Or(english.Abridged(places), "places whose counts are used up")
}

const waitOrAdd = "wait for containers to end, or add a node"

func (c NoNodes) words(w *writer) (message, remedy string) {
	message, remedy = "there are 0 usable nodes"+w.label()+": ", "start a NodeManager (heddle nm)"
	switch {
	case len(c.Faults) > 0:
		return message + listFaults(c.Faults), "mend or resume a node (heddle node list), or start another"
	case w.Label != "":
		return message + "no node has this label", remedy + " with the label " + w.Label
	case c.OthersExist:
		return message + "every node has a label, and this asks for none", "ask for a label, or start a NodeManager without one"
	}
	return message + "none is registered", remedy
}

func (c ParallelApps) words(w *writer) (message, remedy string) {
	running := english.Count(c.Running, "application")
	if c.Queue == "" {
		return fmt.Sprintf("user %s is running %s, and the limit is %d", w.User, running, c.Most), "raise " + w.cfg.Key("", queues.SetUserMaxParallelApps)
	}
	return fmt.Sprintf("queue %s is running %s, and its limit is %d", c.Queue, running, c.Most), "raise " + w.cfg.Key(c.Queue, queues.SetMaxParallelApps)
}

func (c AMShare) words(w *writer) (message, remedy string) {
	return fmt.Sprintf("ApplicationMasters in %s hold %s (an AM share of %.4g%%)", w.queue(w.Queue), w.against(c.Limit), c.Share*100),
		"raise " + w.key(queues.SetAMShare)
}

func (c UserAMShare) words(w *writer) (message, remedy string) {
	other := queues.SetMinimumUserShare
	if c.Capped {
		other = queues.SetUserLimitFactor
	}
	message = fmt.Sprintf("the ApplicationMasters of user %s in %s hold %s", w.User, w.queue(w.Queue), w.against(c.Limit))
	if w.cfg.Hadoop && !c.Capped { // its other settings then have no part in the limit
		return message, "raise " + w.key(queues.SetAMShare)
	}
	return message, fmt.Sprintf("raise %s or %s", w.key(queues.SetAMShare), w.key(other))
}

func (c TooLarge) words(w *writer) (message, remedy string) {
	message = fmt.Sprintf("no usable node%s is large enough for %s: the closest, %s, has %s", w.label(), w.Format(w.Size), c.Closest, w.Format(c.Capacity))
	if len(c.Faults) > 0 {
		message += "; large enough but not usable: " + listFaults(c.Faults)
	}
	return message, "ask for less, or add a larger node"
}

func (Features) words(w *writer) (message, remedy string) {
	features := english.Plural(len(w.Ask.Features), "feature") + " " + english.Abridged(w.Ask.Features)
	return fmt.Sprintf("no usable node%s that is large enough has the %s", w.label(), features), "set up a node with the " + features
}

func (c GangTooLarge) words(w *writer) (message, remedy string) {
	return fmt.Sprintf("%s cannot fit the present cluster: even when idle, the nodes%s that it can use have room for %d", w.gang(), w.label(), c.Room),
		"ask for fewer or smaller containers, or add nodes"
}

func (c MastersInTheWay) words(w *writer) (message, remedy string) {
	whose, remedy := "ApplicationMasters take", "ask for less, add a node, or wait for another application to end"
	if w.isGang() {
		return fmt.Sprintf("%s does not fit beside the ApplicationMasters, which leave room for %d", w.gang(), c.Room), remedy
	}
	if c.Own {
		whose = "ApplicationMasters, including this application's own, take"
		remedy = fmt.Sprintf("ask for at most %s, or add a node", w.Format(c.Capacity.Sub(c.Masters).Max(resource.Vector{})))
	}
	return fmt.Sprintf("%s fits on no node beside the ApplicationMasters: %s has %s, of which %s %s",
		w.Format(w.Size), c.Node, w.Format(c.Capacity), whose, w.Format(c.Masters)), remedy
}

func (c KeptWhole) words(w *writer) (message, remedy string) {
	remedy = "wait for another application to end, or add a node"
	switch {
	case c.For != "":
		return fmt.Sprintf("%s has room, but no new ApplicationMaster starts there until those in the way of %s have ended", c.Node, c.For), remedy
	case c.Count > 1:
		return fmt.Sprintf("%s has room, but with this ApplicationMaster on it the gang of %d containers of %s that is wanted could never run",
			c.Node, c.Count, w.Format(c.Size)), remedy
	}
	return fmt.Sprintf("%s has room, but with this ApplicationMaster on it no node could ever run the containers of %s that are wanted", c.Node, w.Format(c.Size)), remedy
}

func (c Placement) words(w *writer) (message, remedy string) {
	if w.Ask.Strict {
		return "it accepts only " + listPlaces(c.Places) + ", where no usable node is large enough and off its blacklist",
			"bring up such a node, or ask without strict placement"
	}
	return "every node that is large enough is on the application's blacklist", "add a node, or have the application shorten its blacklist"
}

func (c UserLimit) words(w *writer) (message, remedy string) {
	over := ","
	if c.Need > 0 {
		over = fmt.Sprintf(", and the gang's %s would be", w.Quantity(c.Kind, c.Need))
	}
	message = fmt.Sprintf("user %s holds %s in %s%s over the user limit of %s", w.User, w.Quantity(c.Kind, c.Used), w.queue(w.Queue), over, w.Quantity(c.Kind, c.Most))
	if c.Factor > 0 {
		return message + fmt.Sprintf(" (%v times the queue's guarantee of %s)", c.Factor, w.Quantity(c.Kind, c.Guarantee)),
			"raise " + w.key(queues.SetUserLimitFactor) + ", or set it to -1"
	}
	return message + fmt.Sprintf(" (%s asking; this user's weight is %v)", english.Count(c.Askers, "user"), c.Weight),
		"raise " + w.key(queues.SetMinimumUserShare) + ", or the user's weight"
}

func (c Maximum) words(w *writer) (message, remedy string) {
	queue, what := w.queue(c.Queue), "container"
	remedy = "raise " + w.cfg.LabelKey(c.Queue, w.Label, queues.SetMaximum)
	if w.isGang() {
		what = "gang"
	}
	switch {
	case c.Earlier != "":
		return fmt.Sprintf("%s is near its maximum, and keeps what is left for an earlier ask of %s for %s", queue, c.Earlier, w.Format(c.EarlierSize)), remedy
	case c.Need > c.Most:
		return fmt.Sprintf("a %s of %s is larger than the whole maximum of %s, %s", what, w.Quantity(c.Kind, c.Need), queue, w.Quantity(c.Kind, c.Most)),
			remedy + ", or ask for less"
	case c.OfMasters:
		return fmt.Sprintf("it cannot fit under the maximum of %s beside the ApplicationMasters: they hold %s", queue, w.against(c.Limit)), remedy + ", or ask for less"
	}
	return fmt.Sprintf("%s is at its maximum: it holds %s", queue, w.against(c.Limit)), remedy
}

func (c Locality) words(w *writer) (message, remedy string) {
	return fmt.Sprintf("it holds out for %s for another %s", listPlaces(c.Places), c.Left.Round(time.Millisecond)),
		"wait, or lower " + w.cfg.Key("", queues.SetLocality)
}

func (c Reserved) words(w *writer) (message, remedy string) {
	first := w.Reservations[0]
	message = fmt.Sprintf("no node that it can use has %s free, so it has reserved %s, which lacks %s", w.Format(w.Size), first.NodeId, resource.Format(first.Missing))
	switch {
	case w.isGang():
		message = fmt.Sprintf("%s starts all at once: it has reserved %s, where room for %d has collected", w.gang(), english.Count(c.Nodes, "node"), c.Ready)
	case c.Nodes > 1:
		message += fmt.Sprintf(" (%d of its %d containers are reserved)", c.Containers, w.Ask.Count)
	}
	if c.Victims == 0 {
		return message, waitOrAdd
	}
	message += fmt.Sprintf("; %s there will be preempted", english.Count(c.Victims, "container"))
	if left := c.Grace.Round(time.Second); left > 0 {
		message += " within " + left.String()
	}
	return message, "none is needed: the queue is taking back its guarantee"
}

func (c BehindGang) words(w *writer) (message, remedy string) {
	return fmt.Sprintf("there is no room for all of %s, and the gang of %s collects room first", w.gang(), c.App), waitOrAdd
}

func (c Full) words(w *writer) (message, remedy string) {
	where := w.label()
	if w.Ask.Strict {
		where = " among " + listPlaces(c.Places)
	}
	message, remedy = fmt.Sprintf("no node%s has %s free", where, w.Format(w.Size)), waitOrAdd
	if w.isGang() {
		message = fmt.Sprintf("there is no room%s for all of %s", where, w.gang())
	}
	message += fmt.Sprintf(": %s of the cluster's %s are in use", w.Quantity(c.Kind, c.Used), w.Quantity(c.Kind, c.Most))
	if c.ReservedNodes > 0 {
		message += fmt.Sprintf(", with %s reserved for other asks", english.Count(c.ReservedNodes, "node"))
	}
	if !c.Shared {
		return message, remedy
	}
	if c.HasGuarantee {
		remedy += ", or raise " + w.cfg.LabelKey(w.Queue, w.Label, queues.SetCapacity)
	} else if !w.cfg.Preemption.Enabled {
		remedy += ", or set " + w.cfg.Key("", queues.SetPreemption) + " to true"
	}
	return message + fmt.Sprintf("; %s holds %s and is guaranteed %s", w.queue(w.Queue), w.Quantity(c.Kind, c.Held), w.Quantity(c.Kind, c.Guarantee)), remedy
}
