package why

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/place"
)

// work is a pending pod, or a gang that has some.
type work struct {
	*fleet.Workload
	owner   fleet.Key
	pending []*pod
	// bound are a gang's pods that have their nodes, and kept the same as members of its workload.
	bound, kept []*fleet.Member
	// counts has each group's pods, bound or not.
	counts map[int]int
}

// place finds room for what is pending, beside what is bound. It leaves the fleet as it was.
func (w *work) place(ctx context.Context, f *place.Fleet) place.Answer {
	request := place.Request{Workload: w.Workload, Owner: w.owner}
	if len(w.kept) == 0 {
		return f.Place(ctx, request)
	}
	return f.Resize(ctx, request, place.Change{Members: w.kept, Counts: w.counts})
}

// unchecked names what can keep the pods off a node without the dump showing it.
func (w *work) unchecked() (notes []string) {
	for _, p := range w.pending {
		for _, volume := range p.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
				notes = append(notes, "not checked: volume "+volume.Name)
			}
		}
	}
	for _, group := range w.Groups {
		for _, what := range group.Shape.Unmodelled {
			notes = append(notes, "not checked: "+what)
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

// explainUnit explains the unscheduled pods of a unit: as a gang if they are one, and the rest one by one.
func (e *explainer) explainUnit(ctx context.Context, pods []*pod) {
	if m, inGang := manifest.GangOf(pods[0].Pod); inGang {
		pods = e.explainGang(ctx, m, pods)
	}
	for _, p := range pods {
		if unscheduled(p) {
			e.add(e.explainPod(ctx, p))
		}
	}
}

func (e *explainer) explainPod(ctx context.Context, p *pod) Finding {
	f := findingOn(p)
	if !exists(p) {
		if _, refusal := e.quotas.admit(p.Namespace, p.Charge, 1); refusal != nil {
			return refusal.on(f)
		}
	}
	request := manifest.PodWorkload(p.Pod)
	if err := manifest.AddClaims(request.GetGroups()[0], p.Pod, e.backlog.ResolveClaim); err != nil {
		return invalid(f, err)
	}
	w, err := convert.Workload(p.Namespace, request)
	if err != nil {
		return invalid(f, err)
	}
	return e.judge(ctx, f, &work{Workload: w, owner: keyOf(p), pending: []*pod{p}})
}

func invalid(f Finding, err error) Finding {
	f.Cause, f.Message = Invalid, err.Error()
	return f
}

// explainGang returns the pods that turn out to be in no gang.
func (e *explainer) explainGang(ctx context.Context, m manifest.Membership, pods []*pod) (others []*pod) {
	f := Finding{Kind: "gang", Namespace: m.Key.Namespace, Name: m.Key.Name}
	pending := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !unscheduled(p) })
	f.Pods = convert.Map(pending, func(p *pod) string { return p.Name })
	live, notes, err := e.readGang(m, pods)
	f.Notes = notes
	switch {
	case err != nil:
		e.add(invalid(f, err))
		return nil
	case live.Missing > 0:
		f.Cause, f.Message = Incomplete, fmt.Sprintf("it starts with %d pods, of which only %d exist", live.Size, len(pods))
		if _, refusal := e.quotas.try(f.Namespace, pods[0].Charge, live.Missing); refusal != nil {
			f.Notes = append(f.Notes, f.Message)
			f = refusal.on(f)
		}
		e.add(f)
		return nil
	case live.Workload == nil:
		return pods
	}
	w, others, err := e.gangWork(m, live, pods)
	switch {
	case err != nil:
		e.add(invalid(f, err))
		return nil
	case len(w.pending) > 0:
		f.Pods = convert.Map(w.pending, func(p *pod) string { return p.Name })
		if len(w.bound) > 0 {
			f.Notes = append(f.Notes, fmt.Sprintf("it is half started: %d of its %d pods hold their nodes meanwhile", len(w.bound), len(w.bound)+len(w.pending)))
		}
		// The bound pods were imported one by one. They must be members of the gang for its rules to count them.
		for _, onto := range []*place.Fleet{e.now, e.ahead} {
			onto.Remove(w.bound...)
			onto.Add(w.kept...)
		}
		e.add(e.judge(ctx, f, w))
	}
	return others
}

// readGang takes a gang whose owner the dump lacks to be the pods that the dump has.
func (e *explainer) readGang(m manifest.Membership, pods []*pod) (live *manifest.LiveGang, notes []string, err error) {
	owner, objects := e.backlog.Owner(m), convert.Map(pods, func(p *pod) *corev1.Pod { return p.DeepCopy() })
	if m.Owner.Kind != "" && owner == nil && (!m.Owner.IsPlainJob() || manifest.HasGangRules(pods[0].Annotations)) {
		notes = []string{fmt.Sprintf("its %s is not in the dump, so the gang is taken to be the pods that are", m.Owner.Kind)}
		m.Owner = manifest.Owner{}
		metav1.SetMetaDataAnnotation(&objects[0].ObjectMeta, manifest.GangSizeAnnotation, strconv.Itoa(len(pods)))
	}
	// A dump may lack the templates. A pending pod then leads to the ResourceClaim that was made from one.
	resolve := func(role *corev1.Pod, ref corev1.PodResourceClaim) (*pb.Claim, error) {
		same := func(own corev1.PodResourceClaim) bool { return reflect.DeepEqual(own, ref) }
		for _, p := range pods {
			if unscheduled(p) && slices.ContainsFunc(p.Spec.ResourceClaims, same) {
				return e.backlog.ResolveClaim(p.Pod, ref)
			}
		}
		return e.backlog.ResolveClaim(role, ref)
	}
	live, err = manifest.ReadLiveGang(m, owner, objects, resolve)
	return live, notes, err
}

// gangWork sorts a gang's pods into its groups. It also returns those that belong to none.
func (e *explainer) gangWork(m manifest.Membership, live *manifest.LiveGang, pods []*pod) (w *work, others []*pod, err error) {
	w = &work{owner: m.Key, counts: map[int]int{}}
	for _, group := range live.Workload.GetGroups() {
		// InCluster would keep the gang off imported nodes, and a dump has no others.
		group.InCluster = false
	}
	for _, p := range pods {
		group, rank := live.Locate(p.Pod)
		if group < 0 {
			others = append(others, p)
			continue
		}
		if bound := e.members[keyOf(p)]; bound != nil {
			kept := *bound
			kept.Group, kept.Index = group, w.counts[group]
			if rank >= 0 {
				kept.Index = rank
			}
			w.bound, w.kept = append(w.bound, bound), append(w.kept, &kept)
		} else if unscheduled(p) {
			w.pending = append(w.pending, p)
		} else {
			continue
		}
		w.counts[group]++
	}
	w.Workload, err = convert.Workload(m.Key.Namespace, live.Workload)
	for _, kept := range w.kept {
		kept.Workload = w.Workload
	}
	return w, others, err
}
