package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	schedulingv1 "k8s.io/api/scheduling/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Parsed is a manifest's workload.
type Parsed struct {
	// Name is that of the first workload object. Both may be empty.
	Name, Namespace string
	Workload        *pb.Workload
	// Warnings name what was skipped, not understood or not checked.
	Warnings []string
}

// maxPodSets leaves room for the pods that "kubectl get all" lists beside their controllers.
const maxPodSets = 4096

// Workload reads the Pods, Deployments, StatefulSets, ReplicaSets and Jobs of a
// manifest as one gang. Where there are several, each is a group named after it.
func Workload(text []byte) (*Parsed, error) {
	g := newGang()
	if err := eachObject(text, g.add); err != nil {
		return nil, err
	}
	return g.finish()
}

// gang gathers a manifest's objects.
type gang struct {
	sets     []podSet
	classes  map[string]priorityClass
	warnings warningSet
}

type priorityClass struct {
	value         int32
	neverPreempts bool
}

func newGang() *gang {
	// Every cluster has these two classes.
	return &gang{classes: map[string]priorityClass{"system-cluster-critical": {value: 2_000_000_000}, "system-node-critical": {value: 2_000_001_000}}}
}

func (g *gang) add(o object) error {
	if o.kind == kindPriorityClass {
		class, warnings, err := decode[schedulingv1.PriorityClass](o)
		if err != nil {
			return err
		}
		g.warnings.add(warnings...)
		g.classes[class.Name] = priorityClass{class.Value, neverPreempts(class.PreemptionPolicy)}
		if class.GlobalDefault {
			g.classes[""] = g.classes[class.Name]
		}
		return nil
	}
	read, isWorkload := podSetReaders[o.kind]
	if !isWorkload {
		g.warnings.add(skipped(o, whyNotPlaced(o.kind)))
		return nil
	}
	set, err := read(o)
	if err != nil {
		return err
	}
	if strings.HasPrefix(set.meta.Annotations["helm.sh/hook"], "test") {
		g.warnings.add(skipped(o, "a Helm test"))
		return nil
	}
	g.sets = append(g.sets, set)
	return fleet.CheckLimit("workload objects", len(g.sets), maxPodSets)
}

func whyNotPlaced(kind string) string {
	switch kind {
	case "DaemonSet", "CronJob", "ReplicationController":
		return "its pods are not placed"
	case "LimitRange":
		return "its defaults are not applied"
	}
	return misspeltKind(kind)
}

// independent returns the sets whose pods no other object in the manifest stands for.
func (g *gang) independent() []podSet {
	type identity struct{ namespace, kind, name string }
	present := map[identity]bool{}
	for _, set := range g.sets {
		present[identity{set.meta.Namespace, set.object.kind, set.object.name}] = true
	}
	var kept []podSet
	for _, set := range g.sets {
		owned := false
		for _, owner := range set.meta.OwnerReferences {
			owned = owned || present[identity{set.meta.Namespace, owner.Kind, owner.Name}]
		}
		if owned {
			g.warnings.add(skipped(set.object, "its owner is in the manifest"))
		} else {
			kept = append(kept, set)
		}
	}
	return kept
}

func (g *gang) finish() (*Parsed, error) {
	sets := g.independent()
	if len(sets) == 0 {
		return nil, fleet.Invalid("", "there is no Pod, Deployment, StatefulSet, ReplicaSet or Job%s", g.warnings.summary())
	}
	if err := fleet.CheckLimit("workload objects", len(sets), fleet.MaxGroups); err != nil {
		return nil, err
	}
	parsed := &Parsed{Name: sets[0].object.name, Workload: &pb.Workload{}}
	var priorities []int32
	for i, set := range sets {
		if err := parsed.addGroup(set, groupName(sets, i)); err != nil {
			return nil, set.object.wrap(err)
		}
		g.warnings.add(set.warnings...)
		g.warnOfCaveats(set)
		priorities = append(priorities, g.priority(set))
		// A gang is placed whole, so it cannot preempt for only some of its pods.
		if spec := &set.pod.Spec; neverPreempts(spec.PreemptionPolicy) || spec.PreemptionPolicy == nil && g.classes[spec.PriorityClassName].neverPreempts {
			parsed.Workload.PreemptionPolicy = fleet.PreemptNever
		}
	}
	parsed.Workload.Priority = slices.Max(priorities)
	parsed.Warnings = g.warnings.list()
	if slices.Min(priorities) != parsed.Workload.Priority {
		parsed.Warnings = append(parsed.Warnings,
			fmt.Sprintf("the workloads' priorities differ, and the gang has the highest, %d", parsed.Workload.Priority))
	}
	return parsed, nil
}

func (p *Parsed) addGroup(set podSet, name string) error {
	if namespace := set.meta.Namespace; namespace != "" && p.Namespace != "" && namespace != p.Namespace {
		return fleet.Invalid("metadata.namespace", "a gang has one namespace, and this manifest has both %s and %s", shorten(p.Namespace), shorten(namespace))
	}
	p.Namespace = cmp.Or(p.Namespace, set.meta.Namespace)
	if _, err := readAnnotations(set.pod.Annotations); err != nil {
		return err
	}
	one := PodWorkload(set.pod)
	group := one.Groups[0]
	group.Name, group.Count = name, new(set.count)
	p.Workload.Groups = append(p.Workload.Groups, group)
	p.Workload.Unmovable = p.Workload.Unmovable || one.Unmovable
	return nil
}

// groupName is the object's name, with as much added as it takes to be unique.
// A lone group keeps the default, so that equal pods make equal workloads.
func groupName(sets []podSet, i int) string {
	if len(sets) == 1 {
		return ""
	}
	o := sets[i].object
	sameName, sameKind := 0, 0
	for _, other := range sets {
		if other.object.name == o.name {
			sameName++
			if other.object.kind == o.kind {
				sameKind++
			}
		}
	}
	switch kind := strings.ToLower(o.kind); {
	case o.name == "":
		return fmt.Sprintf("%s-%d", kind, i)
	case sameName == 1:
		return o.name
	case sameKind == 1:
		return o.name + "-" + kind
	default:
		return fmt.Sprintf("%s-%d", o.name, i)
	}
}

func (g *gang) priority(set podSet) int32 {
	spec := &set.pod.Spec
	if spec.Priority != nil {
		return *spec.Priority
	}
	class, known := g.classes[spec.PriorityClassName]
	if !known && spec.PriorityClassName != "" {
		g.warnings.addf(set.object, "PriorityClass %s is not in the manifest, so the priority is taken as 0", shorten(spec.PriorityClassName))
	}
	return class.value
}
