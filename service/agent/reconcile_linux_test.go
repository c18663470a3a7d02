package agent_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
)

// reserve takes one GPU, and returns its address.
func (r *rig) reserve(name, source string, annotations map[string]string) (address string) {
	r.t.Helper()
	// With so short an interval, a loaded machine can make the node stale for a moment.
	r.until("there is room for "+name, func(*pb.Node) bool {
		reservation, err := r.Reserve(r.t.Context(), &pb.ReserveRequest{
			Name: name, Source: source, Annotations: annotations,
			Workload: &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{gpu: "1"}}}},
		})
		if err == nil {
			address = reservation.GetMembers()[0].GetContainers()[0].GetDevices()[0].GetId()
		}
		return err == nil
	})
	return address
}

// orphan starts a job's process whose wrapper is dead.
func orphan(t *testing.T) (process *exec.Cmd, annotations map[string]string) {
	mark := job.NewMark()
	annotations, err := job.Processes().Annotations(mark)
	must(t, err)
	annotations["topoplace.io/run-wrapper"] += "0"
	process = exec.CommandContext(t.Context(), "sleep", "600")
	process.Env = []string{mark.Variable()}
	must(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	return process, annotations
}

func hasMembers(want string) func(*pb.Node) bool {
	return func(n *pb.Node) bool {
		var names []string
		for _, member := range n.GetMembers() {
			names = append(names, member.GetName())
		}
		slices.Sort(names)
		return strings.Join(names, " ") == want
	}
}

func TestReleasesOnceTheProcessesAreGone(t *testing.T) {
	r := newRig(t)
	r.start()
	process, running := orphan(t)
	_, earlier := orphan(t)
	earlier["topoplace.io/run-boot-id"] = "an earlier boot"
	r.reserve("orphan", job.Source, running)
	r.reserve("rebooted", job.Source, earlier)
	r.reserve("unmarked", job.Source, nil)
	r.reserve("api", "", earlier)
	r.more(&r.lists)
	r.until("only the earlier boot's is released", hasMembers("api orphan unmarked"))
	must(t, process.Process.Kill())
	r.until("the orphan's is released", hasMembers("api unmarked"))
}

type gpuUsers struct {
	atomic.Pointer[[]discover.GPUProcess]
}

func (g *gpuUsers) Processes(context.Context) ([]discover.GPUProcess, error) { return *g.Load(), nil }

func TestWithholdsGPUsInForeignUse(t *testing.T) {
	r, users := newRig(t), &gpuUsers{}
	users.Store(&[]discover.GPUProcess{})
	r.agent.GPUs = users
	r.start()
	process, annotations := orphan(t)
	own, api, stranger := r.reserve("own", job.Source, annotations), r.reserve("api", "", nil), os.Getpid()
	var free []string
	for _, device := range r.report.Load().Machine.Devices {
		if device.ID != own && device.ID != api {
			free = append(free, device.ID)
		}
	}
	// A container cannot tell whose process the driver names.
	name, _ := job.Processes().Describe(stranger)
	foreign := func(addresses ...string) func(*pb.Node) bool {
		return func(n *pb.Node) bool {
			return slices.EqualFunc(n.GetForeignUses(), addresses, func(use *pb.ForeignUse, address string) bool {
				return use.GetDevice().GetId() == address && use.GetUser() == name && int(use.GetPid()) == stranger
			})
		}
	}
	users.Store(&[]discover.GPUProcess{{PCIAddress: own, PID: process.Process.Pid}, {PCIAddress: api, PID: stranger}, {PCIAddress: free[0], PID: stranger}})
	r.until("the unreserved GPU is withheld", foreign(free[0]))
	r.until("one GPU is free", func(n *pb.Node) bool { return n.GetFree()[gpu] == "1" })
	if name != "" {
		users.Store(&[]discover.GPUProcess{{PCIAddress: own, PID: stranger}})
		r.until("the stranger on a job's GPU is named", foreign(own))
	}
	users.Store(&[]discover.GPUProcess{})
	r.until("two GPUs are free", func(n *pb.Node) bool { return foreign()(n) && n.GetFree()[gpu] == "2" })
}
