package convert

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// MaxWithin bounds the topology levels that a gang or a group can name.
const MaxWithin = 8

// normalizeWorkload checks a request and rewrites it in place, so that all spellings of one workload become one.
// Every function whose name begins with normalize does both for its part.
func normalizeWorkload(w *pb.Workload) error {
	if len(w.GetGroups()) == 0 {
		return fleet.Invalid("groups", "needs at least one group")
	}
	if w.GetStrategy() == string(fleet.StrategyPack) {
		w.Strategy = ""
	}
	if w.GetPreemptionPolicy() == fleet.PreemptLowerPriority {
		w.PreemptionPolicy = ""
	}
	names, members := set[string]{}, 0
	errGroups := checkEach("groups", w.GetGroups(), fleet.MaxGroups, func(g *pb.Group) error {
		g.Name = cmp.Or(g.GetName(), strconv.Itoa(len(names)))
		if !names.add(g.GetName()) {
			return fleet.Invalid("name", "%s is used twice", quoted(g.GetName()))
		}
		err := cmp.Or(Name("name", g.GetName()), normalizeCounts(g), normalizeShape(g), Labels("labels", g.GetLabels()), normalizeRules(g), checkWithin(g.GetWithin()))
		if err == nil && w.GetReclaimable() {
			err = checkReclaimable(g)
		}
		members += int(g.GetCount()) + sparesOf(g)
		return err
	})
	return cmp.Or(errGroups, checkWithin(w.GetWithin()),
		OneOf("strategy", cmp.Or(fleet.Strategy(w.GetStrategy()), fleet.StrategyPack), fleet.StrategyPack, fleet.StrategySpread),
		OneOf("preemptionPolicy", cmp.Or(w.GetPreemptionPolicy(), fleet.PreemptLowerPriority), fleet.PreemptLowerPriority, fleet.PreemptNever),
		fleet.CheckLimit("groups[*].count", members, fleet.MaxMembers))
}

func normalizeCounts(g *pb.Group) error {
	if g.Count == nil {
		g.Count = new(int32(1))
	}
	if g.GetMinCount() == g.GetCount() {
		g.MinCount = nil
	}
	switch count, least, size := g.GetCount(), g.GetMinCount(), g.GetSlices().GetSize(); {
	case count < 0:
		return fleet.Invalid("count", "must not be negative")
	case count > fleet.MaxMembers:
		return fleet.CheckLimit("count", int(count), fleet.MaxMembers)
	case g.MinCount != nil && (least < 1 || least > count):
		return fleet.Invalid("minCount", "%d is outside 1 to count, which is %d", least, count)
	case g.GetSpares() < 0 || g.GetSpares() > fleet.MaxMembers:
		return cmp.Or(NotNegative("spares", g.GetSpares()), fleet.CheckLimit("spares", int(g.GetSpares()), fleet.MaxMembers))
	case g.GetSpares() > 0 && g.MinCount != nil:
		return fleet.Invalid("spares", "cannot go with minCount, since an elastic group runs on all that it gets")
	case g.GetSlices() == nil:
		return nil
	case size < 1:
		return fleet.Invalid("slices.size", "must be at least 1")
	}
	return LabelKey("slices.topologyKey", g.GetSlices().GetTopologyKey())
}

// sparesOf counts the spares of all a group's slices.
func sparesOf(g *pb.Group) int {
	count := int(g.GetCount())
	size := max(1, cmp.Or(int(g.GetSlices().GetSize()), count))
	return (count + size - 1) / size * int(g.GetSpares())
}

func checkWithin(list []*pb.Within) error {
	keys := set[string]{}
	return checkEach("within", list, MaxWithin, func(w *pb.Within) error {
		if !keys.add(w.GetTopologyKey()) {
			return fleet.Invalid("topologyKey", "%q is listed twice", w.GetTopologyKey())
		}
		return LabelKey("topologyKey", w.GetTopologyKey())
	})
}

func normalizeShape(g *pb.Group) error {
	g.Alignment = cmp.Or(g.GetAlignment(), string(fleet.AlignBestEffort))
	g.Unmodelled = sortedSet(g.Unmodelled)
	err := cmp.Or(
		OneOf("alignment", fleet.Alignment(g.GetAlignment()),
			fleet.AlignNone, fleet.AlignBestEffort, fleet.AlignRestricted, fleet.AlignSingleSocket, fleet.AlignSingleNUMANode),
		normalizeQuantities("overhead", &g.Overhead),
		normalizeQuantities("podRequests", &g.PodRequests),
		checkEach("deviceSelectors", g.GetDeviceSelectors(), MaxResources, normalizeDeviceSelector),
		checkEach("devicePairings", g.GetDevicePairings(), MaxResources, checkPairing),
		checkNotes("unmodelled", g.GetUnmodelled()),
		normalizeHardware(g),
		normalizeContainers(g),
		normalizeClaims(g),
	)
	if err != nil {
		return err
	}
	return cmp.Or(checkDevicesAreRequested(g), checkCacheWays(g))
}

