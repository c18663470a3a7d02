package ledger

import (
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// Ref names a reservation. A UID, if given, must be the reservation's.
type Ref struct {
	fleet.Key
	UID string
}

// ReserveRequest asks for a workload to be placed and committed.
type ReserveRequest struct {
	// Key has the workload's namespace.
	fleet.Key
	Workload *fleet.Workload
	// TTL makes a hold.
	TTL time.Duration
	// RequestID makes a retry allocate nothing, for Options.RequestMemory.
	RequestID           string
	Labels, Annotations map[string]string
	// Nodes limits the search. Empty is every node.
	Nodes []string
	// Assignments, if any, give the exact place of every member.
	Assignments []fleet.Assignment
	// Replace names reservations that end in the same commit.
	Replace []Ref
	Manager string
}

// MemberRef names one member of a reservation. An empty group is the first.
type MemberRef struct {
	Group string
	Index int
}

// ResizeRequest drops, adds or replaces members.
type ResizeRequest struct {
	Ref
	// Counts gives new sizes by group name.
	Counts          map[string]int
	Replace, Drop   []MemberRef
	ReplaceNodes    []string
	ReplaceDegraded bool
	RequestID       string
}

// ObserveRequest records what a batch system really gave a job.
type ObserveRequest struct {
	Ref
	// Workload may be nil for a live reservation, which then keeps its own.
	Workload            *fleet.Workload
	Assignments         []fleet.Assignment
	Labels, Annotations map[string]string
	Manager             string
}

// NodeUpdate changes the operator's layer of a node. Removals apply first.
type NodeUpdate struct {
	SetLabels                     map[string]string
	RemoveLabels                  []string
	SetTaints, RemoveTaints       []fleet.Taint
	Cordoned                      *bool
	SetUnhealthy, RemoveUnhealthy []fleet.DeviceRef
	IfRevision                    *int64
}

// Observation is what an agent sees in use on its node.
type Observation struct {
	Node, BootID string
	Pods         []ObservedPod
	MemoryGroups fleet.MemoryGroups
	Foreign      []fleet.ForeignUse
}

// ObservedPod is what a kubelet gave one pod.
type ObservedPod struct {
	fleet.Key
	UID        string
	Containers []fleet.ContainerAllocation
}

// ImportChunk is a cluster's dump, or one part of it.
type ImportChunk struct {
	// Source names the cluster. When its dump ends, what the dump lacks is
	// removed. An empty source removes nothing.
	Source string
	// DumpID ties the chunks of a dump together, Index counts them from zero,
	// and More is set on all but the last.
	DumpID string
	Index  int
	More   bool

	// Nodes needs neither Source nor Zones filled in.
	Nodes      map[string]*fleet.ClusterNode
	Zones      map[string]*fleet.Zones
	Namespaces map[string]map[string]string
	Pods       []ImportedPod
}

// ImportedPod is a pod that is bound to a node.
type ImportedPod struct {
	fleet.Key
	Node string
	// Workload has one member. A finished pod needs none.
	Workload    *fleet.Workload
	Terminating bool
	// Finished pods hold nothing, and end what an earlier import recorded for them.
	Finished bool
}

// ImportResult says what one chunk changed.
type ImportResult struct {
	Revision                int64
	Nodes, Namespaces, Pods ImportCount
	Warnings                []string
}

// ImportCount says what happened to the objects of one kind.
type ImportCount struct {
	Added, Updated, Unchanged, Removed int
}

// PageRequest asks for one page of a list. A zero Size is DefaultPageSize.
type PageRequest struct {
	Size  int
	Token string
}

// The sizes of a page. A larger request gets MaxPageSize.
const (
	DefaultPageSize = 500
	MaxPageSize     = 5000
)

// ReservationFilter picks reservations. Its zero value picks every live one.
type ReservationFilter struct {
	Namespace string
	// Selector is matched against the reservation's labels and each group's.
	Selector      fleet.Selector
	Node, Manager string
	IncludeEnded  bool
	// Visible, if set, hides the reservations for which it is false.
	Visible func(*fleet.Reservation) bool
}

// Kind is a kind of object that can be watched.
type Kind string

// The kinds.
const (
	KindNode        Kind = "node"
	KindReservation Kind = "reservation"
	KindQuota       Kind = "quota"
)

// WatchRequest asks for the changes after a revision.
type WatchRequest struct {
	// From is the last revision that the caller has seen. Nil is now.
	From *int64
	// Epoch, if given, must be the store's.
	Epoch string
	// Kinds is empty for all.
	Kinds []Kind
	// Namespace limits reservations and quotas, and Selector nodes and reservations.
	Namespace string
	Selector  fleet.Selector
}
