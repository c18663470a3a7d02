package manifest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Other projects' annotations that give gang rules.
const (
	kueueRequired  = "kueue.x-k8s.io/podset-required-topology"
	kueuePreferred = "kueue.x-k8s.io/podset-preferred-topology"
	kueueGroup     = "kueue.x-k8s.io/podset-group-name"
	kueueSliceKey  = "kueue.x-k8s.io/podset-slice-required-topology"
	kueueSliceSize = "kueue.x-k8s.io/podset-slice-size"

	jobSetExclusive       = "alpha.jobset.sigs.k8s.io/exclusive-topology"
	leaderWorkerExclusive = "leaderworkerset.sigs.k8s.io/exclusive-topology"
)

// exclusiveLabels has, for each annotation that gives a replica a domain of its
// own, the label by which the controller tells the replicas apart.
var exclusiveLabels = map[string]string{
	jobSetExclusive: "jobset.sigs.k8s.io/job-key", leaderWorkerExclusive: "leaderworkerset.sigs.k8s.io/group-key",
}

// splitReplicas gives each replica a set of its own, if a rule holds for each alone.
func splitReplicas(sets []podSet) ([]podSet, error) {
	ruled := map[identity]bool{}
	for _, set := range sets {
		a := set.pod.Annotations
		ruled[set.identity()] = ruled[set.identity()] || a[jobSetExclusive] != "" ||
			set.replicasAreGangs && cmp.Or(a[leaderWorkerExclusive], a[WithinAnnotation], a[SlicesAnnotation], a[kueueRequired], a[kueuePreferred], a[kueueSliceKey]) != ""
	}
	var split []podSet
	for _, set := range sets {
		if !ruled[set.identity()] || set.replicas <= 1 || !set.replicasAreGangs && set.pod.Annotations[jobSetExclusive] == "" {
			split = append(split, set)
			continue
		}
		if err := fleet.CheckLimit("groups, with one for each replica", len(split)+int(set.replicas), fleet.MaxGroups); err != nil {
			return nil, set.object.wrap(err)
		}
		for i := range set.replicas {
			one := set
			one.pod, one.count, one.replicas, one.replica = set.pod.DeepCopy(), set.count/set.replicas, 1, strconv.Itoa(int(i))
			split = append(split, one)
		}
	}
	return split, nil
}

// gangID is equal for the sets that make up one job.
func (s podSet) gangID() string {
	switch name := s.pod.Annotations[GangAnnotation]; {
	case s.replicasAreGangs:
		return fmt.Sprint(s.identity(), s.replica)
	case name != "":
		return name
	}
	return fmt.Sprint(s.identity())
}

// domainRule keeps the sets that have an equal one in one domain.
type domainRule struct {
	scope, key string
	required   bool
}

func (s podSet) domainRules() ([]domainRule, error) {
	var rules []domainRule
	annotations := s.pod.Annotations
	for text := range strings.FieldsFuncSeq(annotations[WithinAnnotation], func(r rune) bool { return r == ',' || r == ' ' }) {
		key, strength, _ := strings.Cut(text, ":")
		if key == "" || !slices.Contains([]string{"", "required", "preferred"}, strength) {
			return nil, badAnnotation(WithinAnnotation, text, "KEY or KEY:preferred, such as rack")
		}
		rules = append(rules, domainRule{s.gangID(), key, strength != "preferred"})
	}
	// Kueue's rules hold for one template, or for those that share a group's name.
	scope := s.gangID() + "/" + cmp.Or(annotations[kueueGroup], s.role)
	if key := annotations[kueueRequired]; key != "" {
		rules = append(rules, domainRule{scope, key, true})
	}
	if key := annotations[kueuePreferred]; key != "" {
		rules = append(rules, domainRule{scope, key, false})
	}
	return rules, nil
}

// applyDomainRules puts each rule on the workload or on a group. One that joins
// only some of the groups becomes affinity between their pods. It returns each set's own rules.
func applyDomainRules(sets []podSet, workload *pb.Workload) ([][]*pb.Within, error) {
	var rules []domainRule
	holders := map[domainRule][]int{}
	for i, set := range sets {
		set.applyExclusiveTopology()
		own, err := set.domainRules()
		if err == nil {
			err = fleet.CheckLimit("annotation "+WithinAnnotation, len(own), fleet.MaxLabels)
		}
		if err != nil {
			return nil, set.object.wrap(err)
		}
		for _, rule := range own {
			if holders[rule] == nil {
				rules = append(rules, rule)
			}
			holders[rule] = slices.Compact(append(holders[rule], i))
		}
	}
	bySet := make([][]*pb.Within, len(sets))
	for _, rule := range rules {
		within := &pb.Within{TopologyKey: rule.key, Required: rule.required}
		switch held := holders[rule]; len(held) {
		case len(sets):
			workload.Within = append(workload.Within, within)
		case 1:
			bySet[held[0]] = append(bySet[held[0]], within)
		default:
			for _, i := range held {
				keepTogether(sets[i].pod, "topoplace/domain-"+digest(rule.scope), "true", rule)
			}
		}
	}
	return bySet, nil
}

