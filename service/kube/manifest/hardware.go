package manifest

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// The annotations that name hardware. Each stands for the group's field of that name.
const (
	wholeCoresAnnotation    = "topoplace/whole-cores"
	wholeL3Annotation       = "topoplace/whole-l3"
	cpuKindAnnotation       = "topoplace/cpu-kind"
	memoryKindAnnotation    = "topoplace/memory-kind"
	linkedDevicesAnnotation = "topoplace/linked-devices"
	deviceMemoryAnnotation  = "topoplace/device-memory"
)

// readHardware sets the fields of a group that a pod's annotations name. It
// leaves out whatever is wrong, so that the group stays valid, and returns the first such error.
func readHardware(pod *corev1.Pod, group *pb.Group) error {
	r := hardwareReader{pod: pod}
	group.WholeCores, group.WholeL3 = r.flag(wholeCoresAnnotation), r.flag(wholeL3Annotation)
	group.CpuKind = r.word(cpuKindAnnotation, string(fleet.CPUPerformance), string(fleet.CPUEfficiency), string(fleet.CPUIsolated))
	group.MemoryKind = r.word(memoryKindAnnotation, string(fleet.MemoryDRAM), string(fleet.MemoryExpansion))
	for _, name := range r.list(linkedDevicesAnnotation) {
		if r.requests(linkedDevicesAnnotation, name) {
			group.LinkedDevices = append(group.LinkedDevices, name)
		}
	}
	group.DeviceMemory = r.deviceMemory()
	return r.err
}

type hardwareReader struct {
	pod *corev1.Pod
	err error
}

func (r *hardwareReader) fail(key, format string, args ...any) {
	r.err = cmp.Or(r.err, fleet.Invalid("annotation "+key, format, args...))
}

func (r *hardwareReader) text(key string) string { return strings.TrimSpace(r.pod.Annotations[key]) }

func (r *hardwareReader) flag(key string) bool {
	value, ok := parseBool(r.text(key))
	if !ok && r.text(key) != "" {
		r.fail(key, "%q is not true or false", shorten(r.text(key)))
	}
	return value
}

func (r *hardwareReader) word(key string, allowed ...string) string {
	text := r.text(key)
	if text != "" && !slices.Contains(allowed, text) {
		r.fail(key, "%q is not one of %s", shorten(text), strings.Join(allowed, ", "))
		return ""
	}
	return text
}

// list returns the distinct items between an annotation's commas.
func (r *hardwareReader) list(key string) (items []string) {
	for item := range strings.SplitSeq(r.text(key), ",") {
		if item := strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	slices.Sort(items)
	return slices.Compact(items)
}

// requests reports whether the pod asks for a device. Kubernetes gives a pod no other, whatever its annotations say.
func (r *hardwareReader) requests(key, name string) bool {
	asks := func(c corev1.Container) bool {
		quantity := overlay(c.Resources.Limits, c.Resources.Requests)[corev1.ResourceName(name)]
		return quantity.Sign() > 0
	}
	if fleet.IsExtended(name) && (slices.ContainsFunc(r.pod.Spec.Containers, asks) || slices.ContainsFunc(r.pod.Spec.InitContainers, asks)) {
		return true
	}
	r.fail(key, "no container asks for the device %q", shorten(name))
	return false
}

func (r *hardwareReader) deviceMemory() map[string]string {
	var sizes map[string]string
	for _, item := range r.list(deviceMemoryAnnotation) {
		name, text, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		bytes := bytesOf(strings.TrimSpace(text))
		if bytes < fleet.MinDeviceMemory {
			r.fail(deviceMemoryAnnotation, "%q is not a resource and at least 1Mi, as in nvidia.com/gpu=20Gi", shorten(item))
			continue
		}
		if !r.requests(deviceMemoryAnnotation, name) {
			continue
		}
		if sizes == nil {
			sizes = map[string]string{}
		}
		sizes[name] = fleet.FormatBytes(bytes)
	}
	return sizes
}

// bytesOf returns zero for what is not a quantity, or is too large.
func bytesOf(text string) int64 {
	if !quantityForm.MatchString(text) {
		return 0
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.CmpInt64(fleet.MaxAmount) > 0 {
		return 0
	}
	return quantity.Value()
}
