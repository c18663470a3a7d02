package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// A walk goes once through the whole line.
type walk struct {
	*Line
	ctx   context.Context
	world World
	now   time.Time
	kept  *Kept
	// next is the status being made, and earmarked has the namespaces that have a claim in it.
	next      *Status
	earmarked map[string]bool
	finder    *finder
	// ended is the search that has ended since the last walk, until its waiter takes it.
	ended *search
	// victims has, by a waiter's uid, the reservations that were asked to leave for it and have not been looked at since.
	victims map[string][]*fleet.Reservation
	// aborted is set where a waiter's plan kept losing to other changes. Those behind it must not pass it for that.
	aborted bool
}

func newWalk(ctx context.Context, l *Line, world World) *walk {
	w := &walk{
		Line: l, ctx: ctx, world: world, now: world.Now(), kept: world.Kept(), earmarked: map[string]bool{}, victims: map[string][]*fleet.Reservation{},
		next: newStatus(len(l.waiters)), finder: newFinder(ctx, l.mirror.Fleet, world, world.Now()),
	}
	if l.search != nil && l.search.ended.Load() {
		w.ended, l.search = l.search, nil
	}
	for r := range world.Evicted() {
		if r.Overdue() {
			w.next.overdue[r.Creator] = true
		} else if r.Eviction.ForLine() {
			w.victims[r.Eviction.ForUID] = append(w.victims[r.Eviction.ForUID], r)
		}
	}
	return w
}

// run returns the new status, or nil if the walk must be made again.
func (w *walk) run() *Status {
	lanes := w.sortLanes()
	// First come those within their guarantee, and then all others.
	guaranteed := slices.DeleteFunc(slices.Clone(lanes), func(l *lane) bool { return len(l.account.Guaranteed()) == 0 })
	w.inOrder(guaranteed, func(each *waiter) turn {
		if !each.lane.account.WithinGuarantee(each.class.least, w.next.guaranteedAhead[each.Namespace]) {
			return passedOver
		}
		return w.visit(each, true)
	})
	w.inOrder(lanes, func(each *waiter) turn { return w.visit(each, false) })
	if w.aborted || w.ctx.Err() != nil {
		return nil
	}
	withdrawn := false
	for _, uid := range slices.Sorted(maps.Keys(w.victims)) {
		for _, r := range w.victims[uid] {
			w.world.Evict(r, nil)
			withdrawn = true
		}
	}
	// Another waiter may have counted on that work's leaving, and must now ask for it itself.
	if withdrawn {
		w.due = true
		for _, each := range w.waiters {
			each.victimSearch = searchMark{}
		}
	}
	return w.next
}

func (w *walk) visit(each *waiter, guaranteed bool) turn {
	c := each.class
	standing := Standing{uid: each.UID, Position: len(w.next.standings) + 1}
	c.overQuota = each.lane.account.Check(c.least) != nil
	switch {
	case w.world.Paused():
		standing.Cause = CausePaused
	case c.overQuota:
		standing.Cause = CauseQuota
	case w.start(each, guaranteed):
		return started
	default:
		standing.Cause, standing.NoFit = c.cause, c.noFit
	}
	switch hasTurn := w.mayKeepRoom(each); {
	case w.aborted:
	case standing.Cause == CausePaused:
		delete(w.victims, each.UID) // Nothing is decided until the store is resumed.
	case hasTurn && standing.Cause != CauseQuota:
		w.keepRoom(each, rank{guaranteed, each.priority}, &standing)
	default:
		w.setEarmark(each, nil, false)
	}
	if c.tooLarge && standing.Cause == c.cause {
		standing.Cause = CauseTooLarge
	}
	if standing.Cause != CauseQuota && w.kept.movesFor(each.Reservation) {
		standing.Cause = CauseEvictions
	}
	if guaranteed && standing.Cause != CauseQuota && standing.Cause != CauseTooLarge {
		w.next.guaranteedAhead[each.Namespace] = w.next.guaranteedAhead[each.Namespace].Plus(c.least)
	}
	w.next.standings = append(w.next.standings, standing)
	return waits
}

// mayKeepRoom reports whether it is a waiter's turn for an earmark. Nothing is kept
// for reclaimable work, and nobody leaves for it, since that would hold up ordinary work.
func (w *walk) mayKeepRoom(each *waiter) bool {
	return !w.earmarked[each.Namespace] && len(w.next.Claims) < w.options.MaxEarmarks && !each.Workload.Reclaimable()
}

