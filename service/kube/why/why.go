// Package why explains the pending pods and gangs in a dump of a Kubernetes cluster.
package why

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/place"
)

// The causes besides those for which a node refuses a pod.
const (
	TooLarge   fleet.Cause = "TOO_LARGE"
	Fragmented fleet.Cause = "FRAGMENTED"
	Quota      fleet.Cause = "RESOURCE_QUOTA"
	Suspended  fleet.Cause = "SUSPENDED"
	Incomplete fleet.Cause = "INCOMPLETE_GANG"
	Gated      fleet.Cause = "GATED"
	Nominated  fleet.Cause = "NOMINATED"
	Starting   fleet.Cause = "STARTING"
	Behind     fleet.Cause = "BEHIND"
	Fits       fleet.Cause = "FITS"
	Invalid    fleet.Cause = "INVALID"
)

// Report explains a dump.
type Report struct {
	Nodes int `json:"nodes"`
	// Pods counts those that have not finished, and Pending those of them that have not started.
	Pods    int `json:"pods"`
	Pending int `json:"pending"`
	// Uncreated counts the pods that a ResourceQuota or a suspension keeps from existing.
	Uncreated int       `json:"uncreated"`
	Findings  []Finding `json:"findings"`
}

// Finding explains one pod, one gang, or the pods that one controller cannot create.
type Finding struct {
	Cause    fleet.Cause `json:"cause"`
	Resource string      `json:"resource,omitempty"`
	// Kind is "Pod", "gang", or that of a controller.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Pods names the pending pods, and Uncreated counts those that do not exist.
	Pods      []string `json:"pods,omitempty"`
	Uncreated int      `json:"uncreated,omitempty"`
	// Lasting is set where it would not fit even if all other work ended.
	Lasting bool `json:"lasting,omitempty"`
	// Nodes are those that it is on, or would fit.
	Nodes   []string `json:"nodes,omitempty"`
	Message string   `json:"message"`
	Notes   []string `json:"notes,omitempty"`
}

type explainer struct {
	backlog *manifest.Backlog
	// now is the cluster as dumped. ahead also has the pending work that fits, as far as it has been judged.
	now, ahead *place.Fleet
	diagnoser  *capacity.Diagnoser
	// members has the pods that hold room: the bound and the nominated.
	members   map[fleet.Key]*fleet.Member
	quotas    quotas
	report    *Report
	namespace string
}

// Explain judges a backlog on the snapshot into which the same dump was imported. Its only error is that of ctx.
// A namespace, if given, limits the report. The others' pending pods still compete for room.
func Explain(ctx context.Context, snap *place.Snapshot, backlog *manifest.Backlog, namespace string) (*Report, error) {
	e := &explainer{
		backlog: backlog, namespace: namespace, now: snap.Fork(), ahead: snap.Fork(), diagnoser: capacity.NewDiagnoser(snap),
		members: map[fleet.Key]*fleet.Member{}, quotas: newQuotas(backlog), report: &Report{Nodes: len(snap.Nodes), Findings: []Finding{}},
	}
	for _, n := range snap.Nodes {
		for _, m := range n.Members {
			e.members[m.Owner] = m
		}
	}
	for _, pods := range e.units() {
		if ctx.Err() != nil {
			break
		}
		e.explainUnit(ctx, pods)
	}
	for _, shortfall := range backlog.Shortfalls() {
		e.explainShortfall(shortfall)
	}
	return e.report, ctx.Err()
}

type pod = manifest.DumpedPod

func keyOf(p *pod) fleet.Key { return fleet.Key{Namespace: p.Namespace, Name: p.Name} }

func unscheduled(p *pod) bool { return p.Spec.NodeName == "" && p.Status.NominatedNodeName == "" }

// units returns each gang's pods, and each other pod alone, in the order in which kube-scheduler
// would try them: by priority and then age. It explains at once the pods that already have a node.
func (e *explainer) units() (units [][]*pod) {
	priority := func(p *pod) int32 { return *cmp.Or(p.Spec.Priority, new(int32)) }
	positions := map[manifest.Membership]int{}
	for _, p := range slices.SortedFunc(maps.Values(e.backlog.Pods), func(a, b *pod) int {
		return cmp.Or(cmp.Compare(priority(b), priority(a)), cmp.Compare(a.Created, b.Created), keyOf(a).Compare(keyOf(b)))
	}) {
		if p.Finished() || p.DeletionTimestamp != nil {
			continue
		}
		if e.reportsOn(p.Namespace) {
			e.report.Pods++
		}
		e.explainScheduled(p)
		m, inGang := manifest.GangOf(p.Pod)
		if at, seen := positions[m]; inGang && seen {
			units[at] = append(units[at], p)
		} else {
			positions[m], units = len(units), append(units, []*pod{p})
		}
	}
	return slices.DeleteFunc(units, func(pods []*pod) bool { return !slices.ContainsFunc(pods, unscheduled) })
}

