package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
)

// An applied plan takes its steps here, in the commit of the change that calls for them. Its
// destinations and slots are kept by queue.Kept, and its owners are asked by dueEviction.

// maxLiveRepacks bounds the plans that run at a time, and keptRepacks those that are remembered once they have ended.
const maxLiveRepacks, keptRepacks = 16, 16

// Repacks returns the applied plans that are live, and the last few that have ended, oldest first.
func (h Holdings) Repacks() []*fleet.Repack { return h.repacks }

// Kept returns the room that those plans keep.
func (h Holdings) Kept() *queue.Kept { return h.kept }

// MayMove reports whether a plan may move a member: its owner can start it elsewhere, and nothing else is about to.
func (h Holdings) MayMove(m *fleet.Member) bool {
	r := h.Reservation(m.Owner)
	// Nothing would start a command of "topoplace run", a Slurm job or a bare pod again.
	if r == nil || r.Manager != "" && (r.Steered == nil || r.Steered.Bare) || r.Eviction != nil || m.Spare() {
		return false
	}
	return !slices.ContainsFunc(h.kept.Plans(), func(p *fleet.Repack) bool {
		return p.State == fleet.RepackMoving && slices.ContainsFunc(p.Moves, func(move fleet.PlannedMove) bool { return move.UID == r.UID })
	})
}

// StartRepack completes and applies a plan that was made on a snapshot. It returns nil, and changes nothing, if that no longer holds.
func (t *Txn) StartRepack(plan *fleet.RepackPlan) (*fleet.Repack, error) {
	if err := cmp.Or(t.CheckGranting(), fleet.CheckLimit("live plans", len(t.kept.Plans())+1, maxLiveRepacks)); err != nil {
		return nil, err
	}
	plan.Revision, plan.Created, plan.Creator = t.revision+1, t.Now, t.Caller.Name
	p := &fleet.Repack{RepackPlan: plan, RepackProgress: fleet.RepackProgress{
		State: fleet.RepackMoving, Since: t.Now, Steps: make([]fleet.MoveProgress, len(plan.Moves)), Taken: make([]bool, len(plan.Slots)),
	}}
	moved := func(move fleet.PlannedMove) bool { return t.source(move) == nil || !t.MayMove(move.From) }
	// Another plan may have been applied since the snapshot, and have the same places.
	others := t.kept.Plans()
	if slices.ContainsFunc(plan.Moves, moved) || t.waiterIsGone(p) || t.lostNode(append(slices.Clip(others), p), p.KeptPlaces()) != "" {
		return nil, nil
	}
	t.askNext(p)
	t.putRepack(nil, p)
	return p, nil
}

// CancelRepack ends a plan, unless it has ended already.
func (l *Ledger) CancelRepack(ctx context.Context, by Caller, name string) (result *fleet.Repack, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		at := slices.IndexFunc(t.repacks, func(p *fleet.Repack) bool { return p.Name() == name })
		if at < 0 {
			return NoSuchRepack(name)
		}
		result = t.editRepack(t.repacks[at], func(p *fleet.Repack) { t.enter(p, fleet.RepackCancelled, "", "") })
		return nil
	})
	return result, err
}

// NoSuchRepack refuses a call on a plan that is not remembered.
func NoSuchRepack(name string) error {
	return Errorf(ReasonNotFound, "no applied plan %q is known", name)
}

// enter moves a plan on to another state, unless it has ended.
func (t *Txn) enter(p *fleet.Repack, state fleet.RepackState, cause fleet.RepackCause, subject string) {
	if p.Live() {
		p.State, p.Since, p.Cause, p.Subject = state, t.Now, cause, subject
	}
}

// editRepack saves what an edit makes of a copy of a plan, if that differs.
func (t *Txn) editRepack(old *fleet.Repack, edit func(*fleet.Repack)) *fleet.Repack {
	p := new(*old)
	p.Steps, p.Taken = slices.Clone(p.Steps), slices.Clone(p.Taken)
	edit(p)
	if p.State == old.State && slices.Equal(p.Steps, old.Steps) && slices.Equal(p.Taken, old.Taken) {
		return old
	}
	t.putRepack(old, p)
	return p
}

func (t *Txn) putRepack(old, p *fleet.Repack) {
	progressOf := func(p *fleet.Repack) journal.Record {
		return journal.RepackProgress{Revision: p.Revision, RepackProgress: p.RepackProgress}
	}
	c := t.log(&journal.Change{Cause: journal.CauseRepacked, Writes: []journal.Write{{Record: progressOf(p)}}})
	all := slices.Clone(t.repacks)
	if old != nil {
		all[slices.Index(all, old)] = p
	} else {
		c.Writes = append(c.Writes, journal.Write{Record: journal.RepackPlan{RepackPlan: p.RepackPlan}})
		if ended := without(all, t.kept.Plans()...); len(ended) >= keptRepacks {
			all = without(all, ended[0])
			c.Writes = append(c.Writes, journal.Write{Record: journal.RepackPlan{RepackPlan: ended[0].RepackPlan}, Deleted: true},
				journal.Write{Record: progressOf(ended[0]), Deleted: true})
		}
		all = append(all, p)
	}
	t.setRepacks(all)
	t.lineVersion++
	t.repacksDue = true
	for i, move := range p.Moves {
		if old == nil || old.State != p.State || old.Steps[i] != p.Steps[i] {
			t.evictionsToReview = append(t.evictionsToReview, move.From.Owner)
		}
	}
}