// start grants a waiter if it fits beside the earmarks ahead of it.
func (w *walk) start(each *waiter, guaranteed bool) bool {
	c := each.class
	if !c.retry && len(c.blockedBy)+c.drains == 0 {
		return false
	}
	binding := w.next.bind(w.next.Claims, each.Creator, EndOf(w.now, each.TTL, each.TimeLimit))
	binding = w.kept.bind(binding, each.Key, each.Creator, each.Workload)
	drains := w.mirror.drainsOutlasted(binding)
	if c.isBlocked(binding.Earmarks) && drains >= c.drains {
		return false
	}
	cause := w.causeByCount(c, binding.Earmarks)
	c.drains = drains
	if c.short {
		c.drains = 0 // The counts leave out no node for its drain.
	}
	// The solver would only explain it, which is worth its cost for those at the front.
	behind := len(w.next.standings) >= w.options.MaxEarmarks
	if c.short && (cause == c.cause || behind) {
		if cause != c.cause {
			c.cause, c.noFit = cause, nil
		}
		return false
	}
	w.mirror.Bind(binding)
	// A plan can lose to changes that are made meanwhile, and is then repaired. One that keeps losing holds other grants back.
	const tries, lossesBeforePrecedence = 4, 1
	request := place.Request{Workload: c.workload, Owner: each.Key, Held: each.TTL > 0, Nodes: c.nodes, Unexplained: behind, Budget: place.NewBudget()}
	plan, over := capacity.PlaceWithinQuota(w.ctx, w.mirror.Fleet, w.mirror.PreferKeptNodes(w.ctx, request), w.accountFor(each, guaranteed), nil)
	release := func() {}
	defer func() { release() }()
	for try := 0; plan.NoFit == nil; try++ {
		if w.grant(each, plan, binding) {
			c.retry = true
			return true
		}
		if try == tries || !w.stillWaits(each) || w.world.Kept() != w.kept {
			c.retry, w.aborted = true, true
			return false
		}
		if try == lossesBeforePrecedence {
			release = w.world.HoldOtherGrants()
			w.follow(w.world.Changes())
		}
		plan = w.mirror.Replan(w.ctx, plan)
	}
	if !c.short && !c.exact && over == nil {
		c.exact = true
		w.recount(c)
	}
	c.refusedBy = nil
	if over != nil {
		c.refusedBy = new(w.world.Account(each.Namespace))
	}
	c.cause, c.noFit = causeOf(cause, plan.NoFit, over), plan.NoFit
	return false
}

func (w *walk) stillWaits(each *waiter) bool {
	r := w.world.Reservation(each.Key)
	return r != nil && r.UID == each.UID && r.State == fleet.Waiting && !w.world.Paused()
}

// causeByCount notes what arithmetic alone can tell about why a class does not fit, and returns the cause if it is that.
func (w *walk) causeByCount(c *class, binding []*Earmark) (cause Cause) {
	if c.counts == nil {
		w.recount(c)
	}
	c.blockedBy = binding
	if !c.counts.enough() {
		cause, c.blockedBy = CauseNoRoom, nil
	} else if !c.enoughBeside(w.mirror, binding) {
		cause = CauseEarmarked
	}
	if c.retry {
		c.alwaysBlockedBy = binding
	}
	c.alwaysBlockedBy = slices.DeleteFunc(slices.Clone(c.alwaysBlockedBy), func(e *Earmark) bool { return !slices.Contains(c.blockedBy, e) })
	c.retry, c.short = false, cause != ""
	return cause
}

func (w *walk) recount(c *class) {
	c.counts = c.countRoom(w.mirror.Snapshot().Nodes, func(g *fleet.Group, n *fleet.NodeState) int { return c.counted(g, unearmarked(n), nil) })
}

func causeOf(counted Cause, noFit *place.NoFit, over *quota.ExceededError) Cause {
	switch {
	case over != nil:
		return CauseQuota
	case counted != "":
		return counted
	case noFit.GaveUp:
		return CauseSearchLimit
	case slices.ContainsFunc(noFit.Causes, func(c place.CauseCount) bool { return c.Cause == fleet.CauseEarmarked }):
		return CauseEarmarked
	}
	return CauseNoRoom
}

// accountFor keeps an elastic gang that goes first for being within its guarantee from growing past that.
func (w *walk) accountFor(each *waiter, guaranteed bool) quota.Account {
	account := w.world.Account(each.Namespace)
	if !guaranteed || each.class.smallest == each.class.workload {
		return account
	}
	caps := maps.Clone(account.Guaranteed())
	for resource, hard := range account.Quota.Hard {
		if named, both := caps[resource]; !both || hard < named {
			caps[resource] = hard
		}
	}
	account.Quota = &fleet.Quota{Namespace: each.Namespace, Hard: caps}
	return account
}

func (w *walk) grant(each *waiter, plan place.Answer, binding Binding) bool {
	w.follow(w.world.Changes()) // Much may have changed during the search, and the grant should have little to catch up with.
	granted := w.world.Grant(each.Reservation, binding.ConfirmBy(plan.Members, each.TimeLimit), func(changes place.Changes) []*fleet.Member {
		w.follow(changes)
		if w.world.Kept() != w.kept {
			return nil
		}
		members, _ := w.mirror.Recheck(plan)
		return members
	})
	w.follow(w.world.Changes())
	return granted
}

