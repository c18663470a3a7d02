package fleet

import "slices"

// Nominated reports whether the member is a pod that kube-scheduler has nominated
// to its node, usually after evicting others for it, but has not yet bound.
func (m *Member) Nominated() bool {
	return slices.ContainsFunc(m.Caveats, func(r Reason) bool { return r.Code == ReasonNominated })
}

// Nominated reports whether the reservation stands for a nominated pod.
func (r *Reservation) Nominated() bool { return len(r.Members) == 1 && r.Members[0].Nominated() }

// YieldsTo reports whether the member is a nominated pod whose room a workload may
// take. As in kube-scheduler, that is the pod itself or one of higher priority.
func (m *Member) YieldsTo(owner Key, w *Workload) bool {
	return m.Nominated() && (m.Owner == owner || m.Workload.Priority < w.Priority)
}