func (s *State) setRepacks(all []*fleet.Repack) {
	s.repacks, s.kept, s.repackNodes = all, queue.NewKept(all), map[string]bool{}
	for _, p := range s.kept.Plans() {
		for _, m := range p.KeptPlaces() {
			s.repackNodes[m.Node] = true
		}
		for _, move := range p.Moves {
			s.repackNodes[move.From.Node] = true
		}
	}
}

func (s *State) restoreRepacks(records *journal.State) {
	progress := map[int64]fleet.RepackProgress{}
	for p := range journal.All[journal.RepackProgress](records) {
		progress[p.Revision] = p.RepackProgress
	}
	var all []*fleet.Repack
	for p := range journal.All[journal.RepackPlan](records) {
		all = append(all, &fleet.Repack{RepackPlan: p.RepackPlan, RepackProgress: progress[p.Revision]})
	}
	slices.SortFunc(all, func(a, b *fleet.Repack) int { return cmp.Compare(a.Revision, b.Revision) })
	s.setRepacks(all)
	s.repackTimer.fire = func(t *Txn) { t.repacksDue = true }
	if s.kept != nil {
		s.timers.set(&s.repackTimer, 0)
	}
}

// noteNodeChanged has the plans that count on a node look at it again.
func (t *Txn) noteNodeChanged(name string) {
	if t.repackNodes[name] {
		t.repacksDue, t.changedRepackNodes = true, append(t.changedRepackNodes, name)
	}
}

// takeAllotment notes that a new reservation has been given what a plan kept for it, or a place as good.
func (t *Txn) takeAllotment(r *fleet.Reservation) {
	own := t.kept.AllotmentFor(r.Key, r.Creator, r.Workload)
	if own == nil {
		return
	}
	t.editRepack(own.Plan, func(p *fleet.Repack) {
		for _, move := range own.Moves {
			p.Steps[move].Arrived = true
		}
		if len(own.Moves) == 0 {
			p.Taken[own.Slot] = true
		}
	})
}

// CompleteMoves is called before some members of a reservation are replaced, and marks as made the moves that they were asked for.
func (t *Txn) CompleteMoves(r *fleet.Reservation, replaced []*fleet.Member) {
	own := t.kept.AllotmentFor(r.Key, r.Creator, nil)
	if own == nil {
		return
	}
	t.editRepack(own.Plan, func(p *fleet.Repack) {
		for _, move := range own.Moves {
			if slices.Contains(replaced, sourceIn(r, p.Moves[move])) {
				p.Steps[move].Left, p.Steps[move].Arrived = t.Now, true
			}
		}
	})
}

// source returns a move's member while that is in its old place, or nil.
func (t *Txn) source(move fleet.PlannedMove) *fleet.Member {
	return sourceIn(t.Reservation(move.From.Owner), move)
}

func sourceIn(r *fleet.Reservation, move fleet.PlannedMove) *fleet.Member {
	if r == nil || r.UID != move.UID {
		return nil
	}
	m, from := r.Member(fleet.RankOf(move.From)), move.From
	// What a kubelet has chosen may be corrected in place, which is no move.
	if m != nil && m.Node == from.Node && (m.Origin != fleet.Granted || m.CPUs.Equal(from.CPUs) && slices.Equal(m.Devices, from.Devices) && slices.Equal(m.NUMA, from.NUMA)) {
		return m
	}
	return nil
}

// moveEviction names a reservation's members that a plan has asked to move. It is nil without any.
func (t *Txn) moveEviction(r *fleet.Reservation) *fleet.Eviction {
	for _, p := range t.kept.Plans() {
		var to []*fleet.Member
		for i, move := range p.Moves {
			if p.Live() && isUnderWay(p.Steps[i]) && sourceIn(r, move) != nil {
				to = append(to, move.To)
			}
		}
		if len(to) == 0 {
			continue
		}
		slices.SortFunc(to, fleet.CompareRanks)
		e := &fleet.Eviction{Reason: fleet.EvictionMoved, For: p.For, ForUID: p.ForUID, To: to}
		for _, m := range to {
			e.Members = append(e.Members, fleet.RankOf(m))
		}
		return e
	}
	return nil
}

func isUnderWay(step fleet.MoveProgress) bool { return !step.Asked.IsZero() && step.Left.IsZero() }

// advanceRepacks takes the steps that the turn's changes, or the time, call for.
func (t *Txn) advanceRepacks() {
	if !t.repacksDue && (len(t.changes) == 0 || !slices.ContainsFunc(t.kept.Plans(), t.waiterIsGone)) {
		return
	}
	next := never
	// Every wait gets a full interval again after a restart, since nobody could answer meanwhile.
	expired := func(since time.Time, interval time.Duration) bool {
		at := max(0, t.clockOf(since)) + interval
		if at > t.clock() {
			next = min(next, at)
		}
		return at <= t.clock()
	}
	for _, p := range t.kept.Plans() {
		t.editRepack(p, func(p *fleet.Repack) {
			t.noteDepartures(p)
			t.endIfDue(p)
			t.askNext(p)
			t.endOverdueWaits(p, expired)
		})
	}
	t.timers.set(&t.repackTimer, next)
	t.repacksDue, t.changedRepackNodes = false, nil
}

