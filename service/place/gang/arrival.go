package gang

import (
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// NoteArrivalOrder marks the members whose kubelet would choose otherwise, or
// reject one, if they reached it in another order than they were placed in.
// They must be off the fleet, and have their final ranks.
//
// The prediction covers holds by itself. It takes active members to be running,
// which those of one new gang cannot yet be.
func NoteArrivalOrder(x *index.Index, placed []*fleet.Member) {
	bySlot := map[int][]*fleet.Member{}
	for _, m := range placed {
		if slot, _ := x.Slot(m.Node); !m.Held && x.At(slot).Kubelet != nil {
			bySlot[slot] = append(bySlot[slot], m)
		}
	}
	for slot, members := range bySlot {
		if !orderMatters(x.At(slot), members) {
			continue
		}
		names := make([]string, len(members))
		for i, m := range members {
			names[i] = m.Spec().Name + "/" + strconv.Itoa(m.Index)
		}
		caveat := fleet.NewReason(fleet.ReasonGangArrivalOrder, strings.Join(names, ", "))
		for _, m := range members {
			m.Caveats = append(slices.Clip(m.Caveats), caveat)
			if m.Certainty == fleet.CertaintyExact || m.Certainty == fleet.CertaintyDeviceChoice {
				m.Certainty = fleet.CertaintyTiming
			}
		}
	}
}

// orderMatters admits the members again as holds, for which every order is tried.
func orderMatters(n *fleet.NodeState, members []*fleet.Member) bool {
	if !slices.ContainsFunc(members, func(m *fleet.Member) bool { return m.Shape().Key != members[0].Shape().Key }) {
		return false
	}
	for _, m := range members {
		if a, refusal := fit.Member(n, m.Shape(), fit.Preference{}); refusal != nil || a.Certainty == fleet.CertaintyTiming {
			return true
		}
		held := *m
		held.Held = true
		n = fit.Add(n, &held)
	}
	return false
}
