package api

import (
	"cmp"
	"context"
	"fmt"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/importer"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// Import loads a cluster's dump, or one chunk of it.
func (s *Service) Import(ctx context.Context, r *pb.ImportRequest) (*pb.ImportResponse, error) {
	if err := cmp.Or(convert.Text("source", r.GetSource()), convert.Text("dumpId", r.GetDumpId()), convert.NotNegative("chunk", r.GetChunk())); err != nil {
		return nil, err
	}
	chunk, warnings, err := s.readChunk(ctx, r)
	if err != nil {
		return nil, err
	}
	result, err := s.backend.Import(ctx, callerOf(ctx), chunk)
	if err != nil {
		return nil, err
	}
	return &pb.ImportResponse{
		Revision: result.Revision, Warnings: append(warnings, result.Warnings...),
		Nodes: importCountProto(result.Nodes), Namespaces: importCountProto(result.Namespaces), Pods: importCountProto(result.Pods),
		Devices: importCountProto(result.Devices),
	}, nil
}

// readChunk waits its turn, since a parsed manifest takes many times its size in memory.
func (s *Service) readChunk(ctx context.Context, r *pb.ImportRequest) (importer.Chunk, []string, error) {
	if err := s.longWork.Acquire(ctx, 1); err != nil {
		return importer.Chunk{}, nil, err
	}
	defer s.longWork.Release(1)
	dump, err := manifest.Cluster([]byte(r.GetManifest()))
	if err != nil {
		return importer.Chunk{}, nil, fleet.Under("manifest", err)
	}
	chunk := importer.Chunk{
		Source: r.GetSource(), DumpID: r.GetDumpId(), Index: int(r.GetChunk()), More: r.GetMore(),
		Nodes: dump.Nodes, Zones: dump.Zones, Namespaces: dump.Namespaces, DRA: dump.DRA,
	}
	for name := range dump.Nodes {
		if err := convert.Name("name", name); err != nil {
			return chunk, nil, fleet.Invalid("manifest", "a Node's %v", err)
		}
	}
	for _, bound := range dump.Pods {
		pod, err := importedPod(bound)
		if err != nil {
			return chunk, nil, fleet.Under("manifest", fleet.Under(fmt.Sprintf("[Pod %.300s]", pod.String()), err))
		}
		chunk.Pods = append(chunk.Pods, pod)
	}
	return chunk, dump.Warnings, nil
}

func importedPod(bound manifest.BoundPod) (pod importer.Pod, err error) {
	pod = importer.Pod{Node: bound.Node, Terminating: bound.Terminating, Finished: bound.Finished, Nominated: bound.Nominated, Claimant: bound.Claimant}
	if pod.Key, err = convert.Key(bound.Namespace, bound.Name); err == nil && !pod.Finished {
		pod.Workload, err = convert.Workload(pod.Namespace, bound.Workload)
	}
	return pod, err
}

func importCountProto(c importer.Count) *pb.ImportCount {
	return &pb.ImportCount{Added: int32(c.Added), Updated: int32(c.Updated), Unchanged: int32(c.Unchanged), Removed: int32(c.Removed)}
}
