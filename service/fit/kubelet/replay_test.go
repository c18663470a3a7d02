package kubelet_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

func TestReplay(t *testing.T) {
	for _, name := range []string{"probes", "corpus", "pending", "own", "edge", "1.30", "1.31", "1.32", "1.33"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, adds := recordings(t, name), 0
			for _, s := range all {
				agreed, err := replay(s)
				adds += agreed
				if err != nil {
					t.Errorf("%s: %v", s.Name, err)
				}
			}
			if t.Logf("%d admissions in %d scenarios agree", adds, len(all)); adds == 0 {
				t.Error("nothing was replayed")
			}
		})
	}
}

func replay(s *scenario) (agreed int, err error) {
	n := emptyNode(s.report())
	if err := s.supplyError(n.Supply); err != nil {
		return 0, err
	}
	for i, step := range s.Steps {
		if step.Add == nil {
			n = remove(n, step.Delete)
			continue
		}
		n, err = s.add(n, step.Add, &step.Expect)
		if err != nil {
			return agreed, fmt.Errorf("step %d: %w", i, err)
		}
		agreed++
	}
	return agreed, nil
}

func (s *scenario) supplyError(got fleet.Supply) error {
	allocatable := maps.Clone(s.Node.Allocatable)
	delete(allocatable, "pods")
	if want := must(convert.Resources(allocatable)); !slices.Equal(got.Totals, want) || strconv.Itoa(got.MaxPods) != s.Node.Allocatable["pods"] {
		return fmt.Errorf("allocatable %s and %d pods, want %v", got.Totals, got.MaxPods, s.Node.Allocatable)
	}
	if s.Kubelet.CPUPolicy == "static" && got.CPUs.String() != s.Node.AllocatableCPUs {
		return fmt.Errorf("allocatable CPUs %s, want %s", got.CPUs, s.Node.AllocatableCPUs)
	}
	return nil
}

// add checks one admission. Where the kubelet chose devices arbitrarily, the
// model must allow that choice, and the replay goes on from it.
func (s *scenario) add(n *fleet.NodeState, p *pod, want *outcome) (*fleet.NodeState, error) {
	shape := p.shape()
	got, refusal := kubelet.Predict(n, shape)
	if want.Admitted && want.arbitrary() {
		plain := got
		got, refusal = kubelet.Predict(favouring(n, shape, want), shape)
		if plain.Certainty == fleet.CertaintyExact {
			if err := want.placeError(plain.Containers); err != nil {
				return nil, fmt.Errorf("called exact: %w", err)
			}
			if a, b := deviceCells(n, plain.Devices), deviceCells(n, got.Devices); !maps.Equal(a, b) {
				return nil, fmt.Errorf("called exact, with devices on cells %v and not %v", a, b)
			}
		}
	}
	if err := want.verdictError(refusal); err != nil {
		return nil, err
	}
	if refusal != nil {
		return fleet.NewNodeState(n.Node, n.Members, kubelet.AfterRejection(n, shape)), nil
	}
	if err := want.placeError(got.Containers); err != nil {
		return nil, err
	}
	if !slices.Equal(got.Devices, want.devices()) {
		return nil, fmt.Errorf("holds %v, want %v", got.Devices, want.devices())
	}
	// The kubelet has admitted it, so its place in the order is settled.
	got.Origin = fleet.Observed
	n = add(n, member(p.Name, shape, got, s.Pods == "pending"))
	for resource, byCell := range want.FreeMemory {
		for cell, bytes := range byCell {
			if free := n.FreeMemory(cell, resource); free != bytes {
				return nil, fmt.Errorf("%d bytes of %s free on NUMA node %d, want %d", free, resource, cell, bytes)
			}
		}
	}
	return n, nil
}

func (want *outcome) arbitrary() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(want.Containers)), func(p placement) bool { return len(p.Arbitrary) > 0 })
}

// favouring returns the node with a device plugin that prefers the recorded devices.
func favouring(n *fleet.NodeState, shape *fleet.Shape, want *outcome) *fleet.NodeState {
	rank := func(device int) (rank int) {
		ref := n.Machine.Devices[device].DeviceRef
		for _, c := range shape.Containers {
			if rank *= 2; !slices.Contains(want.Containers[c.Name].Devices[ref.Resource], ref.ID) {
				rank++
			}
		}
		return rank
	}
	state, node, policy := *n, *n.Node, *n.Kubelet
	state.Node, node.Kubelet, policy.View.Pools = &node, &policy, nil
	for _, pool := range n.Kubelet.View.Pools {
		pool.Devices = slices.SortedStableFunc(slices.Values(pool.Devices), func(a, b int) int { return cmp.Compare(rank(a), rank(b)) })
		policy.View.Pools = append(policy.View.Pools, pool)
	}
	return &state
}

func deviceCells(n *fleet.NodeState, grants []fleet.DeviceGrant) map[string]fleet.CellMask {
	cells := map[string]fleet.CellMask{}
	for _, grant := range grants {
		device, _ := n.Machine.DeviceIndex(grant.DeviceRef)
		cells[grant.Resource] |= n.Machine.DeviceCells[device]
	}
	return cells
}

func emptyNode(r *fleet.Report) *fleet.NodeState {
	n := fleet.Layers{Name: "node", Report: r}.Merge()
	var err error
	n.Kubelet, n.Supply, err = kubelet.Compile(r.Machine, r.Kubelet)
	if err != nil {
		panic(err)
	}
	for _, device := range r.Machine.Devices {
		n.Supply.Usable = append(n.Supply.Usable, !device.Unhealthy)
	}
	return fleet.NewNodeState(n, nil, nil)
}

func member(name string, shape *fleet.Shape, got fleet.Allocation, held bool) *fleet.Member {
	return &fleet.Member{
		Owner: fleet.Key{Namespace: "default", Name: name}, Allocation: got, Held: held,
		Workload: &fleet.Workload{Groups: []fleet.Group{{Shape: shape}}},
	}
}

func add(n *fleet.NodeState, m *fleet.Member) *fleet.NodeState { return n.With(m, kubelet.Admit(n, m)) }

func remove(n *fleet.NodeState, name string) *fleet.NodeState {
	for _, m := range n.Members {
		if m.Owner.Name == name {
			return n.Without(m, kubelet.Release(n, m))
		}
	}
	return n
}
