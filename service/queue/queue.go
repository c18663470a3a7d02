// Package queue decides which waiting requests start, which room is kept for
// those that cannot yet, and who is asked to leave for them.
//
// It does no I/O and reads no clock. A Line is given a World: the scheduler's is
// backed by the ledger, and the simulator's by package model.
//
// A pass walks the line in order, and starts each waiter that fits. The first
// that do not, at most one for each namespace, get an earmark: the place that
// will be free soonest. Those behind may use that place only if their time limit
// ends before its owner is due to start, which is backfill.
package queue

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// Holdings is what the namespaces hold.
type Holdings interface {
	// Reservation returns the live reservation of a name, or nil.
	Reservation(fleet.Key) *fleet.Reservation
	// Reservations yields those that hold places, and ReservationsIn those of one namespace.
	Reservations() iter.Seq[*fleet.Reservation]
	ReservationsIn(namespace string) iter.Seq[*fleet.Reservation]
	Account(namespace string) quota.Account
}

// World is the fleet and its reservations, as of the last call of Changes.
type World interface {
	Holdings
	// Changes moves the world to the present, and returns how the fleet has changed since the last call.
	Changes() place.Changes
	Now() time.Time
	// Version differs whenever the waiters, the evictions, a quota or Paused may.
	Version() int64
	// Paused reports that nothing may be granted.
	Paused() bool
	// Kept returns the room that applied plans keep. Version differs whenever that does.
	Kept() *Kept

	Waiters() iter.Seq[*fleet.Reservation]
	// Evicted yields the reservations that have been asked to leave.
	Evicted() iter.Seq[*fleet.Reservation]
	// NamespaceUse and CreatorUse return what is held now and of late.
	NamespaceUse(namespace string) fleet.Resources
	CreatorUse(creator string) fleet.Resources

	// Grant starts a waiter, and reports whether it did. It first gives recheck the
	// changes since the last call of Changes, and grants the members that recheck returns, if any.
	Grant(waiter *fleet.Reservation, confirmBy time.Time, recheck func(place.Changes) []*fleet.Member) bool
	// Search runs a long search on holdings that later changes leave as they
	// are. It may return before the search has ended, and then has a pass made when it has.
	Search(func(Holdings))
	// HoldOtherGrants keeps requests that are not in the line from being granted, until release is called.
	HoldOtherGrants() (release func())
	// StoreEarmark locks a waiter's earmark, so that it survives a restart, or with nil forgets it.
	StoreEarmark(waiter *fleet.Reservation, earmark []*fleet.Member)
	// Evict asks a reservation to leave, or with nil withdraws that.
	Evict(r *fleet.Reservation, eviction *fleet.Eviction)
}

// Options configure a Line. Every zero field has a default.
type Options struct {
	// MaxEarmarks bounds the waiters for which room is kept.
	MaxEarmarks int
	// Seniority is the wait after which a request goes before its equals, whatever their shares.
	Seniority time.Duration
	// EvictionDeadline is how long a victim has to leave before another is chosen.
	EvictionDeadline time.Duration
}

// The defaults.
const (
	DefaultMaxEarmarks      = 16
	DefaultSeniority        = 24 * time.Hour
	DefaultEvictionDeadline = 5 * time.Minute
)

// reviewPeriod is how often time alone makes a line look again at its order, earmarks and victims.
const reviewPeriod = 10 * time.Second

// Line remembers, from one pass to the next, what need not be tried again. The
// order and the locked earmarks follow from the World, so a new Line goes on where another stopped.
//
// It is not safe for concurrent use.
type Line struct {
	options Options
	mirror  *Mirror
	// search is the one that runs, or whose result no walk has seen yet. searchFleet is where searches are made.
	search      *search
	searchFleet *place.Fleet
	// totals is the supply of the whole fleet, and members counts what is on it.
	totals  fleet.Resources
	members int
	// changes counts those to nodes that may have freed room.
	changes int

	version int64
	reads   int
	// waiters is by uid.
	waiters map[string]*waiter
	classes map[classKey]*class
	lanes   map[laneKey]*lane
	// due is set once something has happened that a walk of the line could act on.
	due bool
	// earmarksStale is set while what is in the way of an earmark may not be as it was last assessed.
	earmarksStale bool
	walked        time.Time
	status        *Status
}

