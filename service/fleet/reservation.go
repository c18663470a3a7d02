package fleet

import (
	"slices"
	"time"
)

// State is where a reservation is in its life.
type State string

// The states. A reservation is live while it is waiting, held or active.
const (
	Waiting  State = "waiting"
	Held     State = "held"
	Active   State = "active"
	Released State = "released"
	Expired  State = "expired"
	Replaced State = "replaced"
)

// A manager is the system that keeps a reservation, or a node's cluster layer,
// up to date. The API calls it the source. These are the server's own.
const (
	ManagerKubernetes = "kubernetes"
	// ManagerKubelet stands for a pod that only its node's agent has told of.
	ManagerKubelet = "kubelet"
	// ManagerImport is followed by the name of the imported cluster.
	ManagerImport = "import/"
)

// Reservation is a workload's place in the fleet. It is immutable: a change makes a new one.
type Reservation struct {
	Key
	UID      string
	State    State
	Workload *Workload
	// Members is sorted by group and rank.
	Members []*Member
	// Revision is that of the last change, and CreateRevision that of the first.
	Revision, CreateRevision int64
	Created, Ended           time.Time
	Creator                  string
	// TTL and Expires are set on a hold. A plain Renew moves Expires without a new revision.
	TTL                 time.Duration
	Expires             time.Time
	Labels, Annotations map[string]string
	Manager             string
	// Asked digests the workload first asked for, once Observe has replaced it.
	Asked Digest

	// ByUser is set where the creator has the role user, whose priorities count only as far as the quota allows.
	ByUser bool
	// TimeLimit is how long the work will run once it is active. Zero is no limit.
	TimeLimit time.Duration
	// Started is when it became active, or else when it was granted. It is zero in what format 1 stored.
	Started time.Time
	// ConfirmBy is set on a hold that was backfilled into an earmark. It cannot be renewed past that time.
	ConfirmBy time.Time
	// Waiting is set until a request that waits is granted, and so also on one that ended while it waited.
	Waiting *WaitingRequest
	// Eviction is set while the owner is asked to release it.
	Eviction *Eviction
	// Steered is set where it stands for pods of our own scheduler, whose evictions the server carries out.
	Steered *Steered
}

// Steered names the pods of a live cluster that a reservation is for.
type Steered struct {
	// ID is the pod's UID, or what tells a gang from others of its name.
	ID string
	// Gang is set where the members outlive their pods. Each is Held while it has no pod that is bound.
	Gang bool
	// Bare is set where a pod has no controller, so that nothing would make it again.
	Bare bool
}

// IsPodGang reports whether the reservation stands for a gang of a live cluster.
func (r *Reservation) IsPodGang() bool { return r.Steered != nil && r.Steered.Gang }

// Live reports whether the reservation still has its name, and any places that it was granted.
func (r *Reservation) Live() bool { return r.State == Waiting || r.State == Held || r.State == Active }

// Degraded reports whether any member is.
func (r *Reservation) Degraded() bool {
	return slices.ContainsFunc(r.Members, func(m *Member) bool { return len(m.Degraded) > 0 })
}

// On reports whether a member is on the node.
func (r *Reservation) On(node string) bool {
	return slices.ContainsFunc(r.Members, func(m *Member) bool { return m.Node == node })
}

// Matches reports whether a selector picks the reservation's labels, taken together with those of any one group.
func (r *Reservation) Matches(selector Selector) bool {
	if selector.IsEverything() {
		return true
	}
	for i := range r.Workload.Groups {
		group := r.Workload.Groups[i].Labels
		if !selector.Nothing && !slices.ContainsFunc(selector.Requirements, func(need Requirement) bool {
			value, present := r.Labels[need.Key]
			if !present {
				value, present = group[need.Key]
			}
			return !need.Holds(value, present)
		}) {
			return true
		}
	}
	return false
}

// Repeats reports whether a Reserve for a workload asks for this reservation
// again: the workload is the one that it has, or the one first asked for.
func (r *Reservation) Repeats(w *Workload) bool {
	return r.Workload.Encoded == w.Encoded || r.Workload.Equal(w) || r.Asked == DigestOf(w.Encoded)
}

// WithMembers returns a copy in which the given members take the places of those of their ranks.
func (r *Reservation) WithMembers(changed ...*Member) *Reservation {
	next := *r
	next.Members = slices.Clone(r.Members)
	for _, m := range changed {
		at, _ := slices.BinarySearchFunc(r.Members, m, CompareRanks)
		next.Members[at] = m
	}
	return &next
}

// EditMembers returns a copy whose members are copies that have each been through edit.
func (r *Reservation) EditMembers(edit func(*Member)) *Reservation {
	next := *r
	next.Members = make([]*Member, len(r.Members))
	for i, m := range r.Members {
		next.Members[i] = new(*m)
		edit(next.Members[i])
	}
	return &next
}

// Activated returns a copy that is active.
func (r *Reservation) Activated() *Reservation {
	return r.EditMembers(func(m *Member) { m.Held = false }).Confirmed()
}

// Confirmed returns a copy that is active, with its members as they are.
func (r *Reservation) Confirmed() *Reservation {
	next := new(*r)
	next.State, next.Waiting = Active, nil
	next.TTL, next.Expires, next.ConfirmBy = 0, time.Time{}, time.Time{}
	return next
}
