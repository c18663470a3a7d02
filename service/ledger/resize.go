package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Resize drops, adds or replaces members in one commit, and moves no other. If
// any of it cannot be done, nothing is.
func (l *Ledger) Resize(ctx context.Context, by Caller, ask ResizeRequest) (r *fleet.Reservation, warnings []string, err error) {
	// Counts can refill a rank that Drop has emptied, which replaces its member.
	if ask.RequestID == "" && (len(ask.Replace) > 0 || len(ask.Drop) > 0 && len(ask.Counts) > 0) {
		return nil, nil, fleet.Invalid("requestId", "is required with replace, and with drop and counts together, or a retry would move the members again")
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

// changeFor turns a request's names into the reservation's members and groups.
func changeFor(r *fleet.Reservation, ask *ResizeRequest) (change place.Change, err error) {
	drop, errDrop := ranksOf(r.Workload, "drop", ask.Drop)
	replace, errReplace := ranksOf(r.Workload, "replace", ask.Replace)
	if err := cmp.Or(errDrop, errReplace); err != nil {
		return change, err
	}
	change = place.Change{Members: r.Members, Counts: map[int]int{}, Avoid: slices.Clone(ask.ReplaceNodes)}
	for group := range r.Workload.Groups {
		if count, given := ask.Counts[r.Workload.Groups[group].Name]; given {
			change.Counts[group] = count
		}
	}
	for _, m := range r.Members {
		switch {
		case drop[rankOf(m)]:
			change.Drop = append(change.Drop, m)
		case replace[rankOf(m)]:
			change.Replace, change.Avoid = append(change.Replace, m), append(change.Avoid, m.Node)
			delete(replace, rankOf(m))
		case slices.Contains(ask.ReplaceNodes, m.Node) || ask.ReplaceDegraded && len(m.Degraded) > 0:
			change.Replace = append(change.Replace, m)
		}
	}
	for i, ref := range ask.Replace {
		if group, _ := convert.GroupIndex(r.Workload, ref.Group); replace[rank{group, ref.Index}] {
			return change, fleet.Invalid(fmt.Sprintf("replace[%d]", i), "group %q has no member %d that stays", r.Workload.Groups[group].Name, ref.Index)
		}
	}
	return change, nil
}

func ranksOf(w *fleet.Workload, field string, refs []MemberRef) (map[rank]bool, error) {
	ranks := map[rank]bool{}
	for i, ref := range refs {
		group, err := convert.GroupIndex(w, ref.Group)
		if err = cmp.Or(err, convert.NotNegative("index", ref.Index)); err != nil {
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
	message := convert.WorkloadProto(w)
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		at := slices.IndexFunc(w.Groups, func(g fleet.Group) bool { return g.Name == name })
		if at < 0 {
			return nil, fleet.Invalid("counts", "the workload has no group %.64q", name)
		}
		if err := cmp.Or(convert.NotNegative(name, counts[name]), fleet.CheckLimit(name, counts[name], fleet.MaxMembers)); err != nil {
			return nil, fleet.Under("counts", err)
		}
		group := message.GetGroups()[at]
		if group.Count = new(int32(counts[name])); group.GetMinCount() > group.GetCount() {
			group.MinCount = nil
		}
	}
	resized, err := convert.Workload(w.Namespace, message)
	if err == nil && resized.Encoded == w.Encoded {
		return w, nil
	}
	return resized, fleet.Under("counts", err)
}

func (t *txn) resize(ctx context.Context, old *fleet.Reservation, ask *ResizeRequest, retry *request) (*fleet.Reservation, []string, error) {
	w, errCounts := withCounts(old.Workload, ask.Counts)
	change, errChange := changeFor(old, ask)
	if err := cmp.Or(errCounts, errChange); err != nil {
		return nil, nil, err
	}
	resized := t.fleet.Resize(ctx, place.Request{Workload: w, Owner: old.Key, Held: old.State == fleet.Held}, change)
	if err := cmp.Or(t.checkFits(ctx, place.Answer{NoFit: resized.NoFit}), t.checkResized(old, &resized)); err != nil {
		return nil, nil, err
	}
	if w == old.Workload && len(resized.Members)+len(resized.Removed) == 0 {
		t.rememberUnchanged(retry, old)
		return old, []string{"nothing was changed: the request names no member to replace or drop, and no new count"}, nil
	}
	next, removed := withWorkload(old, w), map[*fleet.Member]bool{}
	for _, m := range resized.Removed {
		t.removeMember(m)
		removed[m] = true
	}
	next.Members = slices.DeleteFunc(slices.Clone(old.Members), func(m *fleet.Member) bool { return removed[m] })
	if w != old.Workload {
		next = t.editMembers(next, func(m *fleet.Member) { m.Workload = w })
	}
	for _, m := range resized.Members {
		t.addMember(m)
	}
	next.Members = append(next.Members, resized.Members...)
	slices.SortFunc(next.Members, compareRanks)
	t.remember(retry, t.save(old, next, CauseResized))
	return t.settled(next), resized.Warnings, nil
}

func (t *txn) checkResized(old *fleet.Reservation, resized *place.Answer) error {
	switch {
	case len(resized.Members) == 0 && len(resized.Removed) == len(old.Members):
		return fleet.Invalid("", "no member would be left; release the reservation instead")
	case len(resized.Members) == 0:
		return nil
	}
	if over := t.checkQuota(old.Namespace, requested(resized.Members).Minus(requested(resized.Removed))); over != nil {
		return over
	}
	return t.checkGranting()
}
