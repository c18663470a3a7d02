package ledger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// Agreement returns how predictions of kubelets have fared.
func (l *Ledger) Agreement() Agreement { return l.scorecard.read() }

func (w podWriter) score(r *Reservation, outcome Outcome, message string) {
	w.scorecard.record(outcome, Drift{Key: r.PodKey(), Node: r.Members[0].Node, Message: message, Time: w.now})
}

func (w podWriter) scoreRejection(r *Reservation, reason string) {
	switch m := r.Members[0]; {
	case reason == "":
	case m.Origin == fleet.Predicted:
		w.score(r, OutcomeRejectedUnexpectedly, "predicted to fit, but rejected with "+reason)
	case rejectionForeseen(m) != "":
		w.score(r, OutcomeRejectedAsPredicted, "")
	}
}

func (w podWriter) scoreAdmission(r *Reservation, n *fleet.Node, observed *fleet.Allocation) {
	m := r.Members[0]
	if why := rejectionForeseen(m); why != "" {
		w.score(r, OutcomeAdmittedUnexpectedly, "admitted, although predicted to be rejected with "+why)
	}
	if m.Origin != fleet.Predicted || n.Machine == nil {
		return
	}
	outcome := OutcomeExact
	for i, c := range m.Shape().Containers {
		want, got := m.Containers[i], observed.Containers[i]
		if c.Role == fleet.RoleInit && len(got.MemoryNUMA) == 0 {
			want.MemoryNUMA = nil // It has run, and its memory is released.
		}
		if a, b := footprint(n.Machine, want), footprint(n.Machine, got); a != b {
			w.score(r, OutcomeElsewhere, fmt.Sprintf("container %s was predicted to get %s, but got %s", c.Name, a, b))
			return
		}
		if !want.CPUs.Equal(got.CPUs) || slices.ContainsFunc(want.Devices, func(g fleet.DeviceGrant) bool { return !slices.Contains(got.Devices, g) }) {
			outcome = OutcomeEquivalent
		}
	}
	w.score(r, outcome, "")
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