// New returns a line for a fleet with these topology labels.
func New(levels []string, o Options) *Line {
	o.MaxEarmarks = cmp.Or(o.MaxEarmarks, DefaultMaxEarmarks)
	o.Seniority = cmp.Or(o.Seniority, DefaultSeniority)
	o.EvictionDeadline = cmp.Or(o.EvictionDeadline, DefaultEvictionDeadline)
	return &Line{
		options: o, mirror: NewMirror(levels), searchFleet: place.New(levels), version: -1, status: &Status{},
		waiters: map[string]*waiter{}, classes: map[classKey]*class{}, lanes: map[laneKey]*lane{},
	}
}

// Pass starts every waiter that can start now, and brings the earmarks and
// evictions up to date. Where no change could matter to any waiter, it costs
// little however long the line. It reports whether another pass is due at
// once. The status is nil until a first walk of the line has been completed.
func (l *Line) Pass(ctx context.Context, world World) (status *Status, again bool) {
	l.follow(world.Changes())
	l.readWaiters(world)
	l.due = l.due || l.search != nil && l.search.ended.Load()
	for _, c := range l.classes {
		if c.gained && !c.retry && c.enoughBeside(l.mirror, c.alwaysBlockedBy) {
			c.retry, l.due = true, true
		}
		c.gained = false
		if (c.overQuota || c.refusedBy != nil) && c.quotaMayAllow(world.Account(c.workload.Namespace)) {
			l.due = true
		}
	}
	if since := world.Now().Sub(l.walked); l.due || since >= reviewPeriod || l.earmarksStale && since >= l.assessmentPeriod() {
		l.due, l.earmarksStale, l.walked = false, false, world.Now()
		if next := newWalk(ctx, l, world).run(); next != nil {
			l.status = next
		} else {
			l.due = true
		}
	}
	again = l.due
	for _, c := range l.classes {
		again = again || c.gained // The walk has followed further changes.
	}
	if l.status.positions == nil {
		return nil, again
	}
	return l.status, again
}

// assessmentPeriod is how long an earmark's estimate and lock may lag. On a large
// fleet some earmarked node has always just changed. No grant waits for this.
func (l *Line) assessmentPeriod() time.Duration {
	const members, period = 1000, 20 * time.Millisecond
	return time.Duration(l.members/members) * period
}

// follow brings the mirror up to date, and notes which waiters the changes could help.
func (l *Line) follow(changes place.Changes) {
	if changes.Everything() {
		l.totals, l.members, l.version = nil, 0, -1
		for _, c := range l.classes {
			c.counts, c.retry = nil, true
		}
	}
	known := verdicts{}
	for old, next := range changes.Nodes(l.mirror.Fleet) {
		old = unearmarked(old)
		remeasured := onlyRemeasured(old, next)
		freed := !remeasured && mayHaveFreed(old, next)
		if freed && !onlyLoansChanged(old, next) {
			l.changes++
		}
		l.count(old, next)
		for _, n := range [...]*fleet.NodeState{old, next} {
			l.earmarksStale = l.earmarksStale || n != nil && !remeasured && l.status.earmarks(n.Name)
		}
		for _, c := range l.classes {
			if remeasured && !c.workload.Reclaimable() {
				continue
			}
			wasDue := c.retry
			c.follow(old, next, freed || remeasured, known)
			l.due = l.due || c.retry && !wasDue
		}
	}
	l.mirror.Apply(changes)
}

// onlyRemeasured reports a change that matters only to reclaimable work.
func onlyRemeasured(old, next *fleet.NodeState) bool {
	return old != nil && next != nil && old.Measured != next.Measured && old.Node == next.Node && slices.Equal(old.Members, next.Members) &&
		old.MemoryGroups.Equal(next.MemoryGroups)
}

