package kubeletconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// fields are the parts of a KubeletConfiguration that matter here, with the kubelet's own types.
type fields struct {
	topologyPolicy, topologyScope, cpuPolicy, memoryPolicy string
	topologyOptions, cpuOptions                            map[string]string
	reservedCPUs, systemCgroup, kubeCgroup                 string
	systemReserved, kubeReserved, evictionHard             map[string]string
	mergeDefaultEviction                                   bool
	reservedMemory                                         []memoryReservation
	maxPods, podsPerCore                                   int32
	featureGates                                           map[string]bool
}

type memoryReservation struct {
	NUMANode int32                        `json:"numaNode"`
	Limits   map[string]resource.Quantity `json:"limits"`
}

// byName gives a pointer to each field under its name in the file.
func (f *fields) byName() object {
	return object{
		"topologyManagerPolicy": &f.topologyPolicy, "topologyManagerScope": &f.topologyScope, "topologyManagerPolicyOptions": &f.topologyOptions,
		"cpuManagerPolicy": &f.cpuPolicy, "cpuManagerPolicyOptions": &f.cpuOptions, "reservedSystemCPUs": &f.reservedCPUs,
		"memoryManagerPolicy": &f.memoryPolicy, "reservedMemory": &f.reservedMemory,
		"systemReserved": &f.systemReserved, "kubeReserved": &f.kubeReserved,
		"systemReservedCgroup": &f.systemCgroup, "kubeReservedCgroup": &f.kubeCgroup,
		"evictionHard": &f.evictionHard, "mergeDefaultEvictionSettings": &f.mergeDefaultEviction,
		"maxPods": &f.maxPods, "podsPerCore": &f.podsPerCore, "featureGates": &f.featureGates,
	}
}

func fieldsOf(config object) (*fields, error) {
	f := new(fields)
	targets := f.byName()
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		text, err := json.Marshal(config[name])
		if err == nil {
			err = json.Unmarshal(text, targets[name])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, plainly(err))
		}
	}
	return f, nil
}

func plainly(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	wanted := map[reflect.Kind]string{
		reflect.String: "a string, in quotes,", reflect.Bool: "true or false", reflect.Int32: "a whole number", reflect.Slice: "a list",
	}[wrong.Type.Kind()]
	return fmt.Errorf("the kubelet needs %s where this has a value of type %s", cmp.Or(wanted, "a map"), wrong.Value)
}

// check refuses what the kubelet would, among fields that the server is not told of.
func (f *fields) check() error {
	if f.reservedCPUs != "" && (f.systemCgroup != "" || f.kubeCgroup != "") {
		return errors.New("reservedSystemCPUs: the kubelet does not start with this and systemReservedCgroup or kubeReservedCgroup")
	}
	return nil
}

func (f *fields) evictionWithDefaults() object {
	thresholds := object{}
	if f.evictionHard == nil || f.mergeDefaultEviction {
		thresholds = object{
			"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%",
			"imagefs.available": "15%", "imagefs.inodesFree": "5%",
		}
	}
	for signal, value := range f.evictionHard {
		thresholds[signal] = value
	}
	return thresholds
}

func (f *fields) settings() *pb.KubeletSettings {
	s := &pb.KubeletSettings{
		TopologyManagerPolicy: f.topologyPolicy, TopologyManagerScope: f.topologyScope, TopologyManagerPolicyOptions: f.topologyOptions,
		CpuManagerPolicy: f.cpuPolicy, CpuManagerPolicyOptions: f.cpuOptions, ReservedSystemCpus: f.reservedCPUs,
		MemoryManagerPolicy: f.memoryPolicy, SystemReserved: f.systemReserved, KubeReserved: f.kubeReserved,
		EvictionHard: f.evictionHard, MaxPods: f.maxPods, PodsPerCore: f.podsPerCore, Unmodelled: f.unmodelledGates(),
	}
	if len(s.EvictionHard) == 0 {
		// To the server an empty map would mean the defaults.
		s.EvictionHard = map[string]string{"memory.available": "0%"}
	}
	for _, r := range f.reservedMemory {
		limits := map[string]string{}
		for name, quantity := range r.Limits {
			limits[name] = quantity.String()
		}
		s.ReservedMemory = append(s.ReservedMemory, &pb.MemoryReservation{NumaNode: new(r.NUMANode), Limits: limits})
	}
	return s
}

// unmodelledGates lists the feature gates that are on and change what the managers hand out.
func (f *fields) unmodelledGates() []string {
	var names []string
	for _, gate := range []string{"AllAlpha", "DRAExtendedResource", "InPlacePodVerticalScalingExclusiveCPUs", "InPlacePodVerticalScalingExclusiveMemory"} {
		if f.featureGates[gate] {
			names = append(names, "featureGates."+gate+"=true")
		}
	}
	return names
}

// missingGates only warns, since a gate can also be set by a flag.
func (f *fields) missingGates() []string {
	var warnings []string
	need := func(gate, stage string, on bool, given map[string]string, options ...string) {
		for _, name := range []string{stage, gate} {
			if value, set := f.featureGates[name]; set {
				on = value
			}
		}
		for _, option := range options {
			if _, used := given[option]; used && !on {
				warnings = append(warnings, "the kubelet starts with "+option+" only if the feature gate "+gate+" is on")
			}
		}
	}
	need("CPUManagerPolicyAlphaOptions", "AllAlpha", false, f.cpuOptions, "align-by-socket", "distribute-cpus-across-cores")
	need("CPUManagerPolicyBetaOptions", "AllBeta", true, f.cpuOptions,
		"distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache", "strict-cpu-reservation")
	need("TopologyManagerPolicyBetaOptions", "AllBeta", true, f.topologyOptions, "max-allowable-numa-nodes")
	return warnings
}

// misspellings finds fields that were probably meant as one of ours. The
// kubelet skips a field that it does not know, and runs with the default.
func misspellings(config object) []string {
	known := new(fields).byName()
	var warnings []string
	for _, name := range slices.Sorted(maps.Keys(config)) {
		for _, meant := range slices.Sorted(maps.Keys(known)) {
			if known[name] == nil && nearly(name, meant) {
				warnings = append(warnings, fmt.Sprintf("%.60q is not a kubelet setting and has no effect; did you mean %s?", name, meant))
				break
			}
		}
	}
	return warnings
}

// nearly reports whether two names differ only in case, dashes, and one short stretch.
func nearly(a, b string) bool {
	const slip = 2
	a, b = strings.ToLower(strings.ReplaceAll(a, "-", "")), strings.ToLower(b)
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= slip && len(b) <= slip
}
