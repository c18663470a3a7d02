package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
)

// MemberRef names one member of a reservation. An empty group is the first.
type MemberRef struct {
	Group string
	Index int
}

// ResizeRequest drops, adds or replaces members.
type ResizeRequest struct {
	ledger.Ref
	// Counts gives new sizes by group name.
	Counts          map[string]int
	Replace, Drop   []MemberRef
	ReplaceNodes    []string
	ReplaceDegraded bool
	// ReplaceEvicted replaces the members that a drain or a repacking plan has asked to move. In a gang of pods those are the ones whose pods have gone.
	ReplaceEvicted bool
	// MoveSlices lets a slice that cannot be repaired in its domain move whole.
	MoveSlices bool
	RequestID  string
	// Workload, if set, takes the place of the reservation's. It has the same groups, and those that keep members have the same shapes.
	Workload *fleet.Workload
	// Nodes limits where new members go. Empty is every node.
	Nodes []string
}

// Resize drops, adds or replaces members in one commit, and moves no other. If
// any of it cannot be done, nothing is.
func (s *Scheduler) Resize(ctx context.Context, by ledger.Caller, ask ResizeRequest) (r *fleet.Reservation, warnings []string, err error) {
	// Counts can refill a rank that Drop has emptied, which replaces its member.
	if ask.RequestID == "" && (len(ask.Replace) > 0 || len(ask.Drop) > 0 && len(ask.Counts) > 0) {
		return nil, nil, fleet.Invalid("requestId", "is required with replace, and with drop and counts together, or a retry would move the members again")
	}
	work := &resizeTask{ask: ask}
	if ask.RequestID != "" {
		// The digests are stored, so what goes into them must not change.
		content := fmt.Sprint("resize", ask.UID, ask.Counts, ask.Replace, ask.Drop, ask.ReplaceNodes, ask.ReplaceDegraded)
		if ask.ReplaceEvicted || ask.MoveSlices {
			content += fmt.Sprint(ask.ReplaceEvicted, ask.MoveSlices)
		}
		work.request = &journal.Request{ID: fleet.DigestOf(ask.Namespace, ask.RequestID), Content: fleet.DigestOf(ask.Name, content)}
	}
	err = s.run(ctx, by, largeWrite, work)
	if work.old != nil {
		s.noteOutcome(by, ask.Key, work.old.Workload, err)
	}
	if err != nil {
		r, err = s.answerRepeated(ctx, by, ask.Key, err)
		return r, nil, err
	}
	return work.result, work.warnings, nil
}

type resizeTask struct {
	ask     ResizeRequest
	request *journal.Request

	// old, nominees, account and granting are as of the last prepare.
	old      *fleet.Reservation
	nominees []*fleet.Member
	account  quota.Account
	granting error
	// workload has the new counts.
	workload *fleet.Workload

	result   *fleet.Reservation
	warnings []string
}

func (r *resizeTask) prepare(t *ledger.Txn) (done, planVoid bool, err error) {
	if err := t.CheckFresh(r.request); err != nil {
		return false, false, err
	}
	old, err := t.Find(r.ask.Ref)
	if err == nil {
		err = ledger.CheckGranted(old)
	}
	if err != nil {
		return false, false, err
	}
	nominees := t.NomineesYieldingTo(fleet.Key{}, old.Workload)
	planVoid = r.old == nil || r.old.Revision != old.Revision || !slices.Equal(nominees, r.nominees)
	r.nominees = nominees
	r.old, r.account, r.granting = old, t.Account(old.Namespace), t.CheckGranting()
	return false, planVoid, nil
}

func (r *resizeTask) solve(ctx context.Context, s *solver, line *queue.Status, budget *place.Budget) (place.Answer, error) {
	counts := r.countsWithSpares()
	w, errCounts := cmp.Or(r.ask.Workload, r.old.Workload).WithCounts(counts)
	change, errChange := r.change(counts)
	if err := cmp.Or(fleet.Under("counts", errCounts), errChange); err != nil {
		return place.Answer{}, err
	}
	r.workload = w
	growth := queue.Newcomer{Account: r.account, Priority: w.Priority, ByUser: r.old.ByUser, Creator: r.old.Creator}
	// A hold can be renewed, so only active work is sure to end in time.
	if r.old.State == fleet.Active {
		growth.End = r.old.End(time.Now())
	}
	if len(change.Destinations) > 0 {
		growth.Key = r.old.Key
	}
	s.bind(line, growth)
	request := place.Request{Workload: w, Owner: r.old.Key, Held: r.old.State == fleet.Held || r.old.IsPodGang(), Nodes: r.ask.Nodes, Without: r.nominees, Budget: budget}
	plan := s.Resize(ctx, request, change)
	if r.overQuota(plan) != nil && slices.ContainsFunc(plan.Members, (*fleet.Member).Spare) {
		change.NoNewSpares = true // A repair must not fail for want of quota for a spare.
		plan = s.Resize(ctx, request, change)
	}
	return plan, nil
}

// countsWithSpares returns the request's counts, which are of workers, as the groups have theirs.
func (r *resizeTask) countsWithSpares() map[string]int {
	counts := maps.Clone(r.ask.Counts)
	for _, g := range r.old.Workload.Groups {
		if workers, given := counts[g.Name]; given {
			counts[g.Name] = g.CountFor(workers)
		}
	}
	return counts
}

