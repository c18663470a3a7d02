package ledger

import (
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// Caller says who asks for a change.
type Caller struct {
	// Name is recorded with the change.
	Name string
	// Allow, if set, is shown each existing reservation that the call would
	// change, end or return. Its error refuses the call, and is returned as it
	// is. It may run under the ledger's lock, so it must be quick.
	Allow func(*fleet.Reservation) error
}

func (c Caller) may(r *fleet.Reservation) error {
	if c.Allow == nil {
		return nil
	}
	return c.Allow(r)
}

// SystemActor makes the changes that nobody asks for: expiry and staleness.
const SystemActor = "system"

// Node is a node with its members.
type Node struct {
	*fleet.NodeState
	// Revision is when the node's own record last changed.
	Revision int64
	// MembersCompacted is set on a past version whose members are no longer known.
	MembersCompacted bool
}

// NodeVersion is one version of a node's record.
type NodeVersion struct {
	Revision int64
	Time     time.Time
	Actor    string
	// Changes compares it with the version before.
	Changes []NodeChange
	Deleted bool
}

// NodeChange is one difference between two versions of a node. Before is empty
// for what was added, and After for what was removed.
type NodeChange struct {
	Subject, Before, After string
}

// EventType says what happened to an object.
type EventType string

// The types of event.
const (
	Added    EventType = "added"
	Modified EventType = "modified"
	Deleted  EventType = "deleted"
	// Bookmark reports progress, and has no object.
	Bookmark EventType = "bookmark"
)

// Cause says in one word why a change was made.
type Cause string

// The causes.
const (
	CauseReserved  Cause = "reserved"
	CauseConfirmed Cause = "confirmed"
	CauseRenewed   Cause = "renewed"
	CauseResized   Cause = "resized"
	CauseObserved  Cause = "observed"
	CauseDegraded  Cause = "degraded"
	CauseRecovered Cause = "recovered"
	CauseReleased  Cause = "released"
	CauseExpired   Cause = "expired"
	CauseReplaced  Cause = "replaced"
	CauseReported  Cause = "reported"
	CauseUpdated   Cause = "updated"
	CauseStale     Cause = "stale"
	CauseDeleted   Cause = "deleted"
	CauseImported  Cause = "imported"
	CauseSynced    Cause = "synced"
	CauseVanished  Cause = "vanished"
	CauseRestored  Cause = "restored"
	CauseResumed   Cause = "resumed"
)

// Event is one change, or a bookmark. At most one of its objects is set, as it
// was after the change or as it ended.
type Event struct {
	Revision int64
	Type     EventType
	Cause    Cause
	Time     time.Time
	Actor    string
	Epoch    string

	// Node has no members. Quota has no use.
	Node        *Node
	Reservation *fleet.Reservation
	Quota       *fleet.Quota
}

// Page is one page of a list.
type Page[T any] struct {
	Items []T
	// NextToken is empty on the last page.
	NextToken string
	Revision  int64
	Epoch     string
}

// Status describes the ledger as a whole.
type Status struct {
	Revision int64
	Epoch    string
	// Compacted is the oldest revision that can be watched from, or read at.
	Compacted           int64
	Paused              bool
	Nodes, Reservations int
	Levels              []string
}

// Refusal is a Reserve or Resize that was turned down for want of room or quota.
type Refusal struct {
	fleet.Key
	Time     time.Time
	Actor    string
	Workload *fleet.Workload
	// Err is a *NoFitError or a *QuotaError.
	Err error
}
