package manifest

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// Shortfall is the pods that a controller wants and that do not exist.
type Shortfall struct {
	Kind string
	fleet.Key
	Suspended bool
	Missing   []PodRun
}

// PodRun is some equal pods.
type PodRun struct {
	Count  int
	Charge PodCharge
	role   string
}

// podController is an object that wants pods.
type podController struct {
	wanted []PodRun
	// reported is how many pods its status says it has. A dump may leave the pods themselves out.
	reported  int
	suspended bool
	parent    identity
}

// makesPods leaves out the kinds that only hold a template for another object.
func makesPods(kind string) bool {
	_, templated := templatedKinds[kind]
	return (templated || typedKinds[kind] != nil) && !slices.Contains([]string{kindPod, "CronJob", "RayJob", "RayService", kindRuntime, kindClusterRuntime}, kind)
}

// readController returns one that wants nothing for an object that has finished, or makes no pods.
func readController(o object) (*podController, error) {
	sets, err := readPodSets(o)
	if err != nil || len(sets) == 0 {
		return &podController{}, err
	}
	root := rootOf(o)
	c := &podController{
		parent: controllerOf(&sets[0].meta), suspended: root.isTrue("spec.suspend") || root.isTrue("spec.runPolicy.suspend"),
		reported: int(root.number("status.replicas", root.number("status.active", 0))),
	}
	ended := []string{"Complete", "Completed", "Succeeded", "Failed", "Aborted", "Terminated"}
	if sets[0].meta.DeletionTimestamp != nil || slices.Contains(ended, root.text("status.state.phase")) ||
		slices.ContainsFunc(root.each("status.conditions.*"), func(p part) bool { return slices.Contains(ended, p.text("type")) && p.isTrue("status") }) {
		return c, nil
	}
	left := int64(math.MaxInt32)
	if o.kind == kindJob {
		// Without completions, a Job starts no pod once one has succeeded.
		if done := root.number("status.succeeded", 0); done > 0 {
			left = max(0, root.number("spec.completions", 0)-done)
		}
	}
	for _, set := range sets {
		c.wanted = append(c.wanted, PodRun{Count: int(min(int64(set.count), left)), Charge: chargeOf(set.pod), role: set.role})
	}
	return c, root.err
}

// Shortfalls lists the controllers that have fewer pods than they want, by namespace, kind and name.
func (b *Backlog) Shortfalls() (all []Shortfall) {
	existing, delegates := b.podsByController(), map[identity]bool{}
	for _, c := range b.controllers {
		// An MPIJob makes its workers itself, and only its launcher through a Job.
		delegates[c.parent] = c.parent.kind != "MPIJob"
	}
	for _, id := range slices.SortedFunc(maps.Keys(b.controllers), func(a, b identity) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
	}) {
		c, roles := b.controllers[id], map[string]int{}
		for _, pod := range existing[id] {
			roles[positionOf(pod.Pod).role]++
		}
		missing := -max(c.reported, len(existing[id]))
		for _, run := range c.wanted {
			missing += run.Count
		}
		s := Shortfall{Kind: id.kind, Key: fleet.Key{Namespace: id.namespace, Name: id.name}, Suspended: c.suspended}
		for _, run := range c.wanted {
			run.Count = min(missing, run.Count-roles[run.role])
			if run.Count > 0 {
				s.Missing, missing = append(s.Missing, run), missing-run.Count
			}
		}
		if len(s.Missing) > 0 && !delegates[id] {
			all = append(all, s)
		}
	}
	return all
}

// podsByController counts a pod for its controller, for the Deployment above that, and for its gang's owner.
func (b *Backlog) podsByController() map[identity][]*DumpedPod {
	pods := map[identity][]*DumpedPod{}
	for _, pod := range b.Pods {
		direct := controllerOf(&pod.ObjectMeta)
		owners := []identity{direct}
		if name, found := strings.CutSuffix(direct.name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found && direct.kind == kindReplicaSet {
			owners = append(owners, identity{pod.Namespace, kindDeployment, name})
		}
		if m, inGang := GangOf(pod.Pod); inGang && ownerOf(m) != direct {
			owners = append(owners, ownerOf(m))
		}
		for _, id := range owners {
			// Kubernetes' own controllers replace a pod that has ended. A training job's do not.
			if !pod.Finished() || typedKinds[id.kind] == nil {
				pods[id] = append(pods[id], pod)
			}
		}
	}
	return pods
}
