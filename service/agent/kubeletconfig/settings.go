package kubeletconfig

import (
	"errors"
	"maps"

	"k8s.io/kubelet/config/v1beta1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// evictionWithDefaults returns the hard eviction thresholds that a main file gives.
func evictionWithDefaults(c *v1beta1.KubeletConfiguration) map[string]string {
	thresholds := map[string]string{}
	if c.EvictionHard == nil || c.MergeDefaultEvictionSettings != nil && *c.MergeDefaultEvictionSettings {
		thresholds = map[string]string{
			"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%",
			"imagefs.available": "15%", "imagefs.inodesFree": "5%",
		}
	}
	maps.Copy(thresholds, c.EvictionHard)
	return thresholds
}

// settings picks out what affects admission. It refuses what the kubelet would
// refuse among the fields that the server is not told of.
func settings(c *v1beta1.KubeletConfiguration) (*pb.KubeletSettings, error) {
	if c.ReservedSystemCPUs != "" && (c.SystemReservedCgroup != "" || c.KubeReservedCgroup != "") {
		return nil, errors.New("reservedSystemCPUs: the kubelet does not start with this and systemReservedCgroup or kubeReservedCgroup")
	}
	s := &pb.KubeletSettings{
		TopologyManagerPolicy: c.TopologyManagerPolicy, TopologyManagerScope: c.TopologyManagerScope,
		TopologyManagerPolicyOptions: c.TopologyManagerPolicyOptions,
		CpuManagerPolicy:             c.CPUManagerPolicy, CpuManagerPolicyOptions: c.CPUManagerPolicyOptions, ReservedSystemCpus: c.ReservedSystemCPUs,
		MemoryManagerPolicy: c.MemoryManagerPolicy, SystemReserved: c.SystemReserved, KubeReserved: c.KubeReserved,
		EvictionHard: c.EvictionHard, MaxPods: c.MaxPods, PodsPerCore: c.PodsPerCore, Unmodelled: unmodelledGates(c),
	}
	if len(s.EvictionHard) == 0 {
		// To the server an empty map would mean the defaults.
		s.EvictionHard = map[string]string{"memory.available": "0%"}
	}
	for _, r := range c.ReservedMemory {
		limits := map[string]string{}
		for name, quantity := range r.Limits {
			limits[string(name)] = quantity.String()
		}
		s.ReservedMemory = append(s.ReservedMemory, &pb.MemoryReservation{NumaNode: new(r.NumaNode), Limits: limits})
	}
	return s, nil
}

// unmodelledGates lists the feature gates that are on and change what the managers hand out.
func unmodelledGates(c *v1beta1.KubeletConfiguration) []string {
	var names []string
	for _, gate := range []string{"AllAlpha", "DRAExtendedResource", "InPlacePodVerticalScalingExclusiveCPUs", "InPlacePodVerticalScalingExclusiveMemory"} {
		if c.FeatureGates[gate] {
			names = append(names, "featureGates."+gate+"=true")
		}
	}
	return names
}

// missingGates only warns, since a gate can also be set by a flag.
func missingGates(c *v1beta1.KubeletConfiguration) []string {
	var warnings []string
	need := func(gate, stage string, on bool, given map[string]string, options ...string) {
		for _, name := range []string{stage, gate} {
			if value, set := c.FeatureGates[name]; set {
				on = value
			}
		}
		for _, option := range options {
			if _, used := given[option]; used && !on {
				warnings = append(warnings, "the kubelet starts with "+option+" only if the feature gate "+gate+" is on")
			}
		}
	}
	need("CPUManagerPolicyAlphaOptions", "AllAlpha", false, c.CPUManagerPolicyOptions, "align-by-socket", "distribute-cpus-across-cores")
	need("CPUManagerPolicyBetaOptions", "AllBeta", true, c.CPUManagerPolicyOptions,
		"distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache", "strict-cpu-reservation")
	need("TopologyManagerPolicyBetaOptions", "AllBeta", true, c.TopologyManagerPolicyOptions, "max-allowable-numa-nodes")
	return warnings
}
