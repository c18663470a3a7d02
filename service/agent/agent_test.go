package agent_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/server/servertest"
)

const gpu = "nvidia.com/gpu"

// rig is an agent and a real server, with a count of the calls between them.
type rig struct {
	pb.PlacementServiceClient
	t      *testing.T
	server *servertest.Server
	agent  *agent.Agent
	report atomic.Pointer[fleet.Report]

	reports, heartbeats, failures, lists atomic.Int64
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, server: servertest.Start(t)}
	r.PlacementServiceClient = r.server.Client
	h := fleet.Hardware{NUMANodes: []fleet.NUMANode{{MemoryBytes: 8 << 30}}}
	for i, address := range []string{"0000:01:00.0", "0000:02:00.0", "0000:03:00.0", "0000:04:00.0"} {
		h.CPUs = append(h.CPUs, fleet.CPU{ID: i, Core: i})
		h.Devices = append(h.Devices, fleet.Device{DeviceRef: fleet.DeviceRef{Resource: gpu, ID: address}, PCIAddress: address})
	}
	machine, err := fleet.NewMachine(h)
	must(t, err)
	r.report.Store(&fleet.Report{Machine: machine})
	r.agent = &agent.Agent{
		Client: &client.Client{PlacementServiceClient: r}, Node: "n", Version: "test", BootID: "boot", Interval: 20 * time.Millisecond, DiscoverInterval: 10 * time.Millisecond,
		Describe: func(context.Context) (*fleet.Report, error) { return r.report.Load(), nil },
		Log:      slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	return r
}

func (r *rig) start() {
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.agent.Run(r.t.Context()); err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(running.Wait)
	r.until("the node is reported", func(n *pb.Node) bool { return n.GetBootId() == "boot" })
}

func (r *rig) ReportNode(ctx context.Context, in *pb.ReportNodeRequest, _ ...grpc.CallOption) (*pb.ReportNodeResponse, error) {
	reply, err := r.server.Client.ReportNode(ctx, in)
	if err == nil {
		r.reports.Add(1)
	} else {
		r.failures.Add(1)
	}
	return reply, err
}

func (r *rig) Heartbeat(ctx context.Context, in *pb.HeartbeatRequest, _ ...grpc.CallOption) (*pb.HeartbeatResponse, error) {
	r.heartbeats.Add(1)
	return r.server.Client.Heartbeat(ctx, in)
}

func (r *rig) ListReservations(ctx context.Context, in *pb.ListReservationsRequest, _ ...grpc.CallOption) (*pb.ListReservationsResponse, error) {
	r.lists.Add(1)
	return r.server.Client.ListReservations(ctx, in)
}

func (r *rig) until(what string, holds func(*pb.Node) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		node, _ := r.GetNode(r.t.Context(), &pb.GetNodeRequest{Name: "n"})
		if holds(node) {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("timed out until %s; the node is %v", what, node)
		}
	}
}

// more waits for five more calls of a kind.
func (r *rig) more(calls *atomic.Int64) {
	r.t.Helper()
	before := calls.Load()
	r.until("more calls are made", func(*pb.Node) bool { return calls.Load() >= before+5 })
}

func (r *rig) change(edit func(*fleet.Report)) {
	next := *r.report.Load()
	edit(&next)
	r.report.Store(&next)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReportsOnlyChanges(t *testing.T) {
	r := newRig(t)
	r.start()
	r.more(&r.heartbeats)
	r.change(func(report *fleet.Report) { report.Labels = map[string]string{"rack": "r2"} })
	r.until("the label arrives", func(n *pb.Node) bool { return n.GetLabels()["rack"] == "r2" })
	r.more(&r.heartbeats)
	if got := r.reports.Load(); got != 2 {
		t.Errorf("%d reports for one change", got)
	}
}

func TestRidesOutARestartAndADeletion(t *testing.T) {
	r := newRig(t)
	r.start()
	r.server.Stop()
	r.change(func(report *fleet.Report) { report.MaxPods = 7 })
	r.more(&r.failures)
	r.server.Restart()
	r.until("the change arrives", func(n *pb.Node) bool { return n.GetMaxPods() == 7 && !n.GetStale() })
	_, err := r.DeleteNode(t.Context(), &pb.DeleteNodeRequest{Name: "n"})
	must(t, err)
	r.until("the node is back", func(n *pb.Node) bool { return n != nil })
}

func TestARefusedFirstReportEndsTheAgent(t *testing.T) {
	r := newRig(t)
	r.change(func(report *fleet.Report) { report.Labels = map[string]string{"not a key": ""} })
	if err := r.agent.Run(t.Context()); status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %v", err)
	}
}

// kubelet has a state, or cannot be read while that is nil.
type kubelet struct {
	state   atomic.Pointer[observe.State]
	changes chan struct{}
}

func (k *kubelet) Changes(context.Context) <-chan struct{} { return k.changes }

func (k *kubelet) Read(context.Context) (*observe.State, error) {
	if state := k.state.Load(); state != nil {
		return state, nil
	}
	return nil, errors.New("down")
}

func TestObserverSuppliesDevicesAndAllocations(t *testing.T) {
	r, k := newRig(t), &kubelet{changes: make(chan struct{})}
	config, err := convert.Kubelet(&pb.KubeletSettings{CpuManagerPolicy: "static", ReservedSystemCpus: "0"})
	must(t, err)
	r.change(func(report *fleet.Report) { report.Kubelet = config })
	devices := []fleet.Device{{DeviceRef: fleet.DeviceRef{Resource: "example.com/slice", ID: "s0"}}}
	k.state.Store(&observe.State{Devices: devices})
	r.agent.Observer = k
	r.start()
	r.until("the plugin's device is the only one advertised", func(n *pb.Node) bool {
		advertised := slices.DeleteFunc(n.GetMachine().GetDevices(), (*pb.Device).GetUnadvertised)
		return len(advertised) == 1 && advertised[0].GetId() == "s0"
	})

	k.state.Store(&observe.State{Devices: devices, Pods: []*pb.ObservedPod{
		{Namespace: "default", Name: "p", Uid: "u", Containers: []*pb.ContainerAllocation{{Name: "c", Cpus: "2-3"}}},
	}})
	k.changes <- struct{}{}
	r.until("the pod is recorded", func(n *pb.Node) bool {
		return len(n.GetMembers()) == 1 && n.GetMembers()[0].GetMember().GetCpus() == "2-3"
	})

	state := k.state.Swap(nil)
	r.until("the node goes stale", (*pb.Node).GetStale)
	k.state.Store(state)
	r.until("the node recovers", func(n *pb.Node) bool { return !n.GetStale() })
}
