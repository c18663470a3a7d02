package manifest

import (
	"cmp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// A reclaimable pod asks for these extended resources in place of cpu and memory, which
// kube-scheduler and the kubelet would keep from other pods. Extended resources are whole numbers, hence thousandths of a CPU.
const (
	ReclaimableMilliCPU corev1.ResourceName = "topoplace/reclaimable-millicpu"
	ReclaimableMemory   corev1.ResourceName = "topoplace/reclaimable-memory"
)

const (
	// reclaimableAnnotation, when "true", makes a manifest's cpu and memory reclaimable.
	reclaimableAnnotation = "topoplace/reclaimable"
	cacheWaysAnnotation   = "topoplace/cache-ways"

	reservesInCluster = "annotation " + reclaimableAnnotation + ": a cluster reserves cpu and memory whatever it says; to borrow there, ask for " +
		string(ReclaimableMilliCPU) + " and " + string(ReclaimableMemory) + " instead"
)

func isLent(name corev1.ResourceName) bool {
	return name == ReclaimableMilliCPU || name == ReclaimableMemory
}

// readColocation completes a pod's workload with what the pod borrows, and the cache ways that it holds.
// It leaves out whatever the pod cannot have, so that the workload stays valid, and returns why.
func readColocation(pod *corev1.Pod, workload *pb.Workload) error {
	group := workload.Groups[0]
	borrowed := takeLent(group)
	r := hardwareReader{pod: pod}
	annotated := r.flag(reclaimableAnnotation)
	switch {
	case borrowed != nil:
		r.err = cmp.Or(r.err, borrow(workload, borrowed))
	case annotated:
		group.Unmodelled = append(group.Unmodelled, reservesInCluster)
	}
	if text := r.text(cacheWaysAnnotation); text != "" {
		ways, err := strconv.ParseUint(text, 10, 8)
		workload.Groups[0].CacheWays = int32(ways)
		if err != nil {
			r.fail(cacheWaysAnnotation, "%q is not a number of ways", shorten(text))
		} else {
			_, err = convert.Workload(pod.Namespace, workload)
		}
		if err != nil {
			r.fail(cacheWaysAnnotation, "%v", err)
			workload.Groups[0].CacheWays = 0
		}
	}
	return r.err
}

// takeLent removes the reclaimable resources from a group's containers, and returns
// them as cpu and memory for each container. It returns nil if there are none.
func takeLent(group *pb.Group) (borrowed []map[string]string) {
	containers := slices.Concat(group.InitContainers, group.Containers)
	for i, c := range containers {
		for name, resource := range map[corev1.ResourceName]string{ReclaimableMilliCPU: fleet.ResourceCPU, ReclaimableMemory: fleet.ResourceMemory} {
			amount := bytesOf(c.GetResources().GetRequests()[string(name)])
			delete(c.GetResources().GetRequests(), string(name))
			delete(c.GetResources().GetLimits(), string(name))
			if amount == 0 {
				continue
			}
			if borrowed == nil {
				borrowed = make([]map[string]string, len(containers))
			}
			borrowed[i] = overlay(borrowed[i], map[string]string{resource: fleet.FormatQuantity(resource, amount)})
		}
	}
	return borrowed
}

// borrow makes a pod's workload reclaimable. What the pod asks for in the usual way,
// such as an injected sidecar's CPU, the cluster does reserve, so that becomes its overhead.
func borrow(workload *pb.Workload, borrowed []map[string]string) error {
	const field = "topoplace/reclaimable resources"
	ordinary, err := convert.Workload("", workload)
	if err != nil {
		return nil //nolint:nilerr // The workload's reader finds the same fault.
	}
	shape := ordinary.Groups[0].Shape
	if shape.QoS == fleet.Guaranteed {
		return fleet.Invalid(field, "a Guaranteed pod cannot borrow; leave out its cpu and memory")
	}
	lent := proto.CloneOf(workload)
	group := lent.Groups[0]
	lent.Reclaimable, group.Overhead, group.PodRequests = true, convert.ResourcesProto(shape.Peak), nil
	for i, c := range slices.Concat(group.InitContainers, group.Containers) {
		c.Resources = &pb.ResourceRequirements{Limits: borrowed[i]}
	}
	if _, err := convert.Workload("", lent); err != nil {
		return fleet.Invalid(field, "%v", err)
	}
	workload.Reclaimable, workload.Groups[0] = true, group
	return nil
}

// joinReclaimable makes a manifest's workload reclaimable if its next pod is, by its resources or its annotation.
func (p *Parsed) joinReclaimable(one *pb.Workload) error {
	group := one.Groups[0]
	at := slices.Index(group.Unmodelled, reservesInCluster)
	if at >= 0 {
		group.Unmodelled = slices.Delete(group.Unmodelled, at, at+1)
	}
	reclaimable := one.Reclaimable || at >= 0
	if len(p.Workload.Groups) > 0 && reclaimable != p.Workload.Reclaimable {
		return fleet.Invalid("", "a gang is reclaimable as a whole or not at all, and this manifest has pods of both kinds")
	}
	p.Workload.Reclaimable = reclaimable
	return nil
}
