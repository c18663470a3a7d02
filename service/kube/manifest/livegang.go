package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// LiveGang is what some pods of a cluster, and their owner, ask for together.
type LiveGang struct {
	// Workload is nil where the pods are no gang after all, or where Missing ones would tell its shape.
	Workload *pb.Workload
	// Size is how many pods must exist before the gang is known, and Missing how many of those do not yet.
	Size, Missing int
	// TimeLimit is also what the pods of a Job that is no gang inherit from it.
	TimeLimit time.Duration

	// sets is parallel to the workload's groups.
	sets []podSet
	// ByShape is set where the pods are grouped by what they ask for, and not by their roles.
	ByShape bool
}

// ReadLiveGang returns the gang of some pods that share a membership. owner is
// that object as JSON, or nil if it does not exist.
//
// Controllers make their pods in stages, so the owner gives the roles and their sizes.
// Webhooks change pods as they are made, so a role that has a pod is shaped like that.
func ReadLiveGang(m Membership, owner []byte, pods []*corev1.Pod, claims ClaimResolver) (*LiveGang, error) {
	g, live := newGang(), &LiveGang{ByShape: m.Owner.Kind == "" || m.Owner.Kind == kindPodGroup}
	g.clusterClaims = claims
	var err error
	switch {
	case m.Owner.Kind == "":
		err = live.readSize(pods[0])
	case owner == nil && m.Owner.Kind == kindPodGroup:
		err = fleet.Invalid("", "the PodGroup %s does not exist", m.Owner.Name)
	case owner == nil:
		return live, nil
	case m.Owner.Kind == kindPodGroup:
		err = eachObject(owner, live.readPodGroup)
	default:
		err = eachObject(owner, g.add)
	}
	live.Missing = max(0, live.Size-len(pods))
	if err != nil || live.Missing > 0 {
		return live, err
	}
	if live.ByShape && live.Size > 0 {
		g.sets = setsByShape(m, pods)
	}
	for i := range g.sets {
		live.sets = g.sets
		live.follow(&g.sets[i], pods)
		limit, err := TimeLimit(g.sets[i].pod.Annotations)
		if err != nil {
			return nil, err
		}
		live.TimeLimit = max(live.TimeLimit, limit)
	}
	if len(g.sets) == 0 || m.Owner.IsPlainJob() && !HasGangRules(g.sets[0].pod.Annotations) {
		return live, nil
	}
	if err := live.finish(g); err != nil || !m.Owner.IsPlainJob() {
		return live, err
	}
	// A Job makes its pods at once. If it cannot make them all, as under a ResourceQuota, none should start.
	only := live.Workload.Groups[0]
	live.Size = int(cmp.Or(only.GetMinCount(), only.GetCount()))
	return live, eachObject(owner, func(o object) error {
		live.Missing = max(0, live.Size-len(pods)-int(rootOf(o).number("status.succeeded", 0)))
		return nil
	})
}

// HasGangRules reports whether annotations make a Job's pods a gang.
func HasGangRules(annotations map[string]string) bool {
	return slices.ContainsFunc([]string{GangAnnotation, WithinAnnotation, SlicesAnnotation, MinCountAnnotation, kueueRequired, kueuePreferred, kueueSliceKey},
		func(key string) bool { return annotations[key] != "" })
}

func (l *LiveGang) readSize(pod *corev1.Pod) error {
	text := strings.TrimSpace(pod.Annotations[GangSizeAnnotation])
	size, ok := positive(text)
	if !ok {
		return badAnnotation(GangSizeAnnotation, text, "a whole number above zero")
	}
	l.Size = int(size)
	return nil
}

func (l *LiveGang) readPodGroup(o object) error {
	root := rootOf(o)
	l.Size = int(root.number("spec.minMember", root.number("spec.schedulingPolicy.gang.minCount", 0)))
	return root.err
}

// shapeName is equal for pods that ask for the same. Their labels may differ.
func shapeName(pod *corev1.Pod) string {
	w := PodWorkload(pod)
	w.Groups[0].Labels, w.Groups[0].NodeName = nil, ""
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(w) // Text that is not UTF-8 is refused when the workload is converted.
	for _, claim := range pod.Spec.ResourceClaims {
		encoded = append(encoded, claim.String()...)
	}
	return "pods-" + digest(string(encoded))
}

