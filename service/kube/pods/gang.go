package pods

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// Assign says which pods are to have some members of a reservation, given as
// they were last seen. A nil pod takes a member away from the one that it has.
// It passes over a member that has moved, or has got another pod or been bound meanwhile.
func (p *Tracker) Assign(ctx context.Context, by ledger.Caller, ref ledger.Ref, to map[*fleet.Member]*fleet.Pod) (result *fleet.Reservation, err error) {
	err = p.write(ctx, by, func(t podTxn) error {
		r, err := t.Find(ref)
		if err != nil {
			return err
		}
		var changed []*fleet.Member
		for seen, pod := range to {
			at, found := slices.BinarySearchFunc(r.Members, seen, fleet.CompareRanks)
			if !found || r.Members[at].Node != seen.Node || r.Members[at].Pod != seen.Pod || r.Members[at].Held != seen.Held {
				continue
			}
			next := t.vacated(r.Members[at])
			next.Pod = pod
			changed = append(changed, next)
		}
		if len(changed) > 0 {
			t.Save(r, r.WithMembers(changed...), journal.CauseSynced)
		}
		result = t.Current(t.Reservation(r.Key))
		return nil
	})
	return result, err
}

// gangMemberOf returns the member of a gang that a pod has on the node where it is, or was, bound.
func (t podTxn) gangMemberOf(p *Pod) *fleet.Member {
	for _, m := range t.MembersOn(p.Node) {
		if m.Pod != nil && m.Pod.UID == p.UID && t.Reservation(m.Owner).IsPodGang() {
			return m
		}
	}
	return nil
}

// syncMember follows a gang's pod. The first that is bound confirms the gang's hold.
func (t podTxn) syncMember(m *fleet.Member, p *Pod) {
	switch {
	case p.Pending:
	case p.Ended:
		t.scoreRejection(m, p.Rejection)
		t.vacate(m)
	case m.Held || m.Terminating != p.Terminating:
		bound, r, before := new(*m), t.Reservation(m.Owner), t.Node(m.Node)
		bound.Held, bound.Terminating = false, p.Terminating
		next, cause := r.WithMembers(bound), journal.CauseSynced
		if r.State == fleet.Held {
			next, cause = next.Confirmed(), journal.CauseConfirmed
		}
		t.Save(r, next, cause)
		if before != nil && m.Certainty == fleet.CertaintyObserved {
			t.SetMemoryGroups(m.Node, before.MemoryGroups)
		}
	}
}

func (t podTxn) vacate(m *fleet.Member) {
	if r := t.Reservation(m.Owner); m.Pod != nil {
		t.Save(r, r.WithMembers(t.vacated(m)), journal.CauseSynced)
	}
}

// vacated returns a member without its pod. It keeps its room for the pod's
// successor, but a kubelet will choose the CPUs and devices for that afresh.
func (t podTxn) vacated(m *fleet.Member) *fleet.Member {
	t.forget(m)
	next := new(*m)
	next.Pod, next.Held, next.Terminating = nil, true, false
	switch n := t.Node(m.Node); {
	case n == nil:
	case n.NRI() && (m.Origin == fleet.Granted || isPinned(&m.Allocation)):
		t.MarkNodeDirty(m.Node)
		next.Allocation = forSuccessor(n.Node, m.Allocation)
		next.Origin = fleet.Granted
	case m.Origin == fleet.Observed:
		t.MarkNodeDirty(m.Node)
		if predicted, refusal := forecast(fit.Remove(n, m), m.Shape()); refusal == nil {
			next.Allocation, next.Claims = predicted, m.Claims
		} else {
			next.Origin, next.Certainty = fleet.Predicted, fleet.CertaintyTiming
		}
	}
	return next
}
