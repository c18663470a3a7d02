package kube_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/agent/enforce/nri"
	"github.com/topoplace/topoplace/service/agent/enforce/nri/nritest"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// nriNode is a real server and a real agent with its plugin, on the node "n". NUMA node 0 has the CPUs 0-7
// and gpu0, and NUMA node 1 the CPUs 8-15 and gpu1. CPU 0 is the system's.
type nriNode struct {
	*fixture
	*nritest.Runtime
	server    *servertest.Server
	machine   *fleet.Machine
	stateDir  string
	stopAgent func()
	admitted  atomic.Pointer[[]*pb.ObservedPod]
}

func newNRINode(t *testing.T) *nriNode {
	n := &nriNode{fixture: newFixture(t), Runtime: nritest.Start(t), machine: fleettest.Machine("2x cpu=8 memory=64Gi gpu=1"), stateDir: t.TempDir()}
	n.admitted.Store(new([]*pb.ObservedPod))
	n.put("nodes", node("n", "boot"))
	n.startServer()
	n.startAgent()
	return n
}

// startServer starts one with an empty store, on the address of the last.
func (n *nriNode) startServer() {
	n.server = servertest.Start(n.TB, func(c *server.Config) {
		if n.server != nil {
			c.GRPCAddr = n.server.GRPCAddr()
		}
		c.Extensions = append(c.Extensions, func(l *api.Backend) (server.Extension, error) {
			cluster, err := kube.New(l.Ledger, l.Scheduler, l.Tracker, n.core, kube.Options{Logger: slog.New(slog.DiscardHandler)})
			n.ledger, n.cluster = l, cluster
			return server.Extension{Name: "kubernetes", Pattern: "/extender/", Handler: http.NotFoundHandler(), Rule: access.ScheduleAll, Run: cluster.Run, Ready: cluster.Ready}, err
		})
	})
	n.await("readiness", func() string { return fmt.Sprint(n.cluster.Ready()) }, "<nil>")
}

func (n *nriNode) startAgent() {
	log := slog.New(slog.NewTextHandler(n.Output(), nil))
	plugin, err := nri.New(n.Socket, n.stateDir, n.Cgroups, log)
	must(n.TB, err)
	a := &agent.Agent{
		Client: n.server.Client, Node: "n", Version: "test", BootID: "boot", Interval: 5 * time.Second, DiscoverInterval: time.Hour, Observer: n, Containers: plugin, Log: log,
		Describe: func(context.Context) (*fleet.Report, error) {
			return &fleet.Report{Machine: n.machine, NRI: true, System: fleet.SystemReserve{CPUs: fleet.NewCPUSet(0)}}, nil
		},
	}
	ctx, cancel := context.WithCancel(n.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := a.Run(ctx); err != nil {
			n.Error(err)
		}
	})
	n.stopAgent = func() { cancel(); running.Wait() }
	n.Cleanup(n.stopAgent)
	n.AwaitPlugin()
	n.await("the node's first report", func() string {
		state := n.snapshot().Snapshot.Node("n")
		return fmt.Sprint(state != nil && state.NRI() && !state.Unobserved())
	}, "true")
}

// Read and Changes stand in for the kubelet.
func (n *nriNode) Read(context.Context) (*observe.State, error) {
	return &observe.State{Devices: n.machine.Devices, Pods: *n.admitted.Load()}, nil
}