func normalizeHardware(g *pb.Group) error {
	g.LinkedDevices = sortedSet(g.LinkedDevices)
	return cmp.Or(
		OneOf("cpuKind", cmp.Or(fleet.CPUKind(g.GetCpuKind()), fleet.CPUPerformance), fleet.CPUPerformance, fleet.CPUEfficiency, fleet.CPUIsolated),
		OneOf("memoryKind", cmp.Or(fleet.MemoryKind(g.GetMemoryKind()), fleet.MemoryDRAM), fleet.MemoryDRAM, fleet.MemoryExpansion),
		checkEach("linkedDevices", g.GetLinkedDevices(), MaxResources, func(resource string) error { return checkDeviceResource("", resource) }),
		fleet.Under("deviceMemory", normalizeDeviceMemory(g.GetDeviceMemory())),
	)
}

func normalizeDeviceMemory(quantities map[string]string) error {
	if err := fleet.CheckLimit("", len(quantities), MaxResources); err != nil {
		return err
	}
	for _, resource := range sortedKeys(quantities) {
		bytes, err := Quantity(fleet.ResourceMemory, quantities[resource])
		if err := cmp.Or(checkDeviceResource("", resource), fleet.Under(resource, err)); err != nil {
			return err
		}
		if bytes < fleet.MinDeviceMemory {
			return fleet.Invalid(resource, "%s is less than 1Mi; gibibytes are written as in 20Gi", quoted(quantities[resource]))
		}
		quantities[resource] = fleet.FormatBytes(bytes)
	}
	return nil
}

func normalizeQuantities(field string, quantities *map[string]string) error {
	if len(*quantities) == 0 {
		return nil
	}
	amounts, err := containerAmounts(*quantities)
	*quantities = ResourcesProto(fleet.NewResources(amounts))
	return fleet.Under(field, err)
}

// normalizeContainers leaves either the resources shorthand or containers, and the shorthand where both would mean the same.
func normalizeContainers(g *pb.Group) error {
	if len(g.GetResources()) > 0 {
		if len(g.GetContainers())+len(g.GetInitContainers()) > 0 {
			return fleet.Invalid("resources", "stands in place of containers and initContainers; give one or the other")
		}
		if err := normalizeQuantities("resources", &g.Resources); err != nil || len(g.GetResources()) > 0 {
			return err
		}
		g.Containers = []*pb.Container{{}} // The shorthand asked only for zeros.
	}
	apps, inits := g.GetContainers(), g.GetInitContainers()
	if len(apps) == 0 && len(g.GetDeviceMemory())+len(g.GetClaims()) > 0 {
		apps = []*pb.Container{{}}
		g.Containers = apps
	}
	if len(apps) == 0 {
		return fleet.Invalid("", "needs resources or containers")
	}
	if len(apps) == 1 {
		apps[0].Name = cmp.Or(apps[0].GetName(), mainContainer)
	}
	names := set[string]{}
	err := cmp.Or(
		fleet.CheckLimit("containers", len(apps)+len(inits), fleet.MaxContainers),
		checkEach("initContainers", inits, fleet.MaxContainers, func(c *pb.Container) error { return normalizeContainer(c, true, names) }),
		checkEach("containers", apps, fleet.MaxContainers, func(c *pb.Container) error { return normalizeContainer(c, false, names) }),
	)
	if err == nil && len(apps)+len(inits) == 1 && equalsShorthand(apps[0]) {
		g.Resources, g.Containers = apps[0].GetResources().GetRequests(), nil
	}
	return err
}

// equalsShorthand reports whether a container is what the shorthand stands for: Guaranteed, named main and without ports.
func equalsShorthand(c *pb.Container) bool {
	requests, limits := c.GetResources().GetRequests(), c.GetResources().GetLimits()
	return c.GetName() == mainContainer && len(c.GetPorts()) == 0 &&
		maps.Equal(requests, limits) && limits[fleet.ResourceCPU] != "" && limits[fleet.ResourceMemory] != ""
}

