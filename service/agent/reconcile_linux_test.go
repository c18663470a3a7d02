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
	"github.com/topoplace/topoplace/service/fleet"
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
	must(t, mark.Adopt(job.Shared))
	must(t, process.Start())
	must(t, job.NewMark().Adopt(job.Wrapper)) // The test itself is no part of the job.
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

func TestStopsACommandOnlyOnceItsOwnReservationHasEnded(t *testing.T) {
	r := newRig(t)
	r.start()
	release := func(name string) {
		_, err := r.Release(t.Context(), &pb.ReleaseRequest{Name: name})
		must(t, err)
	}
	process, annotations := orphan(t)
	unknown, _ := orphan(t)
	r.reserve("own", job.Source, annotations)
	r.reserve("copy", job.Source, annotations)
	release("copy")
	r.more(&r.lists)
	running := func(want ...*exec.Cmd) func(*pb.Node) bool {
		return func(*pb.Node) bool {
			marked, err := job.Processes().AllMarked()
			must(t, err)
			return slices.Equal(want, slices.DeleteFunc([]*exec.Cmd{process, unknown}, func(cmd *exec.Cmd) bool {
				return !slices.ContainsFunc(marked, func(p job.Process) bool { return p.PID == cmd.Process.Pid })
			}))
		}
	}
	r.until("both still run", running(process, unknown))
	release("own")
	r.until("the released one is stopped", running(unknown))
}

type gpuUsers struct {
	atomic.Pointer[[]discover.GPUProcess]
}

func (g *gpuUsers) Processes(context.Context) ([]discover.GPUProcess, error) { return *g.Load(), nil }

func TestAJobOnOneMIGInstanceLeavesTheOthersFree(t *testing.T) {
	r, users := newRig(t), &gpuUsers{}
	const address = "0000:01:00.0"
	r.change(func(report *fleet.Report) {
		h := report.Machine.Hardware
		h.Devices = slices.Clone(h.Devices)
		h.Devices[1].PCIAddress, h.Devices[2].PCIAddress = address, address
		var err error
		report.Machine, err = fleet.NewMachine(h)
		must(t, err)
	})
	users.Store(&[]discover.GPUProcess{})
	r.agent.GPUs = users
	r.start()
	process, annotations := orphan(t)
	r.reserve("own", job.Source, annotations)
	users.Store(&[]discover.GPUProcess{{PCIAddress: address, PID: process.Process.Pid}, {PCIAddress: "0000:04:00.0", PID: os.Getpid()}})
	r.until("only the other GPU is withheld", func(n *pb.Node) bool { return len(n.GetForeignUses()) == 1 && n.GetFree()[gpu] == "2" })
}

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
