package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
)

// Parsed is a manifest's workload.
type Parsed struct {
	// Name is that of the first workload object. Both may be empty.
	Name, Namespace string
	Workload        *pb.Workload
	// TimeLimit is the longest that any of the pods is annotated with, or zero.
	TimeLimit time.Duration
	// Warnings name what was skipped, not understood or not checked.
	Warnings []string
}

// maxPodSets leaves room for the pods that "kubectl get all" lists beside their controllers.
const maxPodSets = 4096

// Workload reads all the pods that a manifest would make as one gang, with a group
// for each pod template. It refuses a manifest that has pods which it cannot read.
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
	runtimes map[identity]trainingRuntime
	// claims has the spec of each ResourceClaim and ResourceClaimTemplate.
	claims        map[identity]*resourceapi.ResourceClaimSpec
	deviceClasses dra.Classes
	// clusterClaims is set for a gang of a live cluster, whose claims are not in a manifest.
	clusterClaims ClaimResolver
	warnings      warningSet
}

type priorityClass struct {
	value         int32
	neverPreempts bool
}

func newGang() *gang {
	// Every cluster has these two classes.
	classes := map[string]priorityClass{"system-cluster-critical": {value: 2_000_000_000}, "system-node-critical": {value: 2_000_001_000}}
	return &gang{classes: classes, runtimes: map[identity]trainingRuntime{}, claims: map[identity]*resourceapi.ResourceClaimSpec{}, deviceClasses: dra.Classes{}}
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
	if o.kind == kindRuntime || o.kind == kindClusterRuntime {
		runtime, err := readRuntime(o)
		g.runtimes[identity{kind: o.kind, name: o.name}] = runtime
		return err
	}
	if draReaders[o.kind] != nil {
		return g.addDRA(o)
	}
	if why := whySkipped(o); why != "" {
		g.warnings.add(skipped(o, why))
		return nil
	}
	sets, err := readPodSets(o)
	if err != nil {
		return err
	}
	if len(sets) == 0 {
		g.warnings.add(skipped(o, misspeltKind(o.kind)))
	}
	g.sets = append(g.sets, sets...)
	return fleet.CheckLimit("workload objects", len(g.sets), maxPodSets)
}

func whySkipped(o object) string {
	annotations := lookup(lookup(o.tree, "metadata"), "annotations")
	switch skip, _ := parseBool(lookupText(annotations, SkipAnnotation)); {
	case skip:
		return "it has the annotation " + SkipAnnotation
	case strings.HasPrefix(lookupText(annotations, "helm.sh/hook"), "test"):
		return "a Helm test"
	case o.kind == "DaemonSet":
		return "its pods are not placed"
	case o.kind == "LimitRange":
		return "its defaults are not applied"
	}
	return ""
}

// resolve returns the pods to be placed, or an error that names what cannot be.
func (g *gang) resolve(set podSet) ([]podSet, error) {
	if set.unknownKind {
		return nil, fleet.Invalid("", "it holds a pod template, and this kind is not known; %s",
			cmp.Or(misspeltKind(set.object.kind), "to leave it out, annotate it with "+SkipAnnotation+`: "true"`))
	}
	if set.trainJob != nil {
		return g.withRuntime(set)
	}
	return []podSet{set}, nil
}

// independent returns the sets whose pods no other object in the manifest stands for.
func (g *gang) independent() []podSet {
	present := map[identity]bool{}
	for _, set := range g.sets {
		present[set.identity()] = true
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

// groups returns one set for each group of the workload.
func (g *gang) groups() ([]podSet, error) {
	var sets []podSet
	for _, set := range g.independent() {
		resolved, err := g.resolve(set)
		if err != nil {
			return nil, set.object.wrap(err)
		}
		sets = append(sets, resolved...)
		if err := fleet.CheckLimit("workload objects and their templates", len(sets), fleet.MaxGroups); err != nil {
			return nil, err
		}
	}
	if len(sets) == 0 {
		return nil, fleet.Invalid("", "there is no Pod, Deployment, Job or other object that makes pods%s", g.warnings.summary())
	}
	return splitReplicas(sets)
}

func (g *gang) finish() (*Parsed, error) {
	sets, err := g.groups()
	if err != nil {
		return nil, err
	}
	parsed := &Parsed{Name: sets[0].object.name, Workload: &pb.Workload{}}
	within, err := applyDomainRules(sets, parsed.Workload)
	if err != nil {
		return nil, err
	}
	var priorities []int32
	for i, set := range sets {
		if err := parsed.addGroup(sets, i, within[i]); err != nil {
			return nil, set.object.wrap(err)
		}
		if err := g.resolveClaims(set, parsed.Workload.Groups[i]); err != nil {
			return nil, set.object.wrap(err)
		}
		if set.replica == "" || set.replica == "0" {
			g.warnings.add(set.warnings...)
			g.warnOfCaveats(set)
		}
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

func (p *Parsed) addGroup(sets []podSet, i int, within []*pb.Within) error {
	set := sets[i]
	if namespace := set.meta.Namespace; namespace != "" && p.Namespace != "" && namespace != p.Namespace {
		return fleet.Invalid("metadata.namespace", "a gang has one namespace, and this manifest has both %s and %s", shorten(p.Namespace), shorten(namespace))
	}
	p.Namespace = cmp.Or(p.Namespace, set.meta.Namespace)
	limit, errLimit := TimeLimit(set.pod.Annotations)
	p.TimeLimit = max(p.TimeLimit, limit)
	_, err := readAnnotations(set.pod.Annotations)
	if err := cmp.Or(err, errLimit, readHardware(set.pod, &pb.Group{})); err != nil {
		return err
	}
	one := plainWorkload(set.pod)
	if err := cmp.Or(readColocation(set.pod, one), p.joinReclaimable(one)); err != nil {
		return err
	}
	group := one.Groups[0]
	group.Name, group.Count, group.Within = groupName(sets, i), new(set.count), within
	p.Workload.Groups = append(p.Workload.Groups, group)
	p.Workload.Unmovable = p.Workload.Unmovable || one.Unmovable
	return applySizeRules(sets, i, group)
}

// groupName is the object's name and the role's, with as much added as it takes to be unique.
// A lone group keeps the default, so that equal pods make equal workloads.
func groupName(sets []podSet, i int) string {
	if len(sets) == 1 {
		return ""
	}
	o, name := sets[i].object, sets[i].name()
	sameName, sameKind := 0, 0
	for _, other := range sets {
		if other.name() == name {
			sameName++
			if other.object.kind == o.kind {
				sameKind++
			}
		}
	}
	switch kind := strings.ToLower(o.kind); {
	case name == "":
		return fmt.Sprintf("%s-%d", kind, i)
	case sameName == 1:
		return name
	case sameKind == 1:
		return name + "-" + kind
	default:
		return fmt.Sprintf("%s-%d", name, i)
	}
}

func (s podSet) name() string {
	return strings.Join(slices.DeleteFunc([]string{s.object.name, s.role, s.replica}, func(part string) bool { return part == "" }), "-")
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
