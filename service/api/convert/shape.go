package convert

import (
	"slices"
	"strconv"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
)

const (
	// mainContainer names the container that the resources shorthand stands for.
	mainContainer = "main"
	// restartAlways makes an init container a sidecar.
	restartAlways = "Always"
)

// shapeOf builds what a member of a normalized group needs from its node.
func shapeOf(namespace string, g *pb.Group, reclaimable bool) *fleet.Shape {
	spec := fleet.ShapeSpec{
		Alignment: fleet.Alignment(g.GetAlignment()), WholeCores: g.GetWholeCores(), Unmodelled: g.GetUnmodelled(),
		Overhead: resourcesOf(g.GetOverhead()), PodRequests: resourcesOf(g.GetPodRequests()),
		DeviceSelectors: Map(g.GetDeviceSelectors(), deviceSelectorOf), Pairings: Map(g.GetDevicePairings(), pairingOf),
		WholeL3: g.GetWholeL3(), CPUKind: fleet.CPUKind(g.GetCpuKind()), MemoryKind: fleet.MemoryKind(g.GetMemoryKind()),
		LinkedDevices: g.GetLinkedDevices(), DeviceMemory: deviceMemoryOf(g.GetDeviceMemory()),
		Claims:    Map(g.GetClaims(), func(c *pb.Claim) fleet.Claim { return dra.Compile(namespace, c) }),
		CacheWays: int(g.GetCacheWays()), Reclaimable: reclaimable,
	}
	if shorthand := resourcesOf(g.GetResources()); len(shorthand) > 0 {
		spec.Containers = []fleet.Container{{Name: mainContainer, Requests: shorthand, Limits: shorthand}}
		spec.Guaranteed = true
	}
	for i, c := range slices.Concat(g.GetInitContainers(), g.GetContainers()) {
		spec.Containers = append(spec.Containers, containerOf(c, i < len(g.GetInitContainers())))
		spec.HostPorts = append(spec.HostPorts, Map(c.GetPorts(), hostPortOf)...)
	}
	shape := fleet.NewShape(spec)
	return shapes.get(shape.Key, func() *fleet.Shape { return shape })
}

// deviceMemoryOf reads quantities of bytes, although their resources are devices.
func deviceMemoryOf(quantities map[string]string) fleet.Resources {
	bytes := map[string]int64{}
	for resource, quantity := range quantities {
		bytes[resource] = amountOf(fleet.ResourceMemory, quantity)
	}
	return fleet.NewResources(bytes)
}

func containerOf(c *pb.Container, isInit bool) fleet.Container {
	limits := amountsOf(c.GetResources().GetLimits())
	out := fleet.Container{Name: c.GetName(), Role: fleet.RoleApp, Requests: resourcesOf(c.GetResources().GetRequests()), Limits: fleet.NewResources(limits)}
	switch {
	case isInit && c.GetRestartPolicy() == restartAlways:
		out.Role = fleet.RoleSidecar
	case isInit:
		out.Role = fleet.RoleInit
	}
	for _, name := range sortedKeys(limits) {
		if limits[name] == 0 {
			out.ZeroDevices = append(out.ZeroDevices, name)
		}
	}
	return out
}

func hostPortOf(p *pb.ContainerPort) fleet.HostPort {
	return fleet.HostPort{IP: p.GetHostIp(), Protocol: p.GetProtocol(), Port: int(p.GetHostPort())}
}

// closenessNames is indexed by fleet.Closeness.
var closenessNames = []string{
	fleet.SamePCIeSwitch.String(), fleet.SameRootComplex.String(), fleet.SameNUMANode.String(), fleet.SameSocket.String(),
}

func pairingOf(p *pb.DevicePairing) fleet.Pairing {
	within := fleet.Closeness(max(0, slices.Index(closenessNames, p.GetCloseness())))
	return fleet.Pairing{Resource: p.GetResource(), With: p.GetWith(), Within: within, Required: p.GetRequired()}
}

func deviceSelectorOf(s *pb.DeviceSelector) fleet.DeviceSelector {
	expressions := Map(s.GetMatchExpressions(), requirementOf)
	for i, r := range expressions {
		if comparesNumbers(r.Operator) {
			// The bound is written as a quantity, such as 40Gi, and attributes are plain integers.
			expressions[i].Values = Map(r.Values, func(bound string) string { return strconv.FormatInt(amountOf(fleet.ResourceMemory, bound), 10) })
		}
	}
	return fleet.DeviceSelector{Resource: s.GetResource(), Attributes: selectorOf(equalities(s.GetMatchAttributes()), expressions)}
}
