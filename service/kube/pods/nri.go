package pods

import (
	"slices"
	"strconv"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// On an NRI node a pod's CPUs and memory nodes are the ledger's to choose, and the agent's report does not
// replace them. It says which devices the kubelet picked, and how the agent has fared in keeping the pins.

// PinGaps counts the times that a container was found outside its CPUs or memory nodes, since the ledger was opened.
func (p *Tracker) PinGaps() int64 { return p.pinGaps.Load() }

func (t podTxn) observeNRI(seen Observation) (warnings []string) {
	seen = t.withoutFinished(seen)
	last := &lastObservation{bootID: seen.BootID, pods: seen.Pods, pinned: seen.Pinned}
	t.remember(seen.Node, last)
	members := slices.DeleteFunc(t.podsOn(seen.Node), func(m *fleet.Member) bool { return m.Pod == nil })
	known := map[fleet.Key]bool{}
	for _, m := range members {
		if _, found := last.find(KeyOf(m), kubeletUID(m)); found {
			known[KeyOf(m)] = true
		}
	}
	warnings = t.recordUntracked(seen.Node, slices.DeleteFunc(slices.Clone(seen.Pods), func(p ObservedPod) bool { return p.Name == "" || known[p.Key] }))
	t.settle(last, members...)
	return warnings
}

// addToNRINode records a pod that was bound without a hold. Until the agent has
// reported, nothing is chosen for it, since it may have pins that nobody here knows of.
func (t podTxn) addToNRINode(r *fleet.Reservation) {
	m := r.Members[0]
	t.endUntracked(m)
	n, last := t.Node(m.Node), t.tracker.observations[m.Node]
	m.Allocation = fit.Observed(n, m.Shape(), nil)
	t.Save(nil, r, journal.CauseSynced)
	if !n.Unobserved() && last != nil && last.bootID == n.Status.ObservedBootID {
		t.settle(last, m)
	}
}

// forSuccessor returns the place that a gang's member keeps for its next pod, whose devices the kubelet will pick afresh.
func forSuccessor(n *fleet.Node, a fleet.Allocation) fleet.Allocation {
	a.Caveats = slices.DeleteFunc(slices.Clone(a.Caveats), func(r fleet.Reason) bool {
		return r.Code == fleet.ReasonRanUnpinned || r.Code == fleet.ReasonUnpinned || r.Code == fleet.ReasonPluginPickedOtherwise
	})
	fit.MarkProvisional(n, &a)
	return a
}

// settle takes each step for all the members before the next, so that nothing is chosen before all that is held is known.
func (t podTxn) settle(last *lastObservation, members ...*fleet.Member) {
	for _, step := range []func(*fleet.Member, *lastObservation) fleet.Allocation{t.adopt, t.placeLate, t.followPlugins, t.makeWay, t.showGaps} {
		for _, m := range members {
			m = t.current(m)
			if a := step(m, last); a.Certainty != m.Certainty || !sameHoldings(&a, &m.Allocation) || !slices.EqualFunc(a.Caveats, m.Caveats, fleet.Reason.Equal) {
				t.reallocate(m, a)
			}
		}
	}
}

func isPinned(a *fleet.Allocation) bool {
	return !a.CPUs.IsEmpty() || slices.ContainsFunc(a.Containers, func(c fleet.ContainerAllocation) bool { return len(c.MemoryNUMA) > 0 })
}

func (s *lastObservation) pinsOf(m *fleet.Member) (PinnedPod, bool) {
	if at := slices.IndexFunc(s.pinned, func(p PinnedPod) bool { return p.UID == kubeletUID(m) }); at >= 0 {
		return s.pinned[at], true
	}
	return PinnedPod{}, false
}

// adopt records what a pod without a granted place has: its plugins' devices, and the pins that it got from a store that has been lost.
func (t podTxn) adopt(m *fleet.Member, last *lastObservation) fleet.Allocation {
	n, a := t.Node(m.Node), m.Allocation
	if m.Origin == fleet.Granted {
		return a
	}
	if pins, kept := last.pinsOf(m); kept && !isPinned(&a) && pins.CPUs.IsSubsetOf(n.FreeCPUs()) {
		a = fit.Observed(n, m.Shape(), pins.Containers)
		a.CPUs, a.Claims = a.CPUs.Union(pins.CPUs), m.Claims
	}
	if containers, seen := last.find(KeyOf(m), kubeletUID(m)); seen {
		a = fit.WithPicked(n.Node, a, containers)
		a.Certainty = fleet.CertaintyObserved
	}
	return a
}

// placeLate chooses for a pod of our own scheduler that was bound without a hold, as happens while the server
// is away and ignorable. Any other pod that would have had pins is marked, so that it never shares in silence.
func (t podTxn) placeLate(m *fleet.Member, _ *lastObservation) fleet.Allocation {
	a := m.Allocation
	if m.Origin == fleet.Granted || isPinned(&a) || !m.Shape().Pinned() {
		return a
	}
	if t.Reservation(m.Owner).Steered != nil && !m.Terminating {
		if granted, refusal := fit.Around(fit.Remove(t.Node(m.Node), m), m.Shape(), a); refusal == nil {
			return granted
		}
	}
	if caveat := fleet.NewReason(fleet.ReasonNotSteered); !slices.ContainsFunc(a.Caveats, caveat.Equal) {
		a.Caveats = append(slices.Clip(a.Caveats), caveat)
	}
	return a
}

func (t podTxn) followPlugins(m *fleet.Member, last *lastObservation) fleet.Allocation {
	containers, seen := last.find(KeyOf(m), kubeletUID(m))
	if !seen || !fit.Provisional(m) {
		return m.Allocation
	}
	a, _ := fit.FollowPlugins(t.Node(m.Node), m, containers)
	return a
}

// makeWay gives other devices to a pod on its way, where the plugin has picked its devices for another.
func (t podTxn) makeWay(m *fleet.Member, _ *lastObservation) fleet.Allocation {
	n := t.Node(m.Node)
	if !fit.Provisional(m) || !slices.ContainsFunc(n.Members, func(other *fleet.Member) bool { return other != m && collide(m, other) }) {
		return m.Allocation
	}
	if a, refusal := fit.Around(fit.Remove(n, m), m.Shape(), fit.WithPicked(n.Node, m.Allocation, nil)); refusal == nil {
		return a
	}
	return m.Allocation
}

// showGaps keeps a caveat for each container that has run off its pins, and another, which degrades the member, while it still does.
func (t podTxn) showGaps(m *fleet.Member, last *lastObservation) fleet.Allocation {
	a := m.Allocation
	pins, _ := last.pinsOf(m)
	a.Caveats = slices.DeleteFunc(slices.Clone(a.Caveats), func(r fleet.Reason) bool { return r.Code == fleet.ReasonUnpinned })
	var failures []fleet.Reason
	for _, gap := range pins.Gaps {
		if !slices.ContainsFunc(a.Containers, func(c fleet.ContainerAllocation) bool { return c.Name == gap.Container }) {
			continue
		}
		if gap.Failure != "" {
			failures = append(failures, fleet.NewReason(fleet.ReasonUnpinned, gap.Container, gap.Failure))
		}
		shown, at := 0, slices.IndexFunc(a.Caveats, func(r fleet.Reason) bool { return r.Code == fleet.ReasonRanUnpinned && r.Args[0] == gap.Container })
		if at >= 0 {
			shown, _ = strconv.Atoi(a.Caveats[at].Args[1]) // It was written just below.
		}
		if gap.Count <= shown {
			continue
		}
		if at < 0 {
			at, a.Caveats = len(a.Caveats), append(a.Caveats, fleet.Reason{})
		}
		a.Caveats[at] = fleet.NewReason(fleet.ReasonRanUnpinned, gap.Container, strconv.Itoa(gap.Count))
		t.tracker.pinGaps.Add(int64(gap.Count - shown))
		t.tracker.logger.Warn("a container has run outside its CPUs or memory nodes", "pod", KeyOf(m).String(), "container", gap.Container, "node", m.Node)
	}
	a.Caveats = append(a.Caveats, failures...)
	return a
}
