package manifest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// PodWorkload returns a pod as a workload of one member, with the API server's
// defaults. It never fails and does not change the pod: what it cannot express
// is named in the group's Unmodelled. So are its claims, until AddClaims resolves them.
func PodWorkload(pod *corev1.Pod) *pb.Workload {
	workload := plainWorkload(pod)
	if err := readColocation(pod, workload); err != nil {
		workload.Groups[0].Unmodelled = append(workload.Groups[0].Unmodelled, err.Error())
	}
	return workload
}

// plainWorkload is PodWorkload before readColocation.
func plainWorkload(pod *corev1.Pod) *pb.Workload {
	spec := &pod.Spec
	group := &pb.Group{
		Overhead:     quantities(spec.Overhead),
		Labels:       maps.Clone(pod.Labels),
		NodeName:     spec.NodeName,
		NodeSelector: maps.Clone(spec.NodeSelector),
	}
	if spec.Affinity != nil && *spec.Affinity != (corev1.Affinity{}) {
		group.Affinity = mirror(spec.Affinity, &pb.Affinity{})
	}
	for _, constraint := range spec.TopologySpreadConstraints {
		group.TopologySpreadConstraints = append(group.TopologySpreadConstraints, mirror(constraint, &pb.TopologySpreadConstraint{}))
	}
	initContainers, containers := effectiveContainers(pod)
	for _, name := range servedByDRA(pod) {
		group.Unmodelled = append(group.Unmodelled, string(name)+", which no device plugin serves on its node")
		for _, c := range slices.Concat(initContainers, containers) {
			delete(c.Resources.Requests, name)
			delete(c.Resources.Limits, name)
		}
	}
	convert := func(c corev1.Container) *pb.Container { return container(c, spec.HostNetwork) }
	group.InitContainers, group.Containers = convertEach(initContainers, convert), convertEach(containers, convert)
	for _, c := range group.Containers {
		c.RestartPolicy = "" // It makes a sidecar only of an init container.
	}

	if resourcehelper.IsPodLevelResourcesSet(pod) {
		group.PodRequests = quantities(podRequests(spec.Resources, initContainers, containers))
		group.Unmodelled = append(group.Unmodelled, "pod-level resources")
	}
	for _, claim := range spec.ResourceClaims {
		group.Unmodelled = append(group.Unmodelled, unmodelledClaim(claim))
	}
	for _, t := range spec.Tolerations {
		group.Tolerations = append(group.Tolerations, &pb.Toleration{
			Key: t.Key, Operator: string(t.Operator), Value: t.Value, Effect: string(t.Effect), TolerationSeconds: t.DeepCopy().TolerationSeconds,
		})
	}

	workload := &pb.Workload{Groups: []*pb.Group{group}}
	if spec.Priority != nil {
		workload.Priority = *spec.Priority
	}
	if neverPreempts(spec.PreemptionPolicy) {
		workload.PreemptionPolicy = fleet.PreemptNever
	}
	annotations, err := readAnnotations(pod.Annotations)
	if err := cmp.Or(err, readHardware(pod, group)); err != nil {
		group.Unmodelled = append(group.Unmodelled, err.Error())
	}
	group.Alignment, workload.Unmovable = annotations.alignment, annotations.unmovable
	return workload
}

