package convert

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// mainContainer names the container that the resources shorthand stands for.
const mainContainer = "main"

// shape compiles what a member needs from its node, and normalizes those fields of g.
func shape(g *pb.Group) (*fleet.Shape, error) {
	g.Alignment = cmp.Or(g.GetAlignment(), string(fleet.AlignBestEffort))
	g.Unmodelled = sortedSet(g.Unmodelled)
	spec := fleet.ShapeSpec{Alignment: fleet.Alignment(g.GetAlignment()), WholeCores: g.GetWholeCores(), Unmodelled: g.GetUnmodelled()}
	var errOverhead, errPod, errSelectors, errPairings error
	spec.Overhead, errOverhead = normalizeQuantities("overhead", &g.Overhead)
	spec.PodRequests, errPod = normalizeQuantities("podRequests", &g.PodRequests)
	spec.DeviceSelectors, errSelectors = Each("deviceSelectors", g.GetDeviceSelectors(), MaxResources, deviceSelector)
	spec.Pairings, errPairings = Each("devicePairings", g.GetDevicePairings(), MaxResources, pairing)
	errAlignment := OneOf("alignment", spec.Alignment,
		fleet.AlignNone, fleet.AlignBestEffort, fleet.AlignRestricted, fleet.AlignSingleSocket, fleet.AlignSingleNUMANode)
	if err := cmp.Or(errAlignment, errOverhead, errPod, errSelectors, errPairings, notes("unmodelled", spec.Unmodelled)); err != nil {
		return nil, err
	}
	derive := containersShape
	if len(g.GetResources()) > 0 {
		derive = shorthandShape
	}
	s, err := derive(g, spec)
	if err != nil {
		return nil, err
	}
	return shared(s), checkDeviceRules(s)
}

func normalizeQuantities(field string, quantities *map[string]string) (fleet.Resources, error) {
	if len(*quantities) == 0 {
		return nil, nil
	}
	amounts, err := containerAmounts(*quantities)
	r := fleet.NewResources(amounts)
	*quantities = ResourcesProto(r)
	return r, fleet.Under(field, err)
}

func shorthandShape(g *pb.Group, spec fleet.ShapeSpec) (*fleet.Shape, error) {
	if len(g.GetContainers())+len(g.GetInitContainers()) > 0 {
		return nil, fleet.Invalid("resources", "stands in place of containers and initContainers; give one or the other")
	}
	r, err := normalizeQuantities("resources", &g.Resources)
	if err != nil {
		return nil, err
	}
	if len(r) == 0 {
		g.Containers = []*pb.Container{{Name: mainContainer}}
		return containersShape(g, spec)
	}
	spec.Containers = []fleet.Container{{Name: mainContainer, Requests: r, Limits: r}}
	spec.Guaranteed = true
	return fleet.NewShape(spec), nil
}

func containersShape(g *pb.Group, spec fleet.ShapeSpec) (*fleet.Shape, error) {
	apps, inits := g.GetContainers(), g.GetInitContainers()
	if len(apps) == 0 {
		return nil, fleet.Invalid("", "needs resources or containers")
	}
	if err := fleet.CheckLimit("containers", len(apps)+len(inits), fleet.MaxContainers); err != nil {
		return nil, err
	}
	if len(apps) == 1 {
		apps[0].Name = cmp.Or(apps[0].GetName(), mainContainer)
	}
	if err := cmp.Or(addContainers(&spec, "initContainers", inits, fleet.RoleInit), addContainers(&spec, "containers", apps, fleet.RoleApp)); err != nil {
		return nil, err
	}
	s := fleet.NewShape(spec)
	if c := s.Containers[0]; len(s.Containers) == 1 && c.Name == mainContainer && s.QoS == fleet.Guaranteed &&
		len(s.HostPorts)+len(c.ZeroDevices) == 0 && slices.Equal(c.Requests, c.Limits) {
		g.Resources, g.Containers = ResourcesProto(c.Requests), nil
	}
	return s, nil
}

func addContainers(spec *fleet.ShapeSpec, field string, list []*pb.Container, role fleet.ContainerRole) error {
	for i, c := range list {
		if err := addContainer(spec, c, role); err != nil {
			return fleet.Under(fmt.Sprintf("%s[%d]", field, i), err)
		}
	}
	return nil
}

