package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// This file turns what a server lists into a simulation's input.

// FleetOf returns a server's nodes, which must be listed in full, as an empty fleet. They are all
// healthy and in service, since today's faults say nothing about the days that are replayed.
func FleetOf(nodes []*pb.Node, levels []string) (*place.Snapshot, error) {
	snapshot := &place.Snapshot{Levels: levels}
	for _, n := range nodes {
		node, err := nodeOf(n)
		if err != nil {
			return nil, fmt.Errorf("node %s: %w", n.GetName(), err)
		}
		snapshot.Nodes = append(snapshot.Nodes, fleet.NewNodeState(node, nil, nil))
	}
	return snapshot, nil
}

func nodeOf(n *pb.Node) (*fleet.Node, error) {
	taints, errTaints := convert.Taints(n.GetTaints())
	allocatable, errAllocatable := convert.Resources(n.GetAllocatable())
	if err := cmp.Or(errTaints, errAllocatable); err != nil {
		return nil, err
	}
	l := fleet.Layers{Name: n.GetName(), Operator: fleet.Overrides{Labels: n.GetLabels(), Taints: taints}}
	if n.GetMachine() == nil || n.GetSource() != "" {
		l.Cluster = &fleet.ClusterNode{Allocatable: allocatable, MaxPods: int(n.GetMaxPods())}
	}
	if n.GetMachine() != nil {
		l.Report = convert.ReportOn(convert.DecodeMachine(n.GetMachine()),
			&pb.ReportNodeRequest{Kubelet: n.GetKubelet(), SystemReserve: n.GetSystemReserve(), MaxPods: n.GetMaxPods()})
	}
	return capacity.AsNew(l.Merge(), nil)
}

// JobsOf turns reservations into jobs, by arrival. Those that have not ended last for their time limit, or
// else until now. It leaves out and counts the requests that never started and whose durations are not known.
func JobsOf(reservations []*pb.Reservation, now time.Time) (jobs []Job, leftOut int) {
	// A replay takes jobs for one kind only if they share a pointer.
	kinds := map[[2]string]*fleet.Workload{}
	for _, r := range reservations {
		w, err := convert.Workload(r.GetNamespace(), r.GetWorkload())
		if err != nil || len(r.GetMembers()) == 0 && (r.GetEndTime() != nil || r.GetTimeLimit() == nil) {
			leftOut++
			continue
		}
		kind := [2]string{w.Namespace, w.Encoded}
		kinds[kind] = cmp.Or(kinds[kind], w)
		job := Job{Arrives: r.GetCreateTime().AsTime(), Team: r.GetNamespace(), Workload: kinds[kind], Creator: r.GetCreator(), TimeLimit: r.GetTimeLimit().AsDuration()}
		start, end := cmp.Or(r.GetStartTime(), r.GetCreateTime()).AsTime(), now
		if r.GetEndTime() != nil {
			end = r.GetEndTime().AsTime()
		}
		job.Duration = max(0, end.Sub(start))
		if len(r.GetMembers()) == 0 {
			start, job.Duration = now, 0
		}
		if r.GetEndTime() == nil {
			job.Duration = max(job.Duration, job.TimeLimit)
		}
		job.Waited, job.GPUs = max(0, start.Sub(job.Arrives)), gpusIn(quota.Least(w))
		jobs = append(jobs, job)
	}
	slices.SortStableFunc(jobs, func(a, b Job) int { return a.Arrives.Compare(b.Arrives) })
	return jobs, leftOut
}

// gpusIn counts a share of a GPU as one.
func gpusIn(amounts fleet.Resources) int {
	milli := amounts.Get(gpuResource) + amounts.Get("amd.com/gpu")
	return int((milli + fleet.Whole - 1) / fleet.Whole)
}

// QuotaOf is the quota that a server lists.
func QuotaOf(q *pb.Quota) (*fleet.Quota, error) {
	hard, errHard := convert.Amounts(q.GetHard())
	guaranteed, errGuaranteed := convert.Amounts(q.GetGuaranteed())
	return &fleet.Quota{Namespace: q.GetNamespace(), Hard: hard, Guaranteed: guaranteed, Weight: q.GetWeight()}, cmp.Or(errHard, errGuaranteed)
}
