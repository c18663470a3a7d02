package fleettest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// Shape describes containers, separated by "|". Each is a list of words:
//
//	cpu=4 memory=8Gi gpu=500m   requests and limits; a missing memory is 1Mi
//	burstable                   requests only, and no memory unless given
//	init, sidecar               the role; these must come before the apps
//	name=app                    by default "main", or c0, c1 … if there are several
//
// These words may stand in any container and concern the whole shape:
//
//	single-numa-node            or another alignment
//	whole-cores  port=80  model=a100
//	whole-l3  cpu-kind=performance  memory-kind=dram  linked  gpu-memory=20Gi
//	ways=2  reclaimable
//	pair=pcie-switch            a NIC for each GPU; "pcie-switch?" only prefers it
func Shape(spec string) *fleet.Shape {
	shape, parts := parseShape(spec)
	for _, w := range parts {
		w.finish()
	}
	return shape
}

func parseShape(text string) (*fleet.Shape, []*words) {
	var spec fleet.ShapeSpec
	var parts []*words
	for part := range strings.SplitSeq(text, "|") {
		w := parseWords(part)
		name := "main"
		if strings.Contains(text, "|") {
			name = "c" + strconv.Itoa(len(parts))
		}
		spec.Containers, parts = append(spec.Containers, container(w, name)), append(parts, w)
		readShapeWords(w, &spec)
	}
	return fleet.NewShape(spec), parts
}

func container(w *words, name string) fleet.Container {
	c := fleet.Container{Name: name, Requests: w.resources()}
	if w.flag("name") {
		c.Name = w.text("name")
	}
	if !w.flag("burstable") {
		c.Requests = c.Requests.Max(fleet.Resources{{Resource: fleet.ResourceMemory, Value: 1 << 20}})
		c.Limits = c.Requests
	}
	switch {
	case w.flag("init"):
		c.Role = fleet.RoleInit
	case w.flag("sidecar"):
		c.Role = fleet.RoleSidecar
	}
	return c
}

var alignments = []fleet.Alignment{fleet.AlignNone, fleet.AlignBestEffort, fleet.AlignRestricted, fleet.AlignSingleSocket, fleet.AlignSingleNUMANode}

func readShapeWords(w *words, spec *fleet.ShapeSpec) {
	for _, alignment := range alignments {
		if w.flag(string(alignment)) {
			spec.Alignment = alignment
		}
	}
	spec.WholeCores = w.flag("whole-cores") || spec.WholeCores
	spec.Guaranteed = w.flag("guaranteed") || spec.Guaranteed
	spec.WholeL3 = w.flag("whole-l3") || spec.WholeL3
	spec.CPUKind = cmp.Or(spec.CPUKind, fleet.CPUKind(w.text("cpu-kind")))
	spec.MemoryKind = cmp.Or(spec.MemoryKind, fleet.MemoryKind(w.text("memory-kind")))
	spec.CacheWays = w.number("ways", spec.CacheWays)
	spec.Reclaimable = w.flag("reclaimable") || spec.Reclaimable
	if w.flag("linked") {
		spec.LinkedDevices = []string{GPU}
	}
	if w.flag("gpu-memory") {
		spec.DeviceMemory = fleet.Resources{{Resource: GPU, Value: quantity(fleet.ResourceMemory, w.text("gpu-memory"))}}
	}
	if w.flag("port") {
		spec.HostPorts = append(spec.HostPorts, fleet.HostPort{Protocol: "TCP", Port: w.number("port", 0)})
	}
	if w.flag("model") {
		spec.DeviceSelectors = append(spec.DeviceSelectors, fleet.DeviceSelector{Resource: GPU, Attributes: Selector(fleet.AttributeModel + "=" + w.text("model"))})
	}
	if w.flag("pair") {
		name, preferred := strings.CutSuffix(w.text("pair"), "?")
		within := fleet.SamePCIeSwitch
		for within.String() != name {
			within++
		}
		spec.Pairings = append(spec.Pairings, fleet.Pairing{Resource: GPU, With: NIC, Within: within, Required: !preferred})
	}
}

// Selector reads conditions such as "app=web tier=a,b".
func Selector(spec string) fleet.Selector {
	var s fleet.Selector
	for word := range strings.FieldsSeq(spec) {
		key, values, _ := strings.Cut(word, "=")
		s.Requirements = append(s.Requirements, fleet.Requirement{Key: key, Operator: fleet.OpIn, Values: strings.Split(values, ",")})
	}
	return s
}

// Workload describes groups, separated by ";", and the gang's topology keys.
// A key that ends in "?" is only preferred. A group is a Shape, whose first
// container can also have these words:
//
//	4x min=2             count and minCount
//	within=rack,zone?    the group's own topology keys
//	slices=8@rack        slices of 8 members, each in one rack
//	on=rack=r1           a node selector
//	app=web              the members' label
//	priority=5           the workload's priority
func Workload(spec string, within ...string) *fleet.Workload {
	w := &fleet.Workload{Namespace: fleet.DefaultNamespace, Within: parseWithin(within), Encoded: fmt.Sprint(spec, within)}
	for text := range strings.SplitSeq(spec, ";") {
		shape, parts := parseShape(text)
		first := parts[0]
		g := fleet.Group{Name: strconv.Itoa(len(w.Groups)), Count: first.count, MinCount: first.number("min", 0), Shape: shape}
		g.Within = parseWithin(strings.Split(first.text("within"), ","))
		g.NodeRules.Selector = Selector(first.text("on"))
		if size, key, ok := strings.Cut(first.text("slices"), "@"); ok {
			g.Slices = fleet.Slices{Size: must(strconv.Atoi(size)), TopologyKey: key}
		}
		if first.flag("app") {
			g.Labels = map[string]string{"app": first.text("app")}
		}
		w.Priority = int32(first.number("priority", int(w.Priority)))
		for _, part := range parts {
			part.finish()
		}
		w.Groups = append(w.Groups, g)
	}
	return w
}

func parseWithin(keys []string) (within []fleet.Within) {
	for _, key := range slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == "" }) {
		key, preferred := strings.CutSuffix(key, "?")
		within = append(within, fleet.Within{TopologyKey: key, Required: !preferred})
	}
	return within
}
