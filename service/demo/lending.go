package demo

import (
	"context"
	"fmt"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// lendingNode runs a service that uses little of what it has reserved, and batch work on the rest.
const lendingNode = "demo-db-02"

func (d *Demo) addLending(ctx context.Context) error {
	reserve := func(key fleet.Key, cpu, memory string, reclaimable bool) error {
		w, err := convert.Workload(key.Namespace, &pb.Workload{Reclaimable: reclaimable, Groups: []*pb.Group{{
			Resources: map[string]string{"cpu": cpu, "memory": memory}, NodeSelector: map[string]string{"synthetic": "true", "type": Database.Name},
		}}})
		if err == nil {
			_, _, err = d.backend.Reserve(ctx, caller, scheduler.ReserveRequest{Key: key, Workload: w, Nodes: []string{lendingNode}})
		}
		if isRefusal(err) {
			return nil
		}
		return err
	}
	if err := reserve(fleet.Key{Namespace: "serving", Name: "search"}, "24500m", "256Gi", false); err != nil {
		return err
	}
	if err := d.measure(ctx); err != nil {
		return err
	}
	for i := range 2 {
		if err := reserve(fleet.Key{Namespace: "batch", Name: fmt.Sprint("reindex-", i+1)}, "12", "96Gi", true); err != nil {
			return err
		}
	}
	return nil
}

// measure says, as an agent would, that shared CPU is a quarter used, and exclusive CPUs and memory are half used.
func (d *Demo) measure(ctx context.Context) error {
	snap, err := d.backend.Snapshot(ctx)
	if err != nil || snap.Snapshot.Node(lendingNode) == nil {
		return err
	}
	n, loads := snap.Snapshot.Node(lendingNode), map[int]fleet.Load{}
	for cell, part := range capacity.NodeUseOf(n, nil).NUMANodes {
		exclusive := int64(n.Used.CPUs.Overlap(n.Machine.Cells[cell].CPUs)) * fleet.Whole
		loads[part.ID] = fleet.Load{ExclusiveMilliCPU: exclusive / 2, Used: fleet.NewResources(map[string]int64{
			fleet.ResourceCPU:    max(0, part.Uses.Get(fleet.ResourceCPU).Allocated-exclusive) / 4,
			fleet.ResourceMemory: part.Uses.Get(fleet.ResourceMemory).Allocated / 2,
		})}
	}
	if err := d.backend.Measure(ctx, lendingNode, ledger.MeasuredUse{Loads: loads}); !isRefusal(err) {
		return err
	}
	return nil
}