func setsByShape(m Membership, pods []*corev1.Pod) (sets []podSet) {
	byName := map[string]podSet{}
	for _, pod := range pods {
		name := shapeName(pod)
		set, known := byName[name]
		if !known {
			set = podSet{object: object{kind: "gang", name: m.Key.Name}, meta: metav1.ObjectMeta{Namespace: pod.Namespace}, role: name, pod: pod.DeepCopy()}
			set.pod.Spec.NodeName = ""
			delete(set.pod.Annotations, GangSizeAnnotation)
		}
		maps.DeleteFunc(set.pod.Labels, func(key, value string) bool { return pod.Labels[key] != value })
		set.count++
		byName[name] = set
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		sets = append(sets, byName[name])
	}
	return sets
}

// follow cuts a set down to one gang's pods, and shapes it like the first of them that exists.
func (l *LiveGang) follow(set *podSet, pods []*corev1.Pod) {
	if set.replicasAreGangs && set.replicas > 0 {
		set.count, set.replicas = set.count/set.replicas, 1
	}
	at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return !l.ByShape && l.positionOf(pod).role == set.role })
	if at < 0 {
		return
	}
	template, example := set.pod, pods[at].DeepCopy()
	example.Spec.NodeName, example.Status = "", corev1.PodStatus{}
	example.Annotations = overlay(template.Annotations, example.Annotations)
	// A webhook has given this pod the rules of its own replica, where the gang needs each replica's.
	if cmp.Or(example.Annotations[jobSetExclusive], example.Annotations[leaderWorkerExclusive]) != "" {
		example.Spec.Affinity, example.Spec.NodeSelector = template.Spec.Affinity, template.Spec.NodeSelector
	}
	set.pod = example
}

func (l *LiveGang) finish(g *gang) (err error) {
	// A priority class is not at hand, so the roles that have no pod yet take the priority of those that have.
	var priority *int32
	for _, set := range g.sets {
		priority = cmp.Or(priority, set.pod.Spec.Priority)
	}
	for _, set := range g.sets {
		set.pod.Spec.Priority = cmp.Or(set.pod.Spec.Priority, priority)
		// A manifest's gang would be reclaimable, but these pods' own kubelets would reserve for them.
		if slices.Contains(PodWorkload(set.pod).Groups[0].Unmodelled, reservesInCluster) {
			return fleet.Invalid("", "%s", reservesInCluster)
		}
	}
	l.sets, err = g.groups()
	if err != nil {
		return err
	}
	parsed, err := g.finish()
	if err != nil {
		return err
	}
	l.Workload = parsed.Workload
	for i, group := range l.Workload.Groups {
		group.Name, group.InCluster = strings.TrimSuffix(l.sets[i].role+"-"+l.sets[i].replica, "-"), true
	}
	if only := l.Workload.Groups[0]; l.ByShape && len(l.sets) == 1 && only.MinCount == nil && int(only.GetCount()) > l.Size {
		only.MinCount = new(int32(l.Size))
	}
	return nil
}

// positionOf tells a LeaderWorkerSet's leader from its workers, where it has a template of its own.
func (l *LiveGang) positionOf(pod *corev1.Pod) position {
	p := positionOf(pod)
	if slices.ContainsFunc(l.sets, func(set podSet) bool { return set.replicasAreGangs && set.role == "leader" }) {
		if p.index == 0 {
			return position{role: "leader"}
		}
		p.index = max(-1, p.index-1)
	}
	return p
}

// Locate returns the position of a pod's group in the workload, and its rank there. Either is -1 where the pod does not tell.
func (l *LiveGang) Locate(pod *corev1.Pod) (group, rank int) {
	if l.ByShape {
		name := shapeName(pod)
		return slices.IndexFunc(l.sets, func(set podSet) bool { return set.role == name }), -1
	}
	p := l.positionOf(pod)
	group = slices.IndexFunc(l.sets, func(set podSet) bool { return set.role == p.role })
	if group < 0 {
		return -1, -1
	}
	if l.sets[group].replica != "" {
		// Each replica is a group, and they follow each other.
		group += p.replica
		if p.replica < 0 || group >= len(l.sets) || l.sets[group].role != p.role {
			return -1, -1
		}
		p.replica = 0
	}
	set := l.sets[group]
	each := int(set.count / max(1, set.replicas))
	if p.replica < 0 || p.index < 0 || p.index >= each {
		return group, -1
	}
	return group, p.replica*each + p.index
}