// onlyLoansChanged reports that no more has happened to a node than that reclaimable work without host ports came and went.
func onlyLoansChanged(old, next *fleet.NodeState) bool {
	if old == nil || next == nil || old.Node != next.Node || old.Used.Reclaimable == 0 || old.FreePods() == 0 {
		return false
	}
	ordinary := func(n *fleet.NodeState) []*fleet.Member {
		return slices.DeleteFunc(slices.Clone(n.Members), isReclaimable)
	}
	return len(old.Used.HostPorts) == len(next.Used.HostPorts) && slices.Equal(ordinary(old), ordinary(next))
}

func isReclaimable(m *fleet.Member) bool { return m.Shape().Reclaimable }

// mayHaveFreed is false where members have only been added to a node.
func mayHaveFreed(old, next *fleet.NodeState) bool {
	return old == nil || next == nil || old.Node != next.Node || len(next.Members) <= len(old.Members) || old.Measured != next.Measured ||
		!slices.Equal(old.Members, next.Members[:len(old.Members)])
}

func (l *Line) count(old, next *fleet.NodeState) {
	respecified := old == nil || next == nil || old.Node != next.Node
	if old != nil {
		l.members -= len(old.Members)
	}
	if next != nil {
		l.members += len(next.Members)
	}
	if old != nil && respecified {
		l.totals = l.totals.Minus(old.Supply.Totals)
	}
	if next != nil && respecified {
		l.totals = l.totals.Plus(next.Supply.Totals)
	}
	if respecified {
		// A waiter that was too large for the fleet may not be any more.
		for _, c := range l.classes {
			l.due = l.due || c.tooLarge
			c.tooLarge = false
		}
	}
}

// A waiter is a waiting reservation, with what the line remembers of it.
type waiter struct {
	*fleet.Reservation
	class *class
	lane  *lane
	// read counts the reads of the world, up to the last one that had it.
	read int
	// earmark is nil unless room is kept for it. inTheWay is as of the last walk.
	earmark  *Earmark
	inTheWay cost
	// earmarked is when it got that earmark, and assessed when that was last looked at, beside the earmarks of beside.
	earmarked, assessed time.Time
	beside              []*Earmark
	// locked is set once the earmark is stored.
	locked bool
	// earmarkSearch and victimSearch say when each was last made.
	earmarkSearch, victimSearch searchMark
	// quotas has those that the last search for victims rested on.
	quotas map[string]*fleet.Quota
	// evicting is set while it counts on victims of its own, and stubborn counts those that have missed their deadline.
	evicting bool
	stubborn int

	// priority and senior are as of the current walk.
	priority int32
	senior   bool
}

// readWaiters follows the requests that have joined and left the line.
func (l *Line) readWaiters(world World) {
	if l.version == world.Version() {
		return
	}
	l.version, l.due = world.Version(), true
	l.reads++
	for r := range world.Waiters() {
		w := l.waiters[r.UID]
		if w == nil {
			w = l.add(r)
		}
		w.Reservation, w.read, w.locked = r, l.reads, w.earmark != nil && len(r.Waiting.Earmark) > 0
	}
	for key, each := range l.lanes {
		each.waiters = slices.DeleteFunc(each.waiters, l.forgetIfGone)
		if len(each.waiters) == 0 {
			delete(l.lanes, key)
		}
	}
}

func (l *Line) add(r *fleet.Reservation) *waiter {
	class, owner := keyOfClass(r), laneKey{r.Namespace, r.Creator}
	if l.classes[class] == nil {
		l.classes[class] = newClass(r)
	}
	if l.lanes[owner] == nil {
		l.lanes[owner] = &lane{laneKey: owner}
	}
	w := &waiter{class: l.classes[class], lane: l.lanes[owner], earmark: storedEarmark(r)}
	w.class.waiters++
	l.waiters[r.UID], w.lane.waiters = w, append(w.lane.waiters, w)
	return w
}

func (l *Line) forgetIfGone(w *waiter) (gone bool) {
	if w.read == l.reads {
		return false
	}
	delete(l.waiters, w.UID)
	w.class.waiters--
	if w.class.waiters == 0 {
		delete(l.classes, w.class.key)
	}
	return true
}
