// Package demo fills a ledger with a synthetic fleet and keeps a changing
// workload on it, so that there is something to look at and to ask about.
//
// Every synthetic node's name starts with "demo-" and it has the label
// synthetic=true. The workload stays on those nodes. It is made to fragment
// them: small jobs take any room that opens, so that a 4-GPU job keeps being refused.
// One tainted rack is kept apart, where several teams wait in line for room: see pool.go.
package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

var caller = ledger.Caller{Name: "demo"}

// Demo is a synthetic fleet with its workload. Only one goroutine may use it.
type Demo struct {
	backend *api.Backend
	random  *rand.Rand
	// Nodes is the number of synthetic nodes.
	Nodes int

	queues []*queue
	steps  int
	// noticed has, by uid, the step at which each of the demo's jobs was first seen to be asked to leave.
	noticed map[string]int
}

// Start adds the fleet and its first jobs. Equal seeds give equal fleets.
func Start(ctx context.Context, l *api.Backend, seed uint64) (*Demo, error) {
	d := &Demo{backend: l, random: rand.New(rand.NewPCG(seed, seed))}
	for _, step := range []func(context.Context) error{d.addNodes, d.addTrouble, d.addJobs, d.addTeams, d.startPoolJobs, d.addLending, d.planDrain} {
		if err := step(ctx); err != nil {
			return nil, fmt.Errorf("building the synthetic fleet: %w", err)
		}
	}
	return d, nil
}

// Run takes a Step at every interval, until ctx ends or the ledger fails. With an
// interval of zero it only renews the demo's holds and its measurement, so that nothing changes.
func (d *Demo) Run(ctx context.Context, interval time.Duration) error {
	step := d.Step
	if interval == 0 {
		step, interval = d.standStill, holdTime/4
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := step(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

func (d *Demo) standStill(ctx context.Context) error {
	snap, err := d.backend.Snapshot(ctx)
	if err != nil {
		return err
	}
	for r := range snap.Reservations() {
		if r.State == fleet.Held && r.Creator == caller.Name {
			// The user may have released or confirmed the hold meanwhile, which is no failure.
			_, _ = d.backend.Renew(ctx, caller, ledger.Ref{Key: r.Key, UID: r.UID}, 0)
		}
	}
	return d.measure(ctx)
}

// shelf is some equal nodes in one rack.
type shelf struct {
	zone, rack string
	machine    MachineType
	nodes      int
	// policy is the Topology Manager's, or empty for direct nodes.
	policy string
}

var shelves = []shelf{
	{"east", "r1", Trainer, 6, ""},
	{"east", "r2", Bridged, 4, ""},
	{"east", "r2", Inference, 2, ""},
	{"east", "r3", Compute, 4, ""},
	{"east", "r3", Database, 2, ""},
	{"west", "r4", Trainer, 6, ""},
	{"west", "r5", Bridged, 4, fleet.TopologySingleNUMANode},
	{"west", "r5", Inference, 2, fleet.TopologyRestricted},
	{"west", "r6", Compute, 4, fleet.TopologyBestEffort},
	{"west", "r6", Edge, 2, ""},
	{"west", "r7", poolMachine, 6, ""},
}

func (d *Demo) addNodes(ctx context.Context) error {
	numbered := map[string]int{}
	for _, s := range shelves {
		machine, err := fleet.NewMachine(s.machine.Hardware())
		if err != nil {
			return err
		}
		for range s.nodes {
			numbered[s.machine.Name]++
			name := nodeName(s.machine, numbered[s.machine.Name])
			if _, _, err := d.backend.ReportNode(ctx, caller, name, s.report(name, machine)); err != nil {
				return err
			}
			d.Nodes++
		}
	}
	return nil
}

func nodeName(machine MachineType, number int) string {
	return fmt.Sprintf("demo-%s-%02d", machine.Name, number)
}

// The nodes that show what trouble looks like.
const (
	silentNode   = "demo-edge-02"
	faultyNode   = "demo-tune-02"
	trespassNode = "demo-infer-02"
)

func (s shelf) report(name string, machine *fleet.Machine) *fleet.Report {
	r := &fleet.Report{Machine: machine, Labels: map[string]string{
		"synthetic": "true", "topology.kubernetes.io/zone": s.zone, "rack": s.rack, "type": s.machine.Name,
	}}
	if s.policy != "" {
		r.Kubelet = s.machine.KubeletConfig(s.policy)
	}
	if s.machine.Name == poolMachine.Name {
		r.Taints = []fleet.Taint{{Key: poolTaint, Effect: fleet.NoSchedule}}
	}
	if name == silentNode {
		r.Interval = 5 * time.Second // No heartbeat will come.
	}
	return r
}

// planDrain is far enough ahead to change nothing while anyone looks.
func (d *Demo) planDrain(ctx context.Context) error {
	_, err := d.backend.DrainNodes(ctx, caller, []string{nodeName(Inference, 1), nodeName(Bridged, 1)}, "GPU firmware upgrade", time.Now().Add(3*day).Truncate(time.Hour))
	return err
}

func (d *Demo) addTrouble(ctx context.Context) error {
	gpu := fleet.DeviceRef{Resource: ResourceGPU, ID: "gpu3"}
	if _, err := d.backend.UpdateNode(ctx, caller, faultyNode, ledger.NodeUpdate{SetUnhealthy: []fleet.DeviceRef{gpu}}); err != nil {
		return err
	}
	_, _, err := d.backend.ReportAllocations(ctx, caller, pods.Observation{
		Node: trespassNode, Foreign: []fleet.ForeignUse{{DeviceRef: gpu, User: "alice", Command: "python3", PID: 48211}},
	})
	return err
}
