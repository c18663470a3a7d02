package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/wire"
)

// Resize drops, adds or replaces members in one commit, and moves no other. If
// any of it cannot be done, nothing is.
func (l *Ledger) Resize(ctx context.Context, by Caller, ask ResizeRequest) (r *Reservation, warnings []string, err error) {
	if len(ask.Replace) > 0 && ask.RequestID == "" {
		return nil, nil, fleet.Invalid("requestId", "is required with replace, or a retry would move the members again")
	}
	retry := newRequest(ask.Key, ask.RequestID, fmt.Sprint("resize", ask.UID, ask.Counts, ask.Replace, ask.Drop, ask.ReplaceNodes, ask.ReplaceDegraded))
	var at int64
	var workload *fleet.Workload
	err = l.write(ctx, by, func(t *txn) error {
		at = t.revision
		if err := t.checkFresh(retry); err != nil {
			return err
		}
		old, err := t.find(ask.Ref)
		if err == nil {
			workload = old.Workload
			r, warnings, err = t.resize(ctx, old, &ask, retry)
		}
		return err
	})
	repeated, isRepeat := errors.AsType[*repeatedError](err)
	switch {
	case err == nil:
		return r, warnings, nil
	case isRepeat:
		r, err = l.answerAgain(ctx, by, ask.Key, retry, repeated.revision)
		return r, nil, err
	case errors.Is(err, errNotLive):
		return nil, nil, l.explainEnded(ctx, by, ask.Ref, at)
	}
	l.noteRefusal(by, ask.Key, workload, err)
	return nil, nil, err
}

type rank struct{ group, index int }

func rankOf(m *fleet.Member) rank { return rank{m.Group, m.Index} }

// resizePlan says what becomes of each member.
type resizePlan struct {
	workload *fleet.Workload
	kept     []*fleet.Member
	dropped  []*fleet.Member
	replaced []*fleet.Member
	added    []rank
}

func planResize(r *Reservation, ask *ResizeRequest) (*resizePlan, error) {
	drop, errDrop := ranksOf(r.Workload, "drop", ask.Drop)
	replace, errReplace := ranksOf(r.Workload, "replace", ask.Replace)
	w, errCounts := withCounts(r.Workload, ask.Counts)
	if err := cmp.Or(errDrop, errReplace, errCounts); err != nil {
		return nil, err
	}
	p := &resizePlan{workload: w}
	sizes, staying := make([]int, len(w.Groups)), map[rank]bool{}
	for _, m := range r.Members {
		if drop[rankOf(m)] || sizes[m.Group] == w.Groups[m.Group].Count {
			p.dropped = append(p.dropped, m)
			continue
		}
		sizes[m.Group]++
		staying[rankOf(m)] = true
		if replace[rankOf(m)] || slices.Contains(ask.ReplaceNodes, m.Node) || ask.ReplaceDegraded && len(m.Degraded) > 0 {
			p.replaced = append(p.replaced, m)
		} else {
			p.kept = append(p.kept, m)
		}
	}
	for i, ref := range ask.Replace {
		if group, _ := wire.GroupIndex(w, ref.Group); !staying[rank{group, ref.Index}] {
			return nil, fleet.Invalid(fmt.Sprintf("replace[%d]", i), "group %q has no member %d that stays", w.Groups[group].Name, ref.Index)
		}
	}
	// New members take the lowest free ranks. A rank that this call drops is not
	// among them, so that repeating the call drops nothing more.
	for group := range w.Groups {
		count, given := ask.Counts[w.Groups[group].Name]
		for index := 0; given && sizes[group] < count; index++ {
			if free := (rank{group, index}); !staying[free] && !drop[free] {
				p.added = append(p.added, free)
				sizes[group]++
			}
		}
	}
	if len(p.kept)+len(p.replaced)+len(p.added) == 0 {
		return nil, fleet.Invalid("", "no member would be left; release the reservation instead")
	}
	return p, nil
}

func ranksOf(w *fleet.Workload, field string, refs []MemberRef) (map[rank]bool, error) {
	ranks := map[rank]bool{}
	for i, ref := range refs {
		group, err := wire.GroupIndex(w, ref.Group)
		if err = cmp.Or(err, wire.NotNegative("index", ref.Index)); err != nil {
			return nil, fleet.Under(fmt.Sprintf("%s[%d]", field, i), err)
		}
		ranks[rank{group, ref.Index}] = true
	}
	return ranks, nil
}

// withCounts returns the workload with new sizes for some groups.
func withCounts(w *fleet.Workload, counts map[string]int) (*fleet.Workload, error) {
	if len(counts) == 0 {
		return w, nil
	}
	message := wire.WorkloadProto(w)
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		at := slices.IndexFunc(w.Groups, func(g fleet.Group) bool { return g.Name == name })
		if at < 0 {
			return nil, fleet.Invalid("counts", "the workload has no group %.64q", name)
		}
		if err := cmp.Or(wire.NotNegative(name, counts[name]), fleet.CheckLimit(name, counts[name], fleet.MaxMembers)); err != nil {
			return nil, fleet.Under("counts", err)
		}
		group := message.GetGroups()[at]
		if group.Count = new(int32(counts[name])); group.GetMinCount() > group.GetCount() {
			group.MinCount = nil
		}
	}
	resized, err := wire.Workload(w.Namespace, message)
	if err == nil && resized.Source == w.Source {
		return w, nil
	}
	return resized, fleet.Under("counts", err)
}

func (t *txn) resize(ctx context.Context, old *Reservation, ask *ResizeRequest, retry *request) (*Reservation, []string, error) {
	p, err := planResize(old, ask)
	if err != nil {
		return nil, nil, err
	}
	if p.workload == old.Workload && len(p.dropped)+len(p.replaced)+len(p.added) == 0 {
		t.rememberUnchanged(retry, old)
		return old, nil, nil
	}
	for _, m := range slices.Concat(p.dropped, p.replaced) {
		t.removeMember(m)
	}
	next := old.withWorkload(p.workload)
	if next.Members = p.kept; p.workload != old.Workload {
		next = t.editMembers(next, func(m *fleet.Member) { m.Workload = p.workload })
	}
	var answer place.Answer
	if len(p.replaced)+len(p.added) > 0 {
		if answer, err = t.refill(ctx, next, p, ask.ReplaceNodes); err != nil {
			return nil, nil, err
		}
	}
	for _, m := range answer.Members {
		t.addMember(m)
	}
	next.Members = slices.Concat(next.Members, answer.Members)
	slices.SortFunc(next.Members, compareRanks)
	t.remember(retry, t.save(old, next, CauseResized))
	return t.settled(next), answer.Warnings, nil
}

// refill finds places for the replaced and added members, beside those that r keeps.
func (t *txn) refill(ctx context.Context, r *Reservation, p *resizePlan, avoid []string) (answer place.Answer, err error) {
	if err := t.checkGranting(); err != nil {
		return answer, err
	}
	more := fleet.Resources{}.Minus(requested(p.dropped))
	for _, added := range p.added {
		more = more.Plus(p.workload.Groups[added.group].Shape.Peak)
	}
	if over := t.checkQuota(r.Namespace, more); over != nil {
		return answer, over
	}
	answer = t.placeBeside(ctx, r, p, avoid)
	return answer, t.checkFits(ctx, answer)
}
