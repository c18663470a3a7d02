package kubelet

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	defaultMaxNUMANodes = 8
	// hintBits is how many NUMA ids the kubelet's own masks can name.
	hintBits = 64

	optionFullCores   = "full-pcpus-only"
	optionAcrossNUMA  = "distribute-cpus-across-numa"
	optionAcrossCores = "distribute-cpus-across-cores"
	optionBySocket    = "align-by-socket"
	optionByUncore    = "prefer-align-cpus-by-uncorecache"
	optionStrict      = "strict-cpu-reservation"
	optionClosest     = "prefer-closest-numa-nodes"
	optionMaxNUMA     = "max-allowable-numa-nodes"

	fieldTopologyOptions = "topologyManagerPolicyOptions"
	fieldCPUOptions      = "cpuManagerPolicyOptions"
)

// Compile checks settings against a machine and fills in the kubelet's
// defaults. It returns all of the Supply but Usable. Settings that the kubelet
// would not start with give an error that names the field.
func Compile(m *fleet.Machine, c *fleet.KubeletConfig) (*fleet.KubeletPolicy, fleet.Supply, error) {
	p := &fleet.KubeletPolicy{
		Topology:     cmp.Or(c.TopologyManagerPolicy, fleet.TopologyNone),
		Scope:        cmp.Or(c.TopologyManagerScope, fleet.ScopeContainer),
		StaticCPU:    c.CPUManagerPolicy == "static",
		StaticMemory: c.MemoryManagerPolicy == "Static",
		View:         viewOf(m),
	}
	if err := cmp.Or(checkPolicies(c), readTopologyOptions(m, c, p), readCPUOptions(m, c, p)); err != nil {
		return nil, fleet.Supply{}, err
	}
	if p.CPUOptions.AlignByUncore {
		p.View.Uncores = uncoresOf(m)
	}
	supply, err := reserve(m, c, p)
	if err != nil {
		return nil, fleet.Supply{}, err
	}
	p.Unmodelled = unmodelled(m, c, p)
	readVersion(c.Version, p)
	return p, supply, nil
}

func checkPolicies(c *fleet.KubeletConfig) error {
	return cmp.Or(
		oneOf("topologyManagerPolicy", c.TopologyManagerPolicy,
			fleet.TopologyNone, fleet.TopologyBestEffort, fleet.TopologyRestricted, fleet.TopologySingleNUMANode),
		oneOf("topologyManagerScope", c.TopologyManagerScope, fleet.ScopeContainer, fleet.ScopePod),
		oneOf("cpuManagerPolicy", c.CPUManagerPolicy, "none", "static"),
		oneOf("memoryManagerPolicy", c.MemoryManagerPolicy, "None", "Static"),
	)
}

func oneOf(field, value string, allowed ...string) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fleet.Invalid(field, "%.60q is not one of %s", value, strings.Join(allowed, ", "))
}

func readTopologyOptions(m *fleet.Machine, c *fleet.KubeletConfig, p *fleet.KubeletPolicy) error {
	if p.Topology == fleet.TopologyNone {
		return nil // The kubelet does not read them, so even bad ones let it start.
	}
	options, limit := maps.Clone(c.TopologyManagerPolicyOptions), defaultMaxNUMANodes
	if text, ok := options[optionMaxNUMA]; ok {
		var err error
		limit, err = strconv.Atoi(text)
		if err != nil || limit < defaultMaxNUMANodes {
			return fleet.Invalid(fieldTopologyOptions, "%s is %.60q, not a whole number of at least %d", optionMaxNUMA, text, defaultMaxNUMANodes)
		}
		delete(options, optionMaxNUMA)
	}
	if err := readSwitches(fieldTopologyOptions, options, map[string]*bool{optionClosest: &p.PreferClosest}); err != nil {
		return err
	}
	if len(m.NUMANodes) > limit {
		return fleet.Invalid(fieldTopologyOptions, "the machine has %d NUMA nodes, and under %s the kubelet starts with at most %d; raise %s",
			len(m.NUMANodes), p.Topology, limit, optionMaxNUMA)
	}
	return nil
}

func readCPUOptions(m *fleet.Machine, c *fleet.KubeletConfig, p *fleet.KubeletPolicy) error {
	if !p.StaticCPU && len(c.CPUManagerPolicyOptions) > 0 {
		return fleet.Invalid(fieldCPUOptions, "options need cpuManagerPolicy static")
	}
	o := &p.CPUOptions
	switches := map[string]*bool{
		optionFullCores: &o.FullCores, optionAcrossNUMA: &o.AcrossNUMA, optionAcrossCores: &o.AcrossCores,
		optionBySocket: &o.AlignBySocket, optionByUncore: &o.AlignByUncore, optionStrict: &o.StrictReservation,
	}
	if err := readSwitches(fieldCPUOptions, c.CPUManagerPolicyOptions, switches); err != nil {
		return err
	}
	for _, pair := range [][2]string{
		{optionFullCores, optionAcrossCores}, {optionAcrossNUMA, optionAcrossCores},
		{optionByUncore, optionAcrossCores}, {optionByUncore, optionAcrossNUMA},
	} {
		if *switches[pair[0]] && *switches[pair[1]] {
			return fleet.Invalid(fieldCPUOptions, "%s and %s exclude each other", pair[0], pair[1])
		}
	}
	switch {
	case o.AlignBySocket && p.Topology == fleet.TopologySingleNUMANode:
		return fleet.Invalid(fieldCPUOptions, "%s cannot be used with topologyManagerPolicy %s", optionBySocket, p.Topology)
	case o.AlignBySocket && len(m.Sockets) > len(p.View.NUMA):
		return fleet.Invalid(fieldCPUOptions, "%s cannot be used where there are more sockets (%d) than NUMA nodes (%d)",
			optionBySocket, len(m.Sockets), len(p.View.NUMA))
	}
	return nil
}

func readSwitches(field string, options map[string]string, switches map[string]*bool) error {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		target, known := switches[name]
		if !known {
			return fleet.Invalid(field, "kubelet 1.34 has no option %.60q", name)
		}
		var err error
		*target, err = strconv.ParseBool(options[name])
		if err != nil {
			return fleet.Invalid(field, "%s is %.60q, not true or false", name, options[name])
		}
	}
	return nil
}

func unmodelled(m *fleet.Machine, c *fleet.KubeletConfig, p *fleet.KubeletPolicy) []fleet.Reason {
	var notes []fleet.Reason
	for _, setting := range c.Unmodelled {
		notes = append(notes, fleet.NewReason(fleet.ReasonSettingUnmodelled, setting))
	}
	for _, contradiction := range c.Contradictions {
		notes = append(notes, fleet.NewReason(fleet.ReasonSettingContradicted, contradiction))
	}
	highest := m.NUMANodes[len(m.NUMANodes)-1].ID
	if highest >= hintBits && (p.Topology != fleet.TopologyNone || p.StaticMemory) {
		notes = append(notes, fleet.NewReason(fleet.ReasonNUMAIDTooHigh, strconv.Itoa(highest)))
	}
	if p.PreferClosest && p.Topology != fleet.TopologySingleNUMANode && highest >= len(m.NUMANodes) {
		notes = append(notes, fleet.NewReason(fleet.ReasonNUMAIDGaps))
	}
	if p.StaticMemory && slices.ContainsFunc(m.NUMANodes, func(n fleet.NUMANode) bool { return n.Kind == fleet.MemoryGPU && n.MemoryBytes > 0 }) {
		notes = append(notes, fleet.NewReason(fleet.ReasonGPUMemoryNode))
	}
	return notes
}