// applyExclusiveTopology adds the rules that JobSet's and LeaderWorkerSet's webhooks add.
func (s podSet) applyExclusiveTopology() {
	annotation, scope := jobSetExclusive, s.gangID()+"/"+s.role+"/"+s.replica
	if s.replicasAreGangs {
		annotation, scope = leaderWorkerExclusive, s.gangID()
	}
	key, label := s.pod.Annotations[annotation], exclusiveLabels[annotation]
	if key == "" || s.replicas == 0 {
		return
	}
	keepTogether(s.pod, label, digest(scope), domainRule{key: key, required: true})
	others := corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: label, Operator: metav1.LabelSelectorOpExists}, {Key: label, Operator: metav1.LabelSelectorOpNotIn, Values: []string{digest(scope)}},
	}}}
	away := cmp.Or(s.pod.Spec.Affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	away.RequiredDuringSchedulingIgnoredDuringExecution = append(away.RequiredDuringSchedulingIgnoredDuringExecution, others)
	s.pod.Spec.Affinity.PodAntiAffinity = away
}

// keepTogether gives a pod a label, and affinity to the pods that have it.
func keepTogether(pod *corev1.Pod, label, value string, rule domainRule) {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, label, value)
	term := corev1.PodAffinityTerm{TopologyKey: rule.key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{label: value}}}
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	toward := cmp.Or(pod.Spec.Affinity.PodAffinity, &corev1.PodAffinity{})
	if rule.required {
		toward.RequiredDuringSchedulingIgnoredDuringExecution = append(toward.RequiredDuringSchedulingIgnoredDuringExecution, term)
	} else {
		toward.PreferredDuringSchedulingIgnoredDuringExecution = append(toward.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
	}
	pod.Spec.Affinity.PodAffinity = toward
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:5])
}

// applySizeRules sets a group's slices and least count. A controller's
// annotations are meant for its workers, so its smaller sets do not inherit them.
func applySizeRules(sets []podSet, i int, group *pb.Group) error {
	set := sets[i]
	largest := !slices.ContainsFunc(sets, func(other podSet) bool { return other.identity() == set.identity() && other.count > set.count })
	annotation := func(key string) string {
		if value := set.pod.Annotations[key]; largest || value != set.meta.Annotations[key] {
			return strings.TrimSpace(value)
		}
		return ""
	}
	if text := annotation(MinCountAnnotation); text != "" {
		count, ok := positive(text)
		if !ok {
			return badAnnotation(MinCountAnnotation, text, "a whole number above zero")
		}
		group.MinCount = &count
	}
	if key, text := annotation(kueueSliceKey), annotation(kueueSliceSize); key != "" {
		size, ok := positive(text)
		if text == "" && set.object.kind == kindJobSet && set.count > 0 {
			size, ok = set.count/set.replicas, true // Kueue's default makes each Job a slice.
		}
		if !ok {
			return badAnnotation(kueueSliceSize, text, "a whole number above zero")
		}
		group.Slices = &pb.Slices{Size: size, TopologyKey: key}
	}
	if text := annotation(SlicesAnnotation); text != "" {
		number, key, _ := strings.Cut(text, ":")
		size, ok := positive(number)
		if !ok || key == "" {
			return badAnnotation(SlicesAnnotation, text, "SIZE:KEY, such as 8:rack")
		}
		group.Slices = &pb.Slices{Size: size, TopologyKey: key}
	}
	return checkGangSize(sets, set)
}

// checkGangSize refuses a gang of which the manifest has only a part.
func checkGangSize(sets []podSet, set podSet) error {
	text := strings.TrimSpace(set.pod.Annotations[GangSizeAnnotation])
	if text == "" {
		return nil
	}
	size, ok := positive(text)
	if !ok {
		return badAnnotation(GangSizeAnnotation, text, "a whole number above zero")
	}
	present := int64(0)
	for _, other := range sets {
		if other.gangID() == set.gangID() {
			present += int64(other.count)
		}
	}
	if present < int64(size) {
		return fleet.Invalid("annotation "+GangSizeAnnotation, "the gang has %d pods, and the manifest only %d of them", size, present)
	}
	return nil
}

func positive(text string) (int32, bool) {
	number, err := strconv.ParseInt(text, 10, 32)
	return int32(number), err == nil && number > 0
}
