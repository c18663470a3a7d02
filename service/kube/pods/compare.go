package pods

import (
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Agreement returns how predictions of kubelets have fared.
func (p *Tracker) Agreement() Agreement { return p.scorecard.read() }

func (t podTxn) score(m *fleet.Member, outcome Outcome, message string) {
	t.tracker.scorecard.record(outcome, Drift{Key: KeyOf(m), Node: m.Node, Message: message, Time: t.Now})
	if !outcome.Agrees() {
		t.tracker.logger.Warn("a kubelet did not do as predicted", "pod", KeyOf(m).String(), "node", m.Node, "difference", message)
	}
}

func (t podTxn) scoreRejection(m *fleet.Member, reason string) {
	switch {
	case reason == "":
	case m.Origin == fleet.Predicted:
		t.score(m, OutcomeRejectedUnexpectedly, "predicted to fit, but rejected with "+reason)
	case rejectionForeseen(m) != "":
		t.score(m, OutcomeRejectedAsPredicted, "")
	}
}

// scoreArrivals takes the members as they were before the observation that is now recorded.
func (t podTxn) scoreArrivals(node string, arrivals []*fleet.Member, seen map[memberID]bool) {
	n := t.Node(node)
	for _, expected := range arrivals {
		got := t.current(expected)
		var outcome Outcome
		var message string
		switch why := rejectionForeseen(expected); {
		case why != "":
			outcome, message = OutcomeAdmittedUnexpectedly, "admitted, although predicted to be rejected with "+why
		case expected.Origin == fleet.Predicted:
			outcome, message = comparePlaces(n.Machine, &expected.Allocation, got)
		default:
			continue
		}
		if !outcome.Agrees() && t.rightInHindsight(n, got, arrivals, seen) {
			outcome = OutcomeTiming
		}
		t.score(got, outcome, message)
	}
}

// rightInHindsight predicts again from what the observation shows. Two things
// stay unknown, and both ways are tried for each: whether the pods that are
// gone had left by then, and whether those that were sent later came first.
func (t podTxn) rightInHindsight(n *fleet.NodeState, got *fleet.Member, arrivals []*fleet.Member, seen map[memberID]bool) bool {
	var gone, sentLater []*fleet.Member
	for _, m := range n.Members {
		switch {
		case m == got || m.Origin == fleet.Predicted:
			n = fit.Remove(n, m)
		case !seen[idOf(m)] && t.Reservation(m.Owner).Manager != fleet.ManagerKubelet:
			gone = append(gone, m)
		case slices.ContainsFunc(arrivals, func(other *fleet.Member) bool {
			return idOf(other) == idOf(m) && t.Reservation(m.Owner).CreateRevision >= t.Reservation(got.Owner).CreateRevision
		}):
			sentLater = append(sentLater, m)
		}
	}
	for _, absent := range [][]*fleet.Member{slices.Concat(gone, sentLater), gone, sentLater, nil} {
		then := n
		for _, m := range absent {
			then = fit.Remove(then, m)
		}
		if predicted, refusal := forecast(then, got.Shape()); refusal == nil {
			if outcome, _ := comparePlaces(n.Machine, &predicted, got); outcome.Agrees() {
				return true
			}
		}
	}
	return false
}

func comparePlaces(machine *fleet.Machine, predicted *fleet.Allocation, observed *fleet.Member) (outcome Outcome, difference string) {
	outcome = OutcomeExact
	for i, c := range observed.Shape().Containers {
		want, got := predicted.Containers[i], observed.Containers[i]
		if c.Role == fleet.RoleInit && len(got.MemoryNUMA) == 0 {
			want.MemoryNUMA = nil // It has run, and its memory is released.
		}
		if a, b := footprint(machine, want), footprint(machine, got); a != b {
			return OutcomeElsewhere, fmt.Sprintf("container %s was predicted to get %s, but got %s", c.Name, a, b)
		}
		if !want.CPUs.Equal(got.CPUs) || slices.ContainsFunc(want.Devices, func(g fleet.DeviceGrant) bool { return !slices.Contains(got.Devices, g) }) {
			outcome = OutcomeEquivalent
		}
	}
	return outcome, ""
}

// footprint says how much a container has on which NUMA nodes, without ids.
func footprint(m *fleet.Machine, c fleet.ContainerAllocation) string {
	var units []string
	for id := range c.CPUs.All() {
		cpu, _ := m.CPU(id)
		units = append(units, fmt.Sprintf("CPUs on NUMA %d", cpu.NUMA))
	}
	for _, grant := range c.Devices {
		where := "unknown"
		if device, ok := m.DeviceIndex(grant.DeviceRef); ok && len(m.Devices[device].NUMA) > 0 {
			where = idList(m.Devices[device].NUMA)
		}
		units = append(units, grant.Resource+" on NUMA "+where)
	}
	slices.Sort(units)
	var parts []string
	for len(units) > 0 {
		count := 1
		for count < len(units) && units[count] == units[0] {
			count++
		}
		parts, units = append(parts, fmt.Sprintf("%d %s", count, units[0])), units[count:]
	}
	if len(c.MemoryNUMA) > 0 {
		parts = append(parts, "memory on NUMA "+idList(c.MemoryNUMA))
	}
	if parts == nil {
		return "nothing of its own"
	}
	return strings.Join(parts, ", ")
}

func idList(ids []int) string { return fleet.NewCPUSet(ids...).String() }