func normalizeContainer(c *pb.Container, isInit bool, names set[string]) error {
	if len(validation.IsDNS1123Label(c.GetName())) > 0 {
		return fleet.Invalid("name", "%s is not up to 63 lower-case letters, digits or '-'", quoted(c.GetName()))
	}
	if !names.add(c.GetName()) {
		return fleet.Invalid("name", "%q is used twice", c.GetName())
	}
	err := cmp.Or(
		OneOf("restartPolicy", cmp.Or(c.GetRestartPolicy(), restartAlways), restartAlways, "OnFailure", "Never"),
		fleet.Under("resources", normalizeRequirements(c)),
		checkEach("ports", c.GetPorts(), MaxTerms, normalizePort),
	)
	isSidecar := isInit && c.GetRestartPolicy() == restartAlways
	if !isSidecar {
		c.RestartPolicy = ""
	}
	// A plain init container's ports are free again before the pod runs.
	c.Ports = slices.DeleteFunc(c.Ports, func(p *pb.ContainerPort) bool { return p.GetHostPort() == 0 || isInit && !isSidecar })
	return err
}

func normalizeRequirements(c *pb.Container) error {
	requests, errRequests := containerAmounts(c.GetResources().GetRequests())
	limits, errLimits := containerAmounts(c.GetResources().GetLimits())
	if err := cmp.Or(fleet.Under("requests", errRequests), fleet.Under("limits", errLimits)); err != nil {
		return err
	}
	for _, name := range sortedKeys(limits) {
		if request, given := requests[name]; !given {
			requests[name] = limits[name]
		} else if request > limits[name] {
			return fleet.Invalid("requests."+name, "%s is more than the limit, %s", fleet.FormatQuantity(name, request), fleet.FormatQuantity(name, limits[name]))
		}
	}
	// A zero request under a limit stays, or normalizing again would copy the limit to it.
	maps.DeleteFunc(requests, func(name string, value int64) bool { return value == 0 && limits[name] == 0 })
	// A zero limit on a device stays too, since a kubelet aligns the container by it.
	maps.DeleteFunc(limits, func(name string, value int64) bool { return value == 0 && !fleet.IsExtended(name) })
	c.Resources = nil
	if len(requests)+len(limits) > 0 {
		c.Resources = &pb.ResourceRequirements{Requests: AmountsProto(requests), Limits: AmountsProto(limits)}
	}
	return nil
}

func normalizePort(p *pb.ContainerPort) error {
	p.ContainerPort, p.Name = 0, "" // They do not affect placement.
	p.Protocol = cmp.Or(p.GetProtocol(), "TCP")
	if p.GetHostIp() == "0.0.0.0" {
		p.HostIp = ""
	}
	if p.GetHostPort() < 0 || p.GetHostPort() > math.MaxUint16 {
		return fleet.Invalid("hostPort", "%d is outside 0 to 65535", p.GetHostPort())
	}
	return cmp.Or(OneOf("protocol", p.GetProtocol(), "TCP", "UDP", "SCTP"), Text("hostIP", p.GetHostIp()))
}

func checkPairing(p *pb.DevicePairing) error {
	err := cmp.Or(checkDeviceResource("resource", p.GetResource()), checkDeviceResource("with", p.GetWith()), OneOf("closeness", p.GetCloseness(), closenessNames...))
	if err == nil && p.GetResource() == p.GetWith() {
		return fleet.Invalid("with", "must differ from resource")
	}
	return err
}

func normalizeDeviceSelector(s *pb.DeviceSelector) error {
	return cmp.Or(
		checkDeviceResource("resource", s.GetResource()),
		checkAttributes("matchAttributes", s.GetMatchAttributes()),
		checkEach("matchExpressions", s.GetMatchExpressions(), MaxTerms, func(r *pb.Requirement) error {
			if err := normalizeRequirement(r, allOperators); err != nil || !comparesNumbers(fleet.Operator(r.GetOperator())) {
				return err
			}
			bound, err := Quantity(fleet.ResourceMemory, r.GetValues()[0])
			r.Values = []string{fleet.FormatBytes(bound)}
			return fleet.Under("values[0]", err)
		}),
	)
}

// checkDevicesAreRequested refuses selectors, pairings and links that would have no effect, since they are likely misspelt.
func checkDevicesAreRequested(g *pb.Group) error {
	if len(g.GetDeviceSelectors())+len(g.GetDevicePairings())+len(g.GetLinkedDevices()) == 0 {
		return nil
	}
	peak := shapeOf("", g, false).Peak
	requested := func(field, resource string) error {
		if peak.Get(resource) == 0 {
			return fleet.Invalid(field, "the member asks for no %s", resource)
		}
		return nil
	}
	return cmp.Or(
		checkEach("deviceSelectors", g.GetDeviceSelectors(), MaxResources, func(s *pb.DeviceSelector) error { return requested("resource", s.GetResource()) }),
		checkEach("linkedDevices", g.GetLinkedDevices(), MaxResources, func(resource string) error { return requested("", resource) }),
		checkEach("devicePairings", g.GetDevicePairings(), MaxResources, func(p *pb.DevicePairing) error {
			return cmp.Or(requested("resource", p.GetResource()), requested("with", p.GetWith()))
		}),
	)
}
