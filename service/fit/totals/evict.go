package totals

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// ZonesWithout returns a node's zones as they would be reported once some of its
// members had left. It returns the node's own where that changes nothing.
//
// A zone's availability includes what imported pods hold, but not which pod is in
// which zone. So the pods are dealt to the zones in a way that agrees with what is
// in use, and those that leave go to the fullest zones that they can be in, where
// they make the least room.
func ZonesWithout(n *fleet.NodeState, gone []*fleet.Member) *fleet.Zones {
	d := deal{steps: zoneSteps}
	var staying []fleet.Resources
	for _, m := range n.Members {
		held := (&zoneFit{shape: m.Shape(), zones: n.Zones}).alignedPeak()
		switch {
		case m.Origin != fleet.Observed || len(m.Booked) > 0 || len(held) == 0:
		case slices.Contains(gone, m):
			d.pods = append(d.pods, held)
		default:
			staying = append(staying, held)
		}
	}
	if len(d.pods) == 0 {
		return n.Zones
	}
	zones := *n.Zones
	zones.List = slices.Clone(zones.List)
	for _, zone := range zones.List {
		d.available, d.unexplained = append(d.available, zone.Available), append(d.unexplained, zone.Allocatable.Minus(zone.Available))
	}
	d.leaving = len(d.pods)
	d.pods = append(d.pods, staying...)
	if !d.from(0) {
		d.freeWhatIsCertain()
	}
	for i := range zones.List {
		zones.List[i].Available = d.available[i]
	}
	return &zones
}

// A deal gives each pod one zone.
type deal struct {
	// pods are what each holds of the zones. The first leaving of them leave.
	pods    []fleet.Resources
	leaving int
	// By zone: what is available, and what is in use by no pod dealt so far.
	available, unexplained []fleet.Resources
	steps                  int
}

// from deals the pods from one on. If it cannot, it changes nothing.
func (d *deal) from(next int) bool {
	if next == len(d.pods) {
		return true
	}
	pod := d.pods[next]
	scarcest := pod[0].Resource
	if at := slices.IndexFunc(pod, func(a fleet.Amount) bool { return fleet.IsExtended(a.Resource) }); at >= 0 {
		scarcest = pod[at].Resource
	}
	var zones []int
	for zone := range d.available {
		if holds(pod, d.unexplained, fleet.OneCell(zone)) {
			zones = append(zones, zone)
		}
	}
	slices.SortStableFunc(zones, func(a, b int) int { return cmp.Compare(d.available[a].Get(scarcest), d.available[b].Get(scarcest)) })
	for _, zone := range zones {
		d.steps--
		if d.steps < 0 {
			return false
		}
		available, unexplained := d.available[zone], d.unexplained[zone]
		d.unexplained[zone] = unexplained.Minus(pod)
		if next < d.leaving {
			d.available[zone] = available.Plus(pod)
		}
		if d.from(next + 1) {
			return true
		}
		d.available[zone], d.unexplained[zone] = available, unexplained
	}
	return false
}

// freeWhatIsCertain is for pods that span zones. It gives each zone back what the others could not have held.
func (d *deal) freeWhatIsCertain() {
	var freed, inUse fleet.Resources
	for _, pod := range d.pods[:d.leaving] {
		freed = freed.Plus(pod)
	}
	for _, used := range d.unexplained {
		inUse = inUse.Plus(used)
	}
	for zone, used := range d.unexplained {
		for _, amount := range freed {
			here := used.Get(amount.Resource)
			amount.Value = max(0, min(here, amount.Value-(inUse.Get(amount.Resource)-here)))
			d.available[zone] = d.available[zone].Plus(fleet.Resources{amount})
		}
	}
}