func (n *nriNode) Changes(ctx context.Context) <-chan struct{} {
	changes := make(chan struct{})
	go func() {
		for ticks := time.Tick(20 * time.Millisecond); ; <-ticks {
			select {
			case changes <- struct{}{}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return changes
}

// admit has the kubelet give a pod's container one GPU.
func (n *nriNode) admit(name, gpu string) {
	n.admitted.Store(new(append(*n.admitted.Load(), &pb.ObservedPod{Namespace: "ns", Name: name, Uid: "uid-" + name, Containers: []*pb.ContainerAllocation{
		{Name: "c0", Devices: []*pb.DeviceGrant{{Resource: fleettest.GPU, Id: gpu}}},
	}})))
}

func (n *nriNode) steer(p *corev1.Pod) *corev1.Pod {
	n.Helper()
	p.Annotations = map[string]string{manifest.AlignmentAnnotation: "single-numa-node"}
	n.await(p.Name+" passes", func() string { return n.filter(p, "n") }, "n")
	return n.bind(p, "n")
}

// holds waits until a pod's member has these CPUs, devices, certainty and caveats.
func (n *nriNode) holds(name, want string) {
	n.Helper()
	n.await(name, func() string {
		r := n.snapshot().Reservation(fleet.Key{Namespace: "ns", Name: name})
		if r == nil || len(r.Members) == 0 {
			return "none"
		}
		m := r.Members[0]
		words := []string{m.CPUs.String(), string(m.Certainty)}
		for _, grant := range m.Devices {
			words = append(words, grant.ID)
		}
		for _, caveat := range m.Caveats {
			words = append(words, string(caveat.Code))
		}
		if r.Degraded() {
			words = append(words, "degraded")
		}
		return strings.TrimSpace(strings.Join(words, " "))
	}, want)
}

func (n *nriNode) runs(want string) {
	n.Helper()
	n.await("the containers", n.Cpusets, want)
}

func TestNRIPinsSteeredPodsAndMovesOthersAside(t *testing.T) {
	n := newNRINode(t)
	other := pod("other", "2")
	other.Spec.SchedulerName = corev1.DefaultSchedulerName
	n.bind(other, "n")
	n.holds("other", "totals NOT_STEERED")
	n.Run("uid-other", "c0")
	a := n.steer(pod("a", "8"))
	n.Run("uid-a", "c0")
	n.runs("uid-a/c0 8-15 on 1, uid-other/c0 0-7")
	n.steer(pod("b", "5"))
	n.Run("uid-b", "c0")
	n.runs("uid-a/c0 8-15 on 1, uid-b/c0 1-5 on 0, uid-other/c0 0,6-7")
	n.refuses(pod("c", "1"), "CPU", "n")
	n.remove("pods", pod("c", "1"))
	n.await("the line", func() string { return fmt.Sprint(n.snapshot().WaiterCount()) }, "0")

	n.Exit("uid-a", "c0")
	n.remove("pods", a)
	n.runs("uid-b/c0 1-5 on 0, uid-other/c0 0,6-15")
	if n.ledger.PinGaps() > 0 {
		t.Error("a container did not start on its place")
	}
}

func TestNRIFollowsTheDevicePlugin(t *testing.T) {
	n := newNRINode(t)
	n.steer(pod("a", "2+gpu"))
	n.holds("a", "1-2 depends-on-device-choice gpu0 PLUGIN_PICKS")
	n.steer(pod("b", "2+gpu"))
	n.holds("b", "8-9 depends-on-device-choice gpu1 PLUGIN_PICKS")
	n.admit("a", "gpu1")
	n.holds("a", "10-11 exact gpu1")
	n.holds("b", "1-2 depends-on-device-choice gpu0 PLUGIN_PICKS")
	n.admit("b", "gpu0")
	n.holds("b", "1-2 exact gpu0")
	n.Run("uid-a", "c0")
	n.runs("uid-a/c0 10-11 on 1")
}

func TestNRISaysWhatAPickRulesOut(t *testing.T) {
	n := newNRINode(t)
	n.steer(pod("a", "8+gpu"))
	n.holds("a", "8-15 depends-on-device-choice gpu1 PLUGIN_PICKS")
	n.admit("a", "gpu0")
	n.await("the caveat", func() string {
		m := n.snapshot().Reservation(fleet.Key{Namespace: "ns", Name: "a"}).Members[0]
		return fmt.Sprintln(m.CPUs.Len(), m.Certainty, m.Reached, m.Devices[0].ID, m.Caveats[0].Code)
	}, "8 observed none gpu0 PLUGIN_PICKED_OTHERWISE\n")
}

func TestNRICountsGapsOnce(t *testing.T) {
	n := newNRINode(t)
	n.steer(pod("a", "8"))
	n.stopAgent()
	n.Run("uid-a", "c0")
	n.startAgent()
	n.runs("uid-a/c0 8-15 on 1")
	n.holds("a", "8-15 exact RAN_UNPINNED")

	n.stopAgent()
	n.startAgent()
	must(t, n.Cgroup("uid-a", "c0").Write("cpuset.mems", "0"))
	n.runs("uid-a/c0 8-15 on 1")
	n.await("the count", func() string { return fmt.Sprint(n.ledger.PinGaps()) }, "2")
}

func TestNRIPinsOutliveTheStore(t *testing.T) {
	n := newNRINode(t)
	first := n.steer(pod("first", "3"))
	n.steer(pod("a", "2"))
	n.Run("uid-a", "c0")
	n.runs("uid-a/c0 4-5 on 0")
	n.remove("pods", first)
	n.server.Stop()
	// With an ignorable extender, pods are bound while the server is away.
	n.bind(pod("late", "7"), "n")
	n.Run("uid-late", "c0")
	n.startServer()
	n.holds("a", "4-5 observed")
	n.holds("late", "8-14 exact RAN_UNPINNED")
	n.runs("uid-a/c0 4-5 on 0, uid-late/c0 8-14 on 1")
}