// change turns the request's names into the reservation's members and groups.
func (r *resizeTask) change(counts map[string]int) (place.Change, error) {
	ask, w := &r.ask, r.old.Workload
	drop, errDrop := ranksOf(w, "drop", ask.Drop)
	replace, errReplace := ranksOf(w, "replace", ask.Replace)
	if err := cmp.Or(errDrop, errReplace); err != nil {
		return place.Change{}, err
	}
	change := place.Change{Members: r.old.Members, Counts: map[int]int{}, Avoid: slices.Clone(ask.ReplaceNodes), MoveSlices: ask.MoveSlices}
	evicted := map[fleet.Rank]bool{}
	if e := r.old.Eviction; e != nil && ask.ReplaceEvicted {
		if r.old.MustLeave() {
			return change, fleet.Invalid("replaceEvicted", "the reservation is %s, so no other place will do; release it", e.Reason)
		}
		change.Destinations = e.To
		for _, at := range e.Members {
			evicted[at] = !r.old.IsPodGang() || r.old.Member(at).Held
		}
	}
	for group := range w.Groups {
		if count, given := counts[w.Groups[group].Name]; given {
			change.Counts[group] = count
		}
	}
	replacedNodes := slices.Sorted(slices.Values(ask.ReplaceNodes))
	for _, m := range r.old.Members {
		at := fleet.RankOf(m)
		_, onReplacedNode := slices.BinarySearch(replacedNodes, m.Node)
		switch _, dropped := drop[at]; {
		case dropped:
			change.Drop = append(change.Drop, m)
		case replace[at] > 0:
			change.Replace, change.Avoid = append(change.Replace, m), append(change.Avoid, m.Node)
			delete(replace, at)
		case onReplacedNode || evicted[at] || ask.ReplaceDegraded && len(m.Degraded) > 0:
			change.Replace = append(change.Replace, m)
		}
	}
	if len(replace) > 0 {
		first := slices.MinFunc(slices.Collect(maps.Keys(replace)), func(a, b fleet.Rank) int { return replace[a] - replace[b] })
		return change, fleet.Invalid(fmt.Sprintf("replace[%d]", replace[first]-1), "group %q has no member %d that stays", w.Groups[first.Group].Name, ask.Replace[replace[first]-1].Index)
	}
	return change, nil
}

// ranksOf returns the ranks that refs name, each with its position in the list plus one.
func ranksOf(w *fleet.Workload, field string, refs []MemberRef) (map[fleet.Rank]int, error) {
	ranks := map[fleet.Rank]int{}
	for i, ref := range refs {
		group := slices.IndexFunc(w.Groups, func(g fleet.Group) bool { return ref.Group == "" || g.Name == ref.Group })
		if group < 0 {
			return nil, fleet.Invalid(fmt.Sprintf("%s[%d].group", field, i), "the workload has no group %.64q", ref.Group)
		}
		index := w.Groups[group].IndexOf(ref.Index)
		if w.Groups[group].IsSpare(index) {
			index = -1 // The rank is past the last worker's.
		}
		ranks[fleet.Rank{Group: group, Index: index}] = i + 1
	}
	return ranks, nil
}

func (r *resizeTask) commit(t *ledger.Txn, plan place.Answer) error {
	if err := r.check(plan); err != nil {
		return err
	}
	if r.workload == r.old.Workload && len(plan.Members)+len(plan.Removed) == 0 {
		t.RememberUnchanged(r.request, r.old)
		r.result, r.warnings = r.old, []string{"nothing was changed: the request names no member to replace or drop, and no new count"}
		return nil
	}
	next := new(*r.old)
	next.Members = slices.DeleteFunc(slices.Clone(r.old.Members), func(m *fleet.Member) bool {
		_, removed := slices.BinarySearchFunc(plan.Removed, m, fleet.CompareRanks)
		return removed
	})
	if r.workload != r.old.Workload {
		next = next.EditMembers(func(m *fleet.Member) { m.Workload = r.workload })
		next.Workload = r.workload
	}
	next.Members = append(next.Members, plan.Members...)
	slices.SortFunc(next.Members, fleet.CompareRanks)
	// A degraded member that is placed again on its own node loses its mark, which may still be due.
	for _, m := range plan.Removed {
		if len(m.Degraded) > 0 {
			t.MarkNodeDirty(m.Node)
		}
	}
	if r.ask.ReplaceEvicted {
		t.CompleteMoves(r.old, plan.Removed)
	}
	t.Remember(r.request, t.Save(r.old, next, journal.CauseResized))
	r.result, r.warnings = t.Current(next), plan.Warnings
	return nil
}

func (r *resizeTask) check(plan place.Answer) error {
	stays := func(m *fleet.Member) bool {
		_, removed := slices.BinarySearchFunc(plan.Removed, m, fleet.CompareRanks)
		return !removed && !m.Spare()
	}
	switch {
	case !slices.ContainsFunc(r.old.Members, stays) && !slices.ContainsFunc(plan.Members, func(m *fleet.Member) bool { return !m.Spare() }):
		return fleet.Invalid("", "no member would be left; release the reservation instead")
	case len(plan.Members) == 0:
		return nil
	}
	if over := r.overQuota(plan); over != nil {
		return over
	}
	return r.granting
}

func (r *resizeTask) overQuota(plan place.Answer) *quota.ExceededError {
	return r.account.Check(quota.Charge(r.old, plan.Members).Minus(quota.Charge(r.old, plan.Removed)))
}
