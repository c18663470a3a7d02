package demo

import (
	"context"
	"fmt"
	"strconv"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/scheduler"
)

// The pool is a rack of six trainers that four teams share. Its taint keeps
// other work off, so that the same things happen there in every round.
const (
	poolTaint = "shared-pool"
	// roundSteps is the length of a round, after which the pool is empty and all starts again.
	roundSteps = 60
	day        = 24 * time.Hour
)

var poolMachine = func() MachineType {
	machine := Trainer
	machine.Name = "pool"
	return machine
}()

// poolJob is one job of a round. All are submitted at its start, in order.
type poolJob struct {
	team, name    string
	members, gpus int
	// node is the number of the only node that it may use, or zero for any.
	node     int
	priority int32
	// limit is far longer than the job runs, as real ones are. A demo that stands still so stays within it.
	limit time.Duration
	// ends is the step of the round at which it is released.
	ends int
}

var poolJobs = []poolJob{
	// vision is guaranteed 16 GPUs and takes 28, while speech uses half of its 16.
	{team: "vision", name: "sweep-1", members: 1, gpus: 4, node: 1, limit: 2 * day, ends: 10},
	{team: "vision", name: "sweep-2", members: 1, gpus: 4, node: 1, limit: 2 * day, ends: 22},
	{team: "vision", name: "sweep-3", members: 1, gpus: 4, node: 2, limit: 3 * day, ends: 34},
	{team: "vision", name: "sweep-4", members: 1, gpus: 4, node: 3, limit: 3 * day, ends: 28},
	{team: "vision", name: "sweep-5", members: 1, gpus: 4, node: 4, limit: 2 * day, ends: 16},
	{team: "speech", name: "asr-train", members: 1, gpus: 8, node: 5, ends: 46},
	{team: "vision", name: "augment", members: 1, gpus: 8, node: 6, ends: roundSteps},
	// The gang earmarks the sweeps' four nodes, and starts once the last sweep has ended.
	{team: "foundation", name: "llm-pretrain", members: 4, gpus: 8, priority: 10, limit: 7 * day, ends: roundSteps},
	// These two end in time, and so backfill. The third has no limit, and must wait although GPUs are free.
	{team: "students", name: "homework-1", members: 1, gpus: 2, limit: day, ends: 19},
	{team: "students", name: "homework-2", members: 1, gpus: 2, limit: day, ends: 25},
	{team: "students", name: "thesis", members: 1, gpus: 4, ends: roundSteps},
	// speech wants the rest of its guarantee, so vision/augment, which borrows it, is asked to leave.
	{team: "speech", name: "transcribe", members: 1, gpus: 8, node: 6, ends: roundSteps},
}

func (d *Demo) addTeams(ctx context.Context) error {
	gpus := func(count int64) map[string]int64 { return map[string]int64{ResourceGPU: count * fleet.Whole} }
	for _, q := range []*fleet.Quota{
		{Namespace: "vision", Guaranteed: gpus(16)},
		{Namespace: "speech", Guaranteed: gpus(16)},
		{Namespace: "foundation", Weight: 2},
		{Namespace: "students", Hard: gpus(8)},
	} {
		if _, err := d.backend.SetQuota(ctx, caller, q); err != nil {
			return err
		}
	}
	return nil
}

func (d *Demo) startPoolJobs(ctx context.Context) error {
	for _, job := range poolJobs {
		request, err := job.request()
		if err == nil {
			_, _, err = d.backend.Reserve(ctx, caller, request)
		}
		if err != nil && !isRefusal(err) {
			return err
		}
	}
	return nil
}

func (d *Demo) stepPool(ctx context.Context) error {
	step := 1 + (d.steps-1)%roundSteps
	for _, job := range poolJobs {
		if job.ends != step {
			continue
		}
		if err := d.release(ctx, job.key()); err != nil {
			return err
		}
	}
	if step < roundSteps {
		return nil
	}
	return d.startPoolJobs(ctx)
}

func (j poolJob) key() fleet.Key { return fleet.Key{Namespace: j.team, Name: j.name} }

func (j poolJob) request() (scheduler.ReserveRequest, error) {
	w, err := convert.Workload(j.team, &pb.Workload{Priority: j.priority, Groups: []*pb.Group{{
		Count:        new(int32(j.members)),
		Resources:    map[string]string{ResourceGPU: strconv.Itoa(j.gpus), "cpu": strconv.Itoa(12 * j.gpus), "memory": fmt.Sprint(96*j.gpus, "Gi")},
		NodeSelector: map[string]string{"type": poolMachine.Name},
		Tolerations:  []*pb.Toleration{{Key: poolTaint, Operator: "Exists"}},
	}}})
	request := scheduler.ReserveRequest{Key: j.key(), Workload: w, Wait: true, TimeLimit: j.limit, Labels: map[string]string{"synthetic": "true"}}
	if j.node > 0 {
		request.Nodes = []string{nodeName(poolMachine, j.node)}
	}
	return request, err
}
