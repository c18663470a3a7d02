package totals

import (
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// zoneSteps bounds the search for a set of zones. A kubelet aligns on up to 8 unless told otherwise.
const zoneSteps = 20_000

// zoneFit plays the Topology Manager on a node that has totals per NUMA node.
type zoneFit struct {
	shape *fleet.Shape
	zones *fleet.Zones
	// free is parallel to the zones, and shrinks as containers take from it.
	free []fleet.Resources
	// peak is the most that the member has taken from each zone at one time.
	peak []fleet.Resources
	// start is free as it was before the member.
	start  []fleet.Resources
	steps  int
	gaveUp bool
}

func onZones(n *fleet.NodeState, s *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	z := &zoneFit{shape: s, zones: n.Zones, steps: zoneSteps}
	a := fleet.Allocation{Containers: s.BareContainers(), Reached: fleet.AlignNone, Origin: fleet.Predicted, Certainty: fleet.CertaintyNUMATotals}
	if z.zones.Policy == fleet.TopologyNone || z.zones.Policy == "" || len(z.zones.List) == 0 || len(z.zones.List) > fleet.MaxNUMANodes {
		if len(z.zones.List) == 1 {
			a.Reached = fleet.AlignSingleNUMANode
		} else if s.Alignment.Strict() {
			return fleet.Allocation{}, fleet.Unaligned(s.Alignment, "the node's Topology Manager aligns nothing")
		}
		return a, nil
	}
	for zone := range z.zones.List {
		z.start = append(z.start, n.FreeInZone(zone))
	}
	z.free, z.peak = slices.Clone(z.start), make([]fleet.Resources, len(z.start))
	if refusal := z.admit(); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	for i, taken := range z.peak {
		if len(taken) > 0 {
			a.NUMA = append(a.NUMA, z.zones.List[i].NUMA)
			a.Booked = append(a.Booked, fleet.NUMAUse{NUMA: z.zones.List[i].NUMA, Resources: taken})
		}
	}
	if refusal := z.testAlignment(&a); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	return a, nil
}

// aligned returns the part of the requests that the kubelet pins: whole CPUs
// and memory of a Guaranteed pod, and any pod's devices, where zones list them.
func (z *zoneFit) aligned(c *fleet.Container) fleet.Resources {
	return slices.DeleteFunc(slices.Clone(c.Requests), func(a fleet.Amount) bool {
		listed := slices.ContainsFunc(z.zones.List, func(zone fleet.Zone) bool {
			return zone.Capacity.Get(a.Resource) > 0 || zone.Allocatable.Get(a.Resource) > 0 || zone.Available.Get(a.Resource) > 0
		})
		if a.Resource == fleet.ResourceCPU {
			return !listed || z.shape.ExclusiveCPUsOf(c) == 0
		}
		return !listed || fleet.InBytes(a.Resource) && z.shape.QoS != fleet.Guaranteed
	})
}

func (z *zoneFit) alignedPeak() fleet.Resources {
	var peak fleet.Resources
	for _, amount := range z.shape.Peak {
		peak = peak.With(amount.Resource, z.shape.PeakOf(func(c *fleet.Container) int64 { return z.aligned(c).Get(amount.Resource) }))
	}
	return peak
}

func (z *zoneFit) admit() *fleet.Refusal {
	if z.zones.Scope == fleet.ScopePod {
		_, refusal := z.take(z.alignedPeak(), 0)
		return refusal
	}
	// The CPUs and devices that an init container leaves behind bind the next container to its zones.
	var reusable fleet.Resources
	var bound fleet.CellMask
	for i := range z.shape.Containers {
		c := &z.shape.Containers[i]
		need, before := z.aligned(c), slices.Clone(z.free)
		var must fleet.CellMask
		if slices.ContainsFunc(need, func(a fleet.Amount) bool { return !fleet.InBytes(a.Resource) && reusable.Get(a.Resource) > 0 }) {
			must = bound
		}
		set, refusal := z.take(need, must)
		if refusal != nil {
			return refusal
		}
		if c.Role == fleet.RoleInit {
			z.free, reusable, bound = before, reusable.Max(need), bound|set
		} else {
			reusable = reusable.Minus(need)
		}
	}
	return nil
}

// take books a need on the narrowest set of zones that includes must, if the policy admits that.
func (z *zoneFit) take(need fleet.Resources, must fleet.CellMask) (fleet.CellMask, *fleet.Refusal) {
	if len(need) == 0 {
		return 0, nil
	}
	widest := len(z.free)
	switch z.zones.Policy {
	case fleet.TopologySingleNUMANode:
		widest = 1
	case fleet.TopologyRestricted:
		// A set is admitted only if it is the preferred width for every resource.
		widest = z.preferredWidth(need[0])
		for _, amount := range need[1:] {
			if width := z.preferredWidth(amount); width != widest {
				return 0, rejected(amount.Resource, amount.Value, 0, fmt.Sprintf(
					"the restricted policy wants one width for all resources, but %s takes %d NUMA nodes and %s takes %d",
					need[0].Resource, widest, amount.Resource, width))
			}
		}
	}
	set, ok := z.narrowest(need, z.free, must, widest)
	switch {
	case ok:
	case z.zones.Policy == fleet.TopologyBestEffort:
		set = allZones(len(z.free))
	case z.gaveUp:
		return 0, &fleet.Refusal{Cause: fleet.CauseSearchLimit, Message: fmt.Sprintf("gave up searching %d NUMA nodes; it may yet fit", len(z.free))}
	default:
		return 0, z.nearestMiss(need, widest)
	}
	for _, amount := range need {
		for zone := range set.All() {
			part := fleet.Resources{{Resource: amount.Resource, Value: max(0, min(amount.Value, z.free[zone].Get(amount.Resource)))}}
			amount.Value -= part[0].Value
			z.free[zone] = z.free[zone].Minus(part)
			z.peak[zone] = z.peak[zone].Max(z.start[zone].Minus(z.free[zone]))
		}
	}
	return set, nil
}

func allZones(n int) fleet.CellMask { return ^fleet.CellMask(0) >> (fleet.MaxNUMANodes - n) }

// preferredWidth is the fewest zones that could ever hold an amount. The CPU
// and Device Managers judge that by capacity, the Memory Manager by allocatable.
func (z *zoneFit) preferredWidth(amount fleet.Amount) int {
	sizes := make([]int64, len(z.zones.List))
	for i, zone := range z.zones.List {
		sizes[i] = zone.Allocatable.Get(amount.Resource)
		if !fleet.InBytes(amount.Resource) {
			sizes[i] = max(sizes[i], zone.Capacity.Get(amount.Resource))
		}
	}
	_, width := sumLargest(sizes, len(sizes), amount.Value)
	return width
}

// sumLargest adds up the largest sizes until it has enough or has used most of them.
func sumLargest(sizes []int64, most int, enough int64) (sum int64, used int) {
	slices.Sort(sizes)
	for ; used < most && sum < enough; used++ {
		sum += max(0, sizes[len(sizes)-1-used])
	}
	return sum, used
}

// narrowest returns the first set that holds a need, in the kubelet's order: by width, then by mask.
func (z *zoneFit) narrowest(need fleet.Resources, have []fleet.Resources, must fleet.CellMask, widest int) (fleet.CellMask, bool) {
	var extend func(set fleet.CellMask, below, left int) (fleet.CellMask, bool)
	extend = func(set fleet.CellMask, below, left int) (fleet.CellMask, bool) {
		z.steps--
		if z.steps < 0 {
			z.gaveUp = true
			return 0, false
		}
		if left == 0 {
			return set, set&must == must && holds(need, have, set)
		}
		for zone := left - 1; zone < below && !z.gaveUp; zone++ {
			if !holds(need, have, set|allZones(zone+1)) {
				continue
			}
			if found, ok := extend(set|fleet.OneCell(zone), zone, left-1); ok {
				return found, true
			}
		}
		return 0, false
	}
	for width := 1; width <= widest; width++ {
		if set, ok := extend(0, len(have), width); ok {
			return set, true
		}
	}
	return 0, false
}

func holds(need fleet.Resources, have []fleet.Resources, set fleet.CellMask) bool {
	for _, amount := range need {
		for zone := range set.All() {
			amount.Value -= max(0, have[zone].Get(amount.Resource))
		}
		if amount.Value > 0 {
			return false
		}
	}
	return true
}

func (z *zoneFit) nearestMiss(need fleet.Resources, width int) *fleet.Refusal {
	where := "one NUMA node"
	if width > 1 {
		where = fmt.Sprintf("%d NUMA nodes", width)
	}
	for _, amount := range need {
		sizes := make([]int64, len(z.free))
		for i := range z.free {
			sizes[i] = z.free[i].Get(amount.Resource)
		}
		if free, _ := sumLargest(sizes, width, amount.Value); free < amount.Value {
			return rejected(amount.Resource, amount.Value, free, fmt.Sprintf("needs %s on %s under the %s policy; the best has %s free",
				fleet.Describe(amount.Resource, amount.Value), where, z.zones.Policy, fleet.RoundQuantity(amount.Resource, free)))
		}
	}
	return rejected("", 0, 0, fmt.Sprintf("needs %s together on %s under the %s policy; they are free only on different ones", need, where, z.zones.Policy))
}

func rejected(resource string, need, free int64, message string) *fleet.Refusal {
	return &fleet.Refusal{Cause: fleet.CauseAlignment, Resource: resource, Need: need, Free: free, Message: message, KubeletReason: "TopologyAffinityError"}
}

// testAlignment sets what the prediction reaches, and refuses if that is less than the shape asks.
func (z *zoneFit) testAlignment(a *fleet.Allocation) *fleet.Refusal {
	s, peak := z.shape, z.alignedPeak()
	pinned := peak.Get(fleet.ResourceCPU) > 0
	switch {
	case len(z.zones.List) == 1 || pinned && len(a.NUMA) == 1:
		a.Reached = fleet.AlignSingleNUMANode
	case pinned:
		idle := make([]fleet.Resources, len(z.zones.List))
		for i, zone := range z.zones.List {
			idle[i] = zone.Allocatable
		}
		if _, narrower := z.narrowest(peak, idle, 0, len(a.NUMA)-1); !narrower && !z.gaveUp {
			a.Reached = fleet.AlignRestricted
		}
	}
	switch {
	case !s.Alignment.Strict() || a.Reached == fleet.AlignSingleNUMANode || a.Reached == s.Alignment:
		return nil
	case !pinned:
		return fleet.Unaligned(s.Alignment, "the kubelet would not pin its CPUs")
	}
	return fleet.Unaligned(s.Alignment, "the kubelet would use NUMA nodes "+fleet.NewCPUSet(a.NUMA...).String())
}
