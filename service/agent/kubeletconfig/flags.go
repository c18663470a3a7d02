package kubeletconfig

import (
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/kubelet/config/v1beta1"
)

// applyFlags lays a kubelet's arguments over a configuration, and returns their --config-dir.
// As in the kubelet, a flag replaces its whole field, except that feature gates are merged.
func applyFlags(c *v1beta1.KubeletConfiguration, args []string) (dropInDir string, err error) {
	f := pflag.NewFlagSet("kubelet", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	f.ParseErrorsAllowlist.UnknownFlags = true
	for name, field := range map[string]*string{
		"config-dir":              &dropInDir,
		"topology-manager-policy": &c.TopologyManagerPolicy, "topology-manager-scope": &c.TopologyManagerScope,
		"cpu-manager-policy": &c.CPUManagerPolicy, "reserved-cpus": &c.ReservedSystemCPUs, "memory-manager-policy": &c.MemoryManagerPolicy,
		"system-reserved-cgroup": &c.SystemReservedCgroup, "kube-reserved-cgroup": &c.KubeReservedCgroup,
	} {
		f.StringVar(field, name, *field, "")
	}
	for name, field := range map[string]*map[string]string{
		"topology-manager-policy-options": &c.TopologyManagerPolicyOptions, "cpu-manager-policy-options": &c.CPUManagerPolicyOptions,
		"system-reserved": &c.SystemReserved, "kube-reserved": &c.KubeReserved,
	} {
		f.Var(cliflag.NewMapStringString(field), name, "")
	}
	f.Var(cliflag.NewLangleSeparatedMapStringString(&c.EvictionHard), "eviction-hard", "")
	f.Int32Var(&c.MaxPods, "max-pods", c.MaxPods, "")
	f.Int32Var(&c.PodsPerCore, "pods-per-core", c.PodsPerCore, "")
	gates := map[string]bool{}
	f.Var(cliflag.NewMapStringBool(&gates), "feature-gates", "")
	reservations := f.StringArray("reserved-memory", nil, "")
	if err := f.Parse(args); err != nil {
		return "", err
	}
	if c.FeatureGates == nil {
		c.FeatureGates = map[string]bool{}
	}
	maps.Copy(c.FeatureGates, gates)
	if f.Changed("reserved-memory") {
		c.ReservedMemory, err = parseReservedMemory(strings.Join(*reservations, ";"))
	}
	return dropInDir, err
}

// parseReservedMemory reads text such as "0:memory=1Gi,hugepages-1Gi=2Gi;1:memory=2Gi".
func parseReservedMemory(text string) ([]v1beta1.MemoryReservation, error) {
	var list []v1beta1.MemoryReservation
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
		numa, limits, _ := strings.Cut(entry, ":")
		id, err := strconv.ParseInt(numa, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("--reserved-memory: %.60q does not start with a NUMA id", entry)
		}
		reservation := v1beta1.MemoryReservation{NumaNode: int32(id), Limits: corev1.ResourceList{}}
		for limit := range strings.SplitSeq(limits, ",") {
			name, value, _ := strings.Cut(limit, "=")
			quantity, err := resource.ParseQuantity(value)
			if err != nil {
				return nil, fmt.Errorf("--reserved-memory: %.60q: %w", limit, err)
			}
			reservation.Limits[corev1.ResourceName(name)] = quantity
		}
		list = append(list, reservation)
	}
	return list, nil
}
