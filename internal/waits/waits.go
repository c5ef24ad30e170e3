// Package waits describes why an application waits. The scheduler fills in a Wait
// with figures only, and Explain puts it into words.
package waits

import (
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

// The values of Wait.Reason.
const (
	ReasonNoNodes          = "no_nodes"
	ReasonParallelApps     = "parallel_apps"
	ReasonUserParallelApps = "user_parallel_apps"
	ReasonAMShare          = "am_share"
	ReasonUserAMShare      = "user_am_share"
	ReasonNoNodeFits       = "no_node_fits"
	ReasonNodeFeatures     = "node_features"
	ReasonGangTooLarge     = "gang_too_large"
	ReasonMasterInTheWay   = "am_in_the_way"
	ReasonNodeKeptWhole    = "node_kept_whole"
	ReasonPlacement        = "placement"
	ReasonUserLimit        = "user_limit"
	ReasonQueueMaximum     = "queue_maximum"
	ReasonLocality         = "locality_delay"
	ReasonReserved         = "reserved"
	ReasonPreempting       = "preempting"
	ReasonBehindGang       = "behind_gang"
	ReasonClusterFull      = "cluster_full"
	// ReasonScheduling is for the moment between an event and the decision that follows.
	ReasonScheduling = "scheduling"
)

// Reasons lists every value of Wait.Reason.
func Reasons() []string {
	return []string{
		ReasonNoNodes, ReasonParallelApps, ReasonUserParallelApps, ReasonAMShare, ReasonUserAMShare,
		ReasonNoNodeFits, ReasonNodeFeatures, ReasonGangTooLarge, ReasonMasterInTheWay, ReasonNodeKeptWhole, ReasonPlacement,
		ReasonUserLimit, ReasonQueueMaximum, ReasonLocality, ReasonReserved, ReasonPreempting, ReasonBehindGang,
		ReasonClusterFull, ReasonScheduling,
	}
}

// Wait is why an application, or one of its asks, waits.
type Wait struct {
	Reason string
	// Cause has the reason's figures. It is nil for ReasonScheduling.
	Cause Cause
	// Whose it is, and the label of the nodes that it wants.
	User, Queue, Label string
	// Ask is nil when the whole application is held back. Size is that of one container, as it would be granted.
	Ask    *heddlev1.Ask
	Size   resource.Vector
	Master bool
	// Suspended says that the application has been sent back to pending for this reason.
	Suspended    bool
	Since        time.Time
	Holders      []*heddlev1.Holder
	Reservations []*heddlev1.Reservation
	// Place is in the line of its queue, from 1. It and ExpectedStart are zero where they are not known.
	Place         int
	ExpectedStart time.Time
}

// Cause is one of the types below.
type Cause interface {
	words(*writer) (message, remedy string)
}

// Limit has the figures of the resource in which a limit binds.
type Limit struct {
	Kind             int
	Used, Most, Need int64
}

// Fault says why a node is not usable.
type Fault struct{ Node, Why string }

// NoNodes is for a label that no usable node has.
type NoNodes struct {
	Faults []Fault
	// OthersExist says that there are nodes with other labels.
	OthersExist bool
}

// ParallelApps is for a queue that runs as many applications as it may, or with no Queue for the user.
type ParallelApps struct {
	Queue         string
	Running, Most int
}

// AMShare is for a queue whose AMs hold all that they may.
type AMShare struct {
	Limit
	Share float64
}

// UserAMShare is for a user whose AMs hold all that they may. Capped says that the user limit factor applies.
type UserAMShare struct {
	Limit
	Capped bool
}

// TooLarge is for a container that no usable node is large enough for.
type TooLarge struct {
	Closest  string
	Capacity resource.Vector
	// Faults are those of the nodes that are large enough.
	Faults []Fault
}

// Features is for an ask that no large enough node has the features for.
type Features struct{}

// GangTooLarge is for a gang of which the nodes could run only Room containers, even when idle.
type GangTooLarge struct{ Room int }

// MastersInTheWay is for an ask that does not fit beside the AMs. Node is the first that is large enough.
type MastersInTheWay struct {
	Node              string
	Capacity, Masters resource.Vector
	// Own says that its own AM is among them, on the only such node. Room counts the containers that do fit.
	Own  bool
	Room int
}

// KeptWhole is for an AM that has room on Node, but would keep Count containers of Size from ever running.
// If it is only kept away while others end, For names the application that they are in the way of.
type KeptWhole struct {
	Node, For string
	Size      resource.Vector
	Count     int
}

// Placement is for an ask whose blacklist, or strict choice of Places, rules out every node.
type Placement struct{ Places []string }

// UserLimit is for a user who holds too much. Need is set for a gang.
type UserLimit struct {
	Limit
	// Factor is set if the limit is that multiple of Guarantee. Otherwise it is a share among Askers.
	Factor    float64
	Guarantee int64
	Askers    int
	Weight    float64
}

// Maximum is for an ask that does not fit under the maximum of Queue.
type Maximum struct {
	Limit
	Queue string
	// OfMasters says that Used counts only AMs.
	OfMasters bool
	// Earlier, if set, is the application for whose ask of EarlierSize the queue keeps what is left.
	Earlier     string
	EarlierSize resource.Vector
}

// Locality is for an ask that holds out for Places.
type Locality struct {
	Places []string
	Left   time.Duration
}

// Reserved is for an ask with reservations, of which Wait.Reservations has the most promising first.
type Reserved struct {
	// Containers are reserved, on Nodes nodes. Ready of them have their room.
	Containers, Nodes, Ready int
	// Victims are evicted within Grace.
	Victims int
	Grace   time.Duration
}

// BehindGang is for a gang that waits while that of App collects room.
type BehindGang struct{ App string }

// Full is for an ask for which no node has room. Limit is the cluster's.
type Full struct {
	Limit
	Places        []string
	ReservedNodes int
	// Shared says that there are other queues. Held and Guarantee are then those of its own.
	Shared, HasGuarantee bool
	Held, Guarantee      int64
}