// An earmark is stalled once it has been kept for leastStall, and for a part of
// its owner's whole wait. That time grows until it outlasts any job, so none starves.
const leastStall, stallsPerWait = time.Hour, 10

// keepRoom gives a waiter at the front an earmark, and asks others to leave for it where it may.
func (w *walk) keepRoom(each *waiter, own rank, standing *Standing) {
	ahead := make([]*Earmark, len(w.next.Claims))
	for i, c := range w.next.Claims {
		ahead[i] = c.Earmark
	}
	ahead = w.kept.bind(Binding{Earmarks: ahead}, each.Key, each.Creator, each.Workload).Earmarks
	if each.earmark == nil && !w.maySearch(each.class, ahead) {
		return
	}
	quiet := !each.evicting && w.victims[each.UID] == nil && !w.isSearchedFor(each) && slices.Equal(ahead, each.beside)
	if each.earmark != nil && quiet && w.now.Sub(each.assessed) < w.assessmentPeriod() {
		w.earmarksStale = true
		w.claim(each, own, standing)
		return
	}
	each.assessed, each.beside = w.now, ahead
	w.mirror.Bind(Binding{Earmarks: ahead})
	found := w.finder.assess(each.class, each.earmark)
	// It has lost its place or, to overdue work, its estimate.
	if each.earmark != nil && (found == nil || found.start.IsZero() && !each.inTheWay.start.IsZero()) {
		each.earmarkSearch, each.victimSearch = searchMark{}, searchMark{}
	}
	if found != nil {
		each.earmarked = cmp.Or(each.earmarked, w.now) // One that was stored counts from the restart.
		found.stalled = w.now.Sub(each.earmarked) >= max(leastStall, w.now.Sub(each.Created)/stallsPerWait)
	}
	// Some of its room has come free, and it still does not fit.
	lock := found != nil && (each.locked || found.blockers < each.inTheWay.blockers)
	cleared, searching := w.evictFor(each, own.guaranteed, found)
	if cleared != nil {
		found, lock = cleared, true
		found.start, standing.Cause = time.Time{}, CauseEvictions
	} else if !searching && (found == nil || w.isStale(each.earmarkSearch)) {
		found, searching = w.searchEarmark(each, found)
		lock = lock || each.locked
	}
	standing.Searching = searching
	if found == nil && searching {
		w.earmarked[each.Namespace] = true // Its turn is kept for it, and so is a lock that it has.
		return
	}
	if found == nil {
		w.setEarmark(each, nil, false)
		return
	}
	w.setEarmark(each, found.Earmark, lock)
	each.inTheWay = found.cost
	w.claim(each, own, standing)
}

func (w *walk) claim(each *waiter, own rank, standing *Standing) {
	standing.Start, standing.Earmark = each.inTheWay.start, each.earmark
	w.earmarked[each.Namespace] = true
	w.next.Claims = append(w.next.Claims, Claim{Earmark: each.earmark, rank: own, Start: each.inTheWay.start})
}

// searchEarmark returns the better of a waiter's current earmark, which may be nil, and what a search finds.
func (w *walk) searchEarmark(each *waiter, current *assessment) (found *assessment, searching bool) {
	key, c := each.Key, each.class
	s := w.searchFor(&each.earmarkSearch, func(f *finder) searchResult {
		if current == nil && !c.countRoom(f.fleet.Snapshot().Nodes, c.roomIfEmpty).enough() {
			return searchResult{tooLarge: true}
		}
		if found := f.findEarmark(key, c, current); found != current {
			return searchResult{earmark: found.Earmark}
		}
		return searchResult{}
	})
	switch {
	case s == nil:
		return current, true
	case s.tooLarge:
		c.tooLarge = s.made.changes == w.changes || !c.countRoom(w.mirror.Snapshot().Nodes, c.roomIfEmpty).enough()
	case s.earmark == nil && current == nil:
		c.failedSearch, c.failedBeside = s.made, s.beside
	}
	return better(current, w.finder.assess(c, s.earmark)), false
}

// maySearch is false where no earmark could be found, and little has changed since.
func (w *walk) maySearch(c *class, ahead []*Earmark) bool {
	return !c.tooLarge && (w.isStale(c.failedSearch) || !includes(ahead, c.failedBeside))
}

func (w *walk) setEarmark(each *waiter, e *Earmark, lock bool) {
	switch {
	case lock && (e != each.earmark || !each.locked):
		w.world.StoreEarmark(each.Reservation, e.Members)
	case !lock && each.locked:
		w.world.StoreEarmark(each.Reservation, nil)
	}
	if e == nil {
		each.earmarkSearch, each.victimSearch = searchMark{}, searchMark{}
	}
	if e != each.earmark {
		each.earmarked = w.now
	}
	each.earmark, each.locked = e, lock
}
