package api

import (
	"cmp"
	"context"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

// MaxObservedPods bounds the pods in one node's observation.
const MaxObservedPods = 8192

// ReportNode replaces the agent's layer of a node.
func (s *Service) ReportNode(ctx context.Context, r *pb.ReportNodeRequest) (*pb.ReportNodeResponse, error) {
	if err := checkNode(ctx, r.GetName()); err != nil {
		return nil, err
	}
	report, err := convert.Report(r)
	if err != nil {
		return nil, err
	}
	revision, changed, err := s.backend.ReportNode(ctx, callerOf(ctx), r.GetName(), report)
	return &pb.ReportNodeResponse{Revision: revision, Changed: &changed}, err
}

// Heartbeat keeps a node from going stale, and takes its measured use.
func (s *Service) Heartbeat(ctx context.Context, r *pb.HeartbeatRequest) (*pb.HeartbeatResponse, error) {
	if err := checkNode(ctx, r.GetName()); err != nil {
		return nil, err
	}
	// A faulty measurement is refused only after the heartbeat has counted.
	needed, err := s.backend.Heartbeat(ctx, callerOf(ctx), r.GetName(), r.GetBootId())
	if err != nil || needed || r.GetUse() == nil {
		return &pb.HeartbeatResponse{ReportNeeded: needed}, err
	}
	window, loads, err := convert.MeasuredUse(r.GetUse())
	if err != nil {
		return nil, fleet.Under("use", err)
	}
	return &pb.HeartbeatResponse{}, s.backend.Measure(ctx, r.GetName(), ledger.MeasuredUse{Window: window, Loads: loads})
}

// ReportAllocations replaces predictions with what the agent sees in use.
func (s *Service) ReportAllocations(ctx context.Context, r *pb.ReportAllocationsRequest) (*pb.ReportAllocationsResponse, error) {
	observed, errPods := convert.Each("pods", r.GetPods(), MaxObservedPods, observedPod)
	groups, errGroups := convert.MemoryGroups(r.GetMemoryGroups())
	pinned, errPinned := convert.Each("pinnedPods", r.GetPinnedPods(), MaxObservedPods, pinnedPod)
	foreign, errForeign := convert.ForeignUses(r.GetForeignUses())
	if err := cmp.Or(checkNode(ctx, r.GetName()), convert.Text("bootId", r.GetBootId()), errPods, errGroups, errPinned, errForeign); err != nil {
		return nil, err
	}
	revision, warnings, err := s.backend.ReportAllocations(ctx, callerOf(ctx), pods.Observation{
		Node: r.GetName(), BootID: r.GetBootId(), Pods: observed, MemoryGroups: groups, Foreign: foreign, Pinned: pinned,
	})
	return &pb.ReportAllocationsResponse{Revision: revision, Warnings: warnings}, err
}

// observedPod takes a pod with only a uid, which is all that a kubelet's checkpoint knows of it.
func observedPod(p *pb.ObservedPod) (pods.ObservedPod, error) {
	containers, err := convert.Containers(p.GetContainers())
	pod := pods.ObservedPod{UID: p.GetUid(), Containers: containers}
	if err := cmp.Or(err, convert.Text("uid", pod.UID)); err != nil {
		return pod, err
	}
	if p.GetName() == "" && pod.UID == "" {
		return pod, fleet.Invalid("name", "a name or a uid is required")
	}
	if p.GetName() != "" {
		pod.Key, err = convert.Key(p.GetNamespace(), p.GetName())
	}
	return pod, err
}