// servedByDRA lists the extended resources for which kube-scheduler has made a claim. No node counts them.
func servedByDRA(pod *corev1.Pod) []corev1.ResourceName {
	var names []corev1.ResourceName
	if claim := pod.Status.ExtendedResourceClaimStatus; claim != nil {
		for _, mapping := range claim.RequestMappings {
			names = append(names, corev1.ResourceName(mapping.ResourceName))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// mirror fills one of the API's messages that has the same JSON as a Kubernetes type.
func mirror[From any, To proto.Message](from From, to To) To {
	// Neither call can fail, because the types agree field for field and unknown ones are dropped.
	text, _ := json.Marshal(from)
	_ = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, to)
	return to
}

// effectiveContainers returns copies of the containers with what each counts for.
func effectiveContainers(pod *corev1.Pod) (initContainers, containers []corev1.Container) {
	infeasible := resourcehelper.IsPodResizeInfeasible(pod)
	effective := func(list []corev1.Container, statuses []corev1.ContainerStatus) []corev1.Container {
		list = slices.Clone(list)
		for i := range list {
			resources := &list[i].Resources
			// A missing request is the limit.
			resources.Requests = overlay(resources.Limits, resources.Requests)
			resources.Limits = maps.Clone(resources.Limits)
			at := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == list[i].Name })
			if at >= 0 && statuses[at].Resources != nil {
				*resources = whileResizing(*resources, statuses[at], infeasible)
			}
		}
		return list
	}
	return effective(pod.Spec.InitContainers, pod.Status.InitContainerStatuses), effective(pod.Spec.Containers, pod.Status.ContainerStatuses)
}

// whileResizing counts a running container as kube-scheduler does: at the larger
// of what it wants and what it has, unless the kubelet has refused the change.
func whileResizing(wanted corev1.ResourceRequirements, status corev1.ContainerStatus, infeasible bool) corev1.ResourceRequirements {
	has := larger(status.Resources.Requests, status.AllocatedResources)
	requests, limits := larger(wanted.Requests, has), larger(wanted.Limits, status.Resources.Limits)
	if infeasible {
		requests, limits = overlay(wanted.Requests, has), overlay(wanted.Limits, status.Resources.Limits)
	}
	for name, limit := range limits {
		if request := requests[name]; request.Cmp(limit) > 0 {
			limits[name] = request
		}
	}
	return corev1.ResourceRequirements{Requests: requests, Limits: limits}
}

func overlay[M ~map[K]V, K comparable, V any](base, top M) M {
	merged := make(M, len(base)+len(top))
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	return merged
}

func larger(a, b corev1.ResourceList) corev1.ResourceList {
	merged := overlay(a, nil)
	for name, quantity := range b {
		if current, ok := merged[name]; !ok || quantity.Cmp(current) > 0 {
			merged[name] = quantity
		}
	}
	return merged
}

// podRequests applies the default for pod-level requests: a limit stands in for
// a missing request only where no container asks for that resource.
func podRequests(pod *corev1.ResourceRequirements, initContainers, containers []corev1.Container) corev1.ResourceList {
	limits := maps.Clone(pod.Limits)
	for _, c := range slices.Concat(initContainers, containers) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			if _, asked := c.Resources.Requests[name]; asked {
				delete(limits, name)
			}
		}
	}
	requests := overlay(limits, pod.Requests)
	maps.DeleteFunc(requests, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return !resourcehelper.IsSupportedPodLevelResource(name)
	})
	return requests
}

func container(c corev1.Container, hostNetwork bool) *pb.Container {
	converted := &pb.Container{Name: c.Name}
	if len(c.Resources.Requests) > 0 {
		converted.Resources = &pb.ResourceRequirements{Requests: quantities(c.Resources.Requests), Limits: quantities(c.Resources.Limits)}
	}
	// Of the restart policies, only this one changes how a container counts.
	if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
		converted.RestartPolicy = string(*c.RestartPolicy)
	}
	for _, port := range c.Ports {
		if port.HostPort == 0 && hostNetwork {
			port.HostPort = port.ContainerPort
		}
		if port.HostPort != 0 {
			converted.Ports = append(converted.Ports, &pb.ContainerPort{HostPort: port.HostPort, HostIp: port.HostIP, Protocol: string(port.Protocol)})
		}
	}
	return converted
}

func quantities(list corev1.ResourceList) map[string]string {
	if len(list) == 0 {
		return nil
	}
	texts := make(map[string]string, len(list))
	for name, quantity := range list {
		rounded := quantity.DeepCopy()
		rounded.RoundUp(resource.Milli)
		texts[string(name)] = rounded.String()
	}
	return texts
}

func convertEach[From, To any](list []From, convert func(From) To) []To {
	var converted []To
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func neverPreempts(policy *corev1.PreemptionPolicy) bool {
	return policy != nil && *policy == corev1.PreemptNever
}