func addContainer(spec *fleet.ShapeSpec, c *pb.Container, role fleet.ContainerRole) error {
	const always = "Always"
	if len(validation.IsDNS1123Label(c.GetName())) > 0 {
		return fleet.Invalid("name", "%s is not up to 63 lower-case letters, digits or '-'", quoted(c.GetName()))
	}
	if slices.ContainsFunc(spec.Containers, func(other fleet.Container) bool { return other.Name == c.GetName() }) {
		return fleet.Invalid("name", "%q is used twice", c.GetName())
	}
	if err := OneOf("restartPolicy", cmp.Or(c.GetRestartPolicy(), always), always, "OnFailure", "Never"); err != nil {
		return err
	}
	if role == fleet.RoleInit && c.GetRestartPolicy() == always {
		role = fleet.RoleSidecar
	} else {
		c.RestartPolicy = ""
	}
	compiled, err := containerResources(c)
	if err != nil {
		return fleet.Under("resources", err)
	}
	ports, err := Each("ports", c.GetPorts(), MaxTerms, hostPort)
	if err != nil {
		return err
	}
	// A plain init container's ports are free again before the pod runs.
	ports = slices.DeleteFunc(ports, func(p fleet.HostPort) bool { return p.Port == 0 || role == fleet.RoleInit })
	c.Ports = Map(ports, func(p fleet.HostPort) *pb.ContainerPort {
		return &pb.ContainerPort{HostPort: int32(p.Port), HostIp: p.IP, Protocol: p.Protocol}
	})
	spec.HostPorts = append(spec.HostPorts, ports...)
	compiled.Name, compiled.Role = c.GetName(), role
	spec.Containers = append(spec.Containers, compiled)
	return nil
}

func containerResources(c *pb.Container) (out fleet.Container, err error) {
	asked, errRequests := containerAmounts(c.GetResources().GetRequests())
	most, errLimits := containerAmounts(c.GetResources().GetLimits())
	if err := cmp.Or(fleet.Under("requests", errRequests), fleet.Under("limits", errLimits)); err != nil {
		return out, err
	}
	for _, name := range sortedKeys(most) {
		if request, given := asked[name]; !given {
			asked[name] = most[name]
		} else if request > most[name] {
			return out, fleet.Invalid("requests."+name, "%s is more than the limit, %s",
				fleet.FormatQuantity(name, request), fleet.FormatQuantity(name, most[name]))
		}
	}
	// A zero request under a limit stays, or reading it back would copy the limit.
	maps.DeleteFunc(asked, func(name string, value int64) bool { return value == 0 && most[name] == 0 })
	out.Requests, out.Limits = fleet.NewResources(asked), fleet.NewResources(most)
	// A zero limit on a device stays too, since a kubelet aligns the container by it.
	maps.DeleteFunc(most, func(name string, value int64) bool { return value == 0 && !fleet.IsExtended(name) })
	for _, name := range sortedKeys(most) {
		if most[name] == 0 {
			out.ZeroDevices = append(out.ZeroDevices, name)
		}
	}
	c.Resources = nil
	if len(asked)+len(most) > 0 {
		c.Resources = &pb.ResourceRequirements{Requests: AmountsProto(asked), Limits: AmountsProto(most)}
	}
	return out, nil
}

func hostPort(p *pb.ContainerPort) (fleet.HostPort, error) {
	port := fleet.HostPort{IP: p.GetHostIp(), Protocol: cmp.Or(p.GetProtocol(), "TCP"), Port: int(p.GetHostPort())}
	if port.IP == "0.0.0.0" {
		port.IP = ""
	}
	if port.Port < 0 || port.Port > math.MaxUint16 {
		return port, fleet.Invalid("hostPort", "%d is outside 0 to 65535", port.Port)
	}
	return port, cmp.Or(OneOf("protocol", port.Protocol, "TCP", "UDP", "SCTP"), Text("hostIP", port.IP))
}

var closenessNames = []string{
	fleet.SamePCIeSwitch.String(), fleet.SameRootComplex.String(), fleet.SameNUMANode.String(), fleet.SameSocket.String(),
}

func pairing(p *pb.DevicePairing) (fleet.Pairing, error) {
	err := cmp.Or(deviceResource("resource", p.GetResource()), deviceResource("with", p.GetWith()), OneOf("closeness", p.GetCloseness(), closenessNames...))
	if err == nil && p.GetResource() == p.GetWith() {
		err = fleet.Invalid("with", "must differ from resource")
	}
	within := fleet.Closeness(slices.Index(closenessNames, p.GetCloseness()))
	return fleet.Pairing{Resource: p.GetResource(), With: p.GetWith(), Within: within, Required: p.GetRequired()}, err
}

// checkDeviceRules refuses rules that would have no effect, which are likely misspelt.
func checkDeviceRules(s *fleet.Shape) error {
	requested := func(field string, i int, resource string) error {
		if s.Peak.Get(resource) == 0 {
			return fleet.Invalid(fmt.Sprintf(field, i), "the member asks for no %s", resource)
		}
		return nil
	}
	var err error
	for i, d := range s.DeviceSelectors {
		err = cmp.Or(err, requested("deviceSelectors[%d].resource", i, d.Resource))
	}
	for i, p := range s.Pairings {
		err = cmp.Or(err, requested("devicePairings[%d].resource", i, p.Resource), requested("devicePairings[%d].with", i, p.With))
	}
	return err
}
