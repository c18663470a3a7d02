package queue

import (
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// Cause is why a request waits.
type Cause string

// The causes.
const (
	CauseNoRoom Cause = "NO_ROOM"
	// CauseEarmarked means that the room it would fit is kept for a request ahead of it.
	CauseEarmarked Cause = "EARMARKED"
	// CauseEvictions means that others have been asked to leave for it, and have not yet.
	CauseEvictions Cause = "EVICTIONS"
	CauseQuota     Cause = "QUOTA_EXCEEDED"
	// CauseTooLarge means that the nodes which take work could not hold it even if they were empty.
	CauseTooLarge Cause = "TOO_FEW_NODES"
	// CauseSearchLimit means that the search for its place gave up.
	CauseSearchLimit Cause = "SEARCH_LIMIT"
	CausePaused      Cause = "PAUSED"
)

// Status is the line after a pass. It is immutable, and its zero value is an empty line.
type Status struct {
	standings []Standing
	// positions indexes them by uid. Most statuses are replaced before anyone asks.
	positions func() map[string]int
	// Claims are those of the waiters that have an earmark, in the order of the line.
	Claims []Claim
	// guaranteedAhead sums, by namespace, the waiters that are within its guarantee.
	guaranteedAhead map[string]fleet.Resources
	// overdue has the creators of overdue work, who may not backfill.
	overdue map[string]bool
}

func newStatus(waiters int) *Status {
	s := &Status{standings: make([]Standing, 0, waiters), guaranteedAhead: map[string]fleet.Resources{}, overdue: map[string]bool{}}
	s.positions = sync.OnceValue(func() map[string]int {
		positions := make(map[string]int, len(s.standings))
		for at := range s.standings {
			positions[s.standings[at].uid] = at
		}
		return positions
	})
	return s
}

// Standing says where one waiter stands, and why it waits.
type Standing struct {
	uid string
	// Position is 1 for the first in line.
	Position int
	Cause    Cause
	// NoFit is the solver's last explanation, if the cause has one.
	NoFit *place.NoFit
	// Start is when time limits will have cleared its earmark, or zero.
	Start time.Time
	// Earmark is the place that is kept for it, or nil.
	Earmark *Earmark
	// Searching is set until a search for its earmark or its victims has ended.
	Searching bool
}

var causeTexts = map[Cause]string{
	CauseNoRoom:      "there is no room for it yet",
	CauseEarmarked:   "the room that it would fit is kept for a request ahead of it",
	CauseEvictions:   "other work has been asked to leave for it",
	CauseQuota:       "its namespace's quota has no room for it yet",
	CauseTooLarge:    "too few of the nodes that it could use take work now",
	CauseSearchLimit: "the search for its place gave up, and will be made again",
	CausePaused:      "the store was restored, and grants nothing until it is resumed",
}

// Text says why it waits. visible tells which namespaces the reader may know of, and nil is all.
func (s Standing) Text(visible func(namespace string) bool) string {
	if s.NoFit == nil || s.Cause != CauseNoRoom && s.Cause != CauseTooLarge {
		return causeTexts[s.Cause]
	}
	return causeTexts[s.Cause] + "; when last tried, " + s.NoFit.Text(visible)
}

// StandingOf returns a waiter's standing. One that has not been ordered yet has no position.
func (s *Status) StandingOf(waiter *fleet.Reservation) Standing {
	if !s.IsEmpty() {
		if at, known := s.positions()[waiter.UID]; known {
			return s.standings[at]
		}
	}
	return Standing{Cause: CauseNoRoom}
}

// A Claim is an earmark, with what decides whom it binds.
type Claim struct {
	*Earmark
	rank rank
	// Start is when time limits will have cleared it. Without one there is no backfill.
	Start time.Time
}

// A rank is the part of the order that a request which does not wait has too.
type rank struct {
	guaranteed bool
	priority   int32
}

func (r rank) outranks(other rank) bool {
	if r.guaranteed != other.guaranteed {
		return r.guaranteed
	}
	return r.priority > other.priority
}

// StoredStatus returns the earmarks that hold from a restart until the first pass: the locked ones, against everyone.
func StoredStatus(waiters iter.Seq[*fleet.Reservation]) *Status {
	s := newStatus(0)
	for r := range waiters {
		e := storedEarmark(r)
		s.standings = append(s.standings, Standing{uid: r.UID, Cause: CauseNoRoom, Earmark: e})
		if e != nil {
			s.Claims = append(s.Claims, Claim{Earmark: e, rank: rank{true, math.MaxInt32}})
		}
	}
	return s
}

// IsEmpty reports that nobody waits.
func (s *Status) IsEmpty() bool { return len(s.standings) == 0 }

func (s *Status) earmarks(node string) bool {
	return slices.ContainsFunc(s.Claims, func(c Claim) bool { return c.nodes[node] != nil })
}

// Newcomer is a request that is not in the line.
type Newcomer struct {
	Account quota.Account
	// Asked is what it would add to what its namespace holds.
	Asked    fleet.Resources
	Priority int32
	ByUser   bool
	Creator  string
	// End is the latest that its work would end, or zero if it has no limit.
	End time.Time
	// Kept is the room of applied plans. Key and Workload tell what of it is the request's own. Workload is nil for a change to a reservation.
	Kept     *Kept
	Key      fleet.Key
	Workload *fleet.Workload
}

// Binding is what earmarks mean for one request.
type Binding struct {
	// Earmarks are those that it must stay out of.
	Earmarks []*Earmark
	// backfills are those that it may use only because it ends in time.
	backfills []Claim
	// OwnNodes are those on which a plan keeps room for it.
	OwnNodes []string
	// end is the latest that its work would end, or zero.
	end time.Time
}

// BindingFor returns the earmarks that bind a newcomer, which stands last among its equals.
func (s *Status) BindingFor(n Newcomer) Binding {
	if len(s.Claims) == 0 {
		return n.Kept.bind(Binding{end: n.End}, n.Key, n.Creator, n.Workload)
	}
	own := rank{n.Account.WithinGuarantee(n.Asked, s.guaranteedAhead[n.Account.Namespace]), n.Account.Priority(n.Priority, n.ByUser)}
	ahead := slices.DeleteFunc(slices.Clone(s.Claims), func(c Claim) bool { return own.outranks(c.rank) })
	return n.Kept.bind(s.bind(ahead, n.Creator, n.End), n.Key, n.Creator, n.Workload)
}

// AheadOf returns a status that has only the earmarks ahead of a waiter's own, and has those bind any request.
func (s *Status) AheadOf(waiter *fleet.Reservation) *Status {
	ahead := &Status{}
	for _, c := range s.Claims {
		if c.Owner == waiter.Key {
			break
		}
		ahead.Claims = append(ahead.Claims, Claim{Earmark: c.Earmark, rank: rank{true, math.MaxInt32}})
	}
	return ahead
}

func (s *Status) bind(ahead []Claim, creator string, end time.Time) Binding {
	b := Binding{end: end}
	for _, c := range ahead {
		if end.IsZero() || c.Start.IsZero() || end.After(c.Start) || s.overdue[creator] {
			b.Earmarks = append(b.Earmarks, c.Earmark)
		} else {
			b.backfills = append(b.backfills, c)
		}
	}
	return b
}

// Shown returns a node as the request must see it, with the room that is kept for others taken, and
// open if its drain starts only after the request would end.
func (b Binding) Shown(n *fleet.NodeState) *fleet.NodeState {
	shown := earmarked(n, b.Earmarks)
	if n.DrainPhase() == fleet.DrainNear && b.endsBy(n.Operator.Drain.Start) {
		shown = shown.BeforeDrain()
		shown.Unearmarked = n
	}
	return shown
}

func (b Binding) endsBy(t time.Time) bool { return !b.end.IsZero() && !b.end.After(t) }

// ConfirmBy returns the last moment at which work with a time limit may start on
// some places without delaying an earmark that it backfills. It is zero if there is none on those nodes.
func (b Binding) ConfirmBy(members []*fleet.Member, timeLimit time.Duration) (latest time.Time) {
	for _, c := range b.backfills {
		shares := slices.ContainsFunc(members, func(m *fleet.Member) bool { return c.nodes[m.Node] != nil })
		if by := c.Start.Add(-timeLimit); shares && (latest.IsZero() || by.Before(latest)) {
			latest = by
		}
	}
	return latest
}

// EndOf returns the latest that work would end which is granted now, or zero if it has no limit.
func EndOf(now time.Time, ttl, timeLimit time.Duration) time.Time {
	if timeLimit == 0 {
		return time.Time{}
	}
	return now.Add(ttl).Add(timeLimit)
}