func (t *Txn) noteDepartures(p *fleet.Repack) {
	for i, move := range p.Moves {
		step := &p.Steps[i]
		if !p.Live() || !step.Left.IsZero() || t.source(move) != nil {
			continue
		}
		r := t.Reservation(move.From.Owner)
		step.Left = t.Now
		step.Arrived = step.Arrived || r != nil && r.UID == move.UID && r.Member(fleet.RankOf(move.From)) != nil
		step.Lapsed = !step.Arrived && step.Asked.IsZero()
	}
}

func (t *Txn) waiterIsGone(p *fleet.Repack) bool {
	if !p.Live() || p.ForUID == "" {
		return false
	}
	r := t.Reservation(p.For)
	return r == nil || r.UID != p.ForUID || r.State != fleet.Waiting
}

func (t *Txn) endIfDue(p *fleet.Repack) {
	changed := slices.DeleteFunc(p.KeptPlaces(), func(m *fleet.Member) bool { return !slices.Contains(t.changedRepackNodes, m.Node) })
	switch lost := t.lostNode([]*fleet.Repack{p}, changed); {
	case !slices.Contains(p.Taken, false):
		t.enter(p, fleet.RepackDone, "", "")
	case t.epoch.Paused:
		t.enter(p, fleet.RepackFailed, fleet.RepackRestored, "")
	case t.waiterIsGone(p):
		t.enter(p, fleet.RepackCancelled, fleet.RepackWaiterGone, "")
	case lost != "":
		t.enter(p, fleet.RepackFailed, fleet.RepackPlaceLost, lost)
	case p.State == fleet.RepackMoving && !slices.ContainsFunc(p.Steps, func(s fleet.MoveProgress) bool { return s.Left.IsZero() }):
		t.enter(p, fleet.RepackKeeping, "", "")
	}
}

// lostNode returns a node that can no longer hold the plans' destinations and slots, even after
// their moves have left it, or nothing. It looks only at the nodes of some places.
func (t *Txn) lostNode(plans []*fleet.Repack, places []*fleet.Member) string {
	nodes := map[string]*fleet.NodeState{}
	for _, m := range places {
		nodes[m.Node] = t.Node(m.Node)
		if nodes[m.Node] == nil {
			return m.Node
		}
	}
	for _, p := range plans {
		for i, move := range p.Moves {
			if n := nodes[move.From.Node]; n != nil && p.Live() && p.Steps[i].Left.IsZero() && t.source(move) != nil {
				nodes[n.Name] = fit.Evict(n, t.source(move))
			}
		}
	}
	for _, p := range plans {
		for _, m := range p.KeptPlaces() {
			n := nodes[m.Node]
			if n == nil {
				continue
			}
			// What a kubelet would choose depends on the order of events to come, so only its totals are sure.
			if !place.Eligible(&m.Spec().NodeRules, n.Node) || fit.RoomByTotals(n, m.Shape()) == 0 || n.Steerable && fit.AsPlanned(n, m) == nil {
				return m.Node
			}
			nodes[m.Node] = fit.Add(n, m)
		}
	}
	return ""
}

// askNext asks for as many more moves as may be under way, of those that need no earlier one to be made first.
func (t *Txn) askNext(p *fleet.Repack) {
	room := p.Parallel
	for _, step := range p.Steps {
		if isUnderWay(step) {
			room--
		}
	}
	// A move waits for the earlier ones that have yet to leave its destination's node. With rules between pods it waits for all.
	occupied, hasPodRules := map[string]bool{}, false
	for i, move := range p.Moves {
		step := &p.Steps[i]
		if !step.Left.IsZero() {
			continue
		}
		hasPodRules = hasPodRules || !move.From.Spec().PodRules.IsEmpty()
		if p.State == fleet.RepackMoving && room > 0 && step.Asked.IsZero() && !occupied[move.To.Node] && (!hasPodRules || len(occupied) == 0) {
			step.Asked = t.Now
			room--
		}
		occupied[move.From.Node] = true
	}
}

func (t *Txn) endOverdueWaits(p *fleet.Repack, expired func(since time.Time, interval time.Duration) bool) {
	for i, step := range p.Steps {
		switch {
		case p.Live() && isUnderWay(step) && expired(step.Asked, p.Timeout):
			t.enter(p, fleet.RepackFailed, fleet.RepackTimedOut, p.Moves[i].From.Owner.String())
		case p.MoveState(i) == fleet.MoveLeft && expired(step.Left, p.Timeout):
			p.Steps[i].Lapsed = true
		}
	}
	if p.State == fleet.RepackKeeping && expired(p.Since, p.Keep) {
		t.enter(p, fleet.RepackDone, fleet.RepackUnused, "")
	}
}