func (e *explainer) explainScheduled(p *pod) {
	f := findingOn(p)
	switch {
	case unscheduled(p):
		return
	case p.Spec.NodeName == "":
		f.Cause, f.Nodes = Nominated, []string{p.Status.NominatedNodeName}
		f.Message = "the scheduler has chosen its node, and binds it once the preempted pods there have gone"
	case p.Status.Phase == corev1.PodPending:
		f.Cause, f.Nodes = Starting, []string{p.Spec.NodeName}
		f.Message = "it has its node, whose kubelet says: " + cmp.Or(p.WaitingFor, "nothing yet")
	default:
		return
	}
	e.add(f)
}

func findingOn(p *pod) Finding {
	return Finding{Kind: "Pod", Namespace: p.Namespace, Name: p.Name, Pods: []string{p.Name}}
}

func (e *explainer) reportsOn(namespace string) bool {
	return e.namespace == "" || namespace == e.namespace
}

func (e *explainer) add(f Finding) {
	if !e.reportsOn(f.Namespace) {
		return
	}
	e.report.Pending += len(f.Pods)
	e.report.Uncreated += f.Uncreated
	e.report.Findings = append(e.report.Findings, f)
}

// judge completes a finding on some work whose pods exist.
func (e *explainer) judge(ctx context.Context, f Finding, w *work) Finding {
	f.Notes = append(f.Notes, e.quotas.overruns(w.pending[0])...)
	noFit := w.place(ctx, e.now).NoFit
	if noFit != nil {
		f = describe(f, e.diagnoser.Diagnose(ctx, e.now, w.Workload, noFit), e.report.Nodes)
	}
	if gates := gatesOf(w.pending); len(gates) > 0 {
		otherwise := "without that it would fit"
		if noFit != nil {
			otherwise = "without that it still would not fit: " + f.Message
		}
		f.Cause, f.Resource, f.Notes = Gated, "", append(f.Notes, otherwise)
		f.Message = "no scheduler tries it while it has the scheduling gate " + strings.Join(gates, ", ")
		return f
	}
	if noFit != nil {
		return f
	}
	f.Notes = append(f.Notes, schedulerNotes(w.pending[0])...)
	answer := w.place(ctx, e.ahead)
	if answer.NoFit != nil {
		f.Cause, f.Message = Behind, "it would fit by itself, but not beside the pending pods that are older or of higher priority"
		return f
	}
	e.ahead.Add(answer.Members...)
	f.Cause, f.Message, f.Notes = Fits, "it fits, by all that the dump shows", append(f.Notes, w.unchecked()...)
	if len(answer.Members) < len(w.pending) {
		f.Message = fmt.Sprintf("%d of its pods fit, which is enough for it to start", len(answer.Members))
	}
	for _, m := range answer.Members {
		f.Nodes = append(f.Nodes, m.Node)
	}
	return f
}

func describe(f Finding, d capacity.Diagnosis, nodes int) Finding {
	f.Cause, f.Resource, f.Lasting, f.Message = d.Cause, d.Resource, d.Lasting, d.NoFit.Text(nil)
	switch {
	case d.Cause == fleet.CauseDomain || d.Cause == fleet.CauseSearchLimit:
	case d.Suitable > 0 && d.Suitable < nodes:
		f.Message = "counting only the nodes that could ever take it, " + f.Message
	case d.Suitable == 0 && (d.Cause == fleet.CauseTaint || d.Cause == fleet.CauseCordoned):
		f.Message = "counting only the nodes that it selects and that are large enough, " + f.Message
	case d.Suitable == 0 && d.Cause != fleet.CauseNodeAffinity:
		f.Message = "with the nodes that it selects empty but for their DaemonSets, " + f.Message
	}
	switch {
	case d.Cause == fleet.CauseInsufficient && d.Lasting:
		f.Cause = TooLarge
	case d.Scattered > 0:
		f.Cause, f.Notes = Fragmented, append(f.Notes, fmt.Sprintf("those nodes have %s free in all", fleet.Describe(d.Resource, d.Scattered)))
	}
	return f
}

func gatesOf(pods []*pod) (gates []string) {
	for _, p := range pods {
		for _, gate := range p.Spec.SchedulingGates {
			if !slices.Contains(gates, gate.Name) {
				gates = append(gates, gate.Name)
			}
		}
	}
	return gates
}

// schedulerNotes gives the scheduler's own word on a pod that seems to fit, since it knows of more than a dump has.
func schedulerNotes(p *pod) []string {
	for _, condition := range p.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return []string{fmt.Sprintf("the scheduler last said: %.400s", condition.Message)}
		}
	}
	if !exists(p) {
		return nil
	}
	return []string{"no scheduler has recorded an attempt; check that " + cmp.Or(p.Spec.SchedulerName, corev1.DefaultSchedulerName) + " is running"}
}

// exists tells a pod that an API server has accepted from one that someone has only written.
func exists(p *pod) bool { return p.UID != "" || p.Status.Phase != "" || p.Spec.NodeName != "" }
