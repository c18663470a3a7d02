package nri

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/nri/nritest"
	"github.com/topoplace/topoplace/service/fleet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a plugin and a runtime, on CPUs 0-3 and 4-7. The test stands in for the reconciler.
type node struct {
	*nritest.Runtime
	t        *testing.T
	stateDir string
	plugin   *Plugin
	stop     func()
}

func newNode(t *testing.T) *node {
	n := &node{Runtime: nritest.Start(t), t: t, stateDir: t.TempDir()}
	n.start()
	return n
}

func (n *node) start() {
	var err error
	n.plugin, err = New(n.Socket, n.stateDir, n.Cgroups, slog.New(slog.DiscardHandler))
	must(n.t, err)
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.plugin.Run(ctx) })
	n.stop = func() { cancel(); running.Wait() }
	n.t.Cleanup(n.stop)
	n.AwaitPlugin()
}

func list(text string) fleet.CPUSet {
	set, _ := fleet.ParseCPUSet(text)
	return set
}

// pinned is a pod on NUMA node 1 whose container "main" has some CPUs, and whose container "side" has none.
func pinned(uid, cpus string) *enforce.Member {
	return &enforce.Member{Key: fleet.Key{Name: uid}, PodUID: uid, CPUs: list(cpus), NUMA: list("1"), Containers: []fleet.ContainerAllocation{
		{Name: "main", CPUs: list(cpus), MemoryNUMA: []int{1}}, {Name: "side", MemoryNUMA: []int{1}},
	}}
}

func planWith(members ...*enforce.Member) *enforce.Plan {
	plan := &enforce.Plan{
		Shared: list("0-7"), System: list("0"), NUMA: []enforce.NUMANode{{ID: 0, CPUs: list("0-3")}, {ID: 1, CPUs: list("4-7")}},
		Members: append(members, &enforce.Member{PodUID: "other"}),
	}
	for _, m := range members {
		plan.Shared, plan.Held = plan.Shared.Difference(m.CPUs), plan.Held.Union(m.CPUs)
	}
	return plan
}

func (n *node) follow(members ...*enforce.Member) {
	n.plugin.Follow(planWith(members...))
	n.apply()
}

func (n *node) apply() {
	_, _, err := n.plugin.Apply()
	must(n.t, err)
}

func (n *node) check(containers, gaps string) {
	n.t.Helper()
	pods, err := n.plugin.Pods()
	must(n.t, err)
	var counted []string
	for _, pod := range pods {
		for _, gap := range pod.GetGaps() {
			counted = append(counted, strings.TrimSpace(fmt.Sprint(pod.GetUid(), "/", gap.GetContainer(), " ", gap.GetCount(), " ", gap.GetFailure())))
		}
	}
	if got := n.Cpusets(); got != containers || strings.Join(counted, ", ") != gaps {
		n.t.Errorf("got %q with the gaps %q; want %q with %q", got, counted, containers, gaps)
	}
}

func TestSharedContainersShrinkAndGrow(t *testing.T) {
	n := newNode(t)
	n.follow()
	n.Run("other", "main")
	n.check("other/main 0-7", "")
	// The reply alone does it, before any round.
	n.plugin.Follow(planWith(pinned("a", "4-5")))
	n.Run("a", "main")
	n.check("a/main 4-5 on 1, other/main 0-3,6-7", "")
	n.Exit("a", "main")
	n.follow()
	n.check("other/main 0-7", "")
}

func TestAPodsOtherContainersUseItsIdleCPUs(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	side := n.Run("a", "side")
	n.check("a/side 4-7 on 1", "")
	main := n.Run("a", "main")
	if side.GetLinux().GetResources().GetCpu().GetQuota() != nil || main.GetLinux().GetResources().GetCpu().GetQuota().GetValue() != -1 {
		t.Errorf("only the container with CPUs of its own should lose its quota: %v, %v", side, main)
	}
	n.check("a/main 4-5 on 1, a/side 6-7 on 1", "")
	n.Exit("a", "main")
	n.check("a/side 4-7 on 1", "")
}

func TestOnlyTheUIDCounts(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	n.Run("impostor", "main", func(pod *api.PodSandbox, c *api.Container) {
		pod.Name, pod.Labels = "a", map[string]string{"io.kubernetes.pod.uid": "a"}
		pod.Annotations, c.Linux.Resources.Cpu.Cpus = pod.GetLabels(), "4-5"
	})
	n.check("impostor/main 0-3,6-7", "")
}

func TestPinsOutlastRestartsWithoutTheServer(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	n.Run("a", "main")
	n.stop()
	n.start()
	n.Restart()
	n.AwaitPlugin()
	n.Exit("a", "main")
	n.Run("a", "main")
	n.apply()
	n.check("a/main 4-5 on 1", "")
}

func TestGapsArePutRightAndCounted(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	n.stop()
	n.Run("a", "main")
	n.Run("other", "main")
	n.start()
	n.check("a/main 4-5 on 1, other/main 0-3,6-7", "a/main 1")
	n.apply()

	must(t, n.Cgroup("a", "main").Write("cpuset.cpus", "0-7"))
	n.apply()
	n.check("a/main 4-5 on 1, other/main 0-3,6-7", "a/main 2")

	n.Run("late", "main")
	n.follow(pinned("a", "4-5"), pinned("late", "6"))
	n.stop()
	n.start()
	n.check("a/main 4-5 on 1, late/main 6 on 1, other/main 0-3,7", "a/main 2, late/main 1")
}

func TestAContainerThatCannotBePinnedIsReported(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	n.Run("a", "main")
	effective := string(n.Cgroup("a", "main").Join("cpuset.cpus.effective"))
	must(t, os.WriteFile(effective, []byte("4"), 0o644))
	for range 2 {
		if _, _, err := n.plugin.Apply(); err == nil {
			t.Error("no error")
		}
	}
	n.check("a/main 4-5 on 1", "a/main 1 the kernel gives it the CPUs 4 in place of 4-5")
	must(t, os.Remove(effective))
	n.apply()
	n.check("a/main 4-5 on 1", "a/main 1")
}

func TestAContainerWaitsBrieflyForTheDevicePluginsPick(t *testing.T) {
	n := newNode(t)
	first, second := pinned("a", "4-5"), pinned("b", "7")
	first.Provisional, second.Provisional = true, true
	n.follow(first, second)
	timer := time.AfterFunc(20*time.Millisecond, func() { n.plugin.Follow(planWith(pinned("a", "5-6"), second)) })
	defer timer.Stop()
	n.Run("a", "main")
	n.Run("b", "main")
	n.check("a/main 5-6 on 1, b/main 7 on 1", "")
	// A move that the ledger orders is no gap.
	n.follow(pinned("a", "5-6"), pinned("b", "4"))
	n.check("a/main 5-6 on 1, b/main 4 on 1", "")
}

func TestAForgottenPodKeepsItsPinsUntilAnotherGetsThem(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	n.Run("a", "main")
	n.Run("other", "main")
	n.follow(&enforce.Member{PodUID: "a"})
	n.check("a/main 4-5 on 1, other/main 0-3,6-7", "")
	if pods, _ := n.plugin.Pods(); len(pods) != 1 || pods[0].GetCpus() != "4-5" {
		t.Errorf("the server is told of %v", pods)
	}
	n.follow(pinned("b", "5-6"))
	n.check("a/main 0-4,7 on 0-1, other/main 0-4,7", "")
}

func TestForgottenPodsNeverEmptyTheSharedPool(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"), pinned("b", "6-7"))
	n.Run("a", "main")
	n.Run("b", "main")
	n.plugin.Follow(planWith(pinned("c", "0-3")))
	n.Run("other", "main")
	n.check("a/main 4-5 on 1, b/main 6-7 on 0-1, other/main 6-7", "")
}

func TestAReclaimablePodStartsWithinItsLimits(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"), &enforce.Member{PodUID: "batch", Reclaimable: true, MilliCPU: 1500, MemoryBytes: 1 << 30})
	adjusted := n.Run("batch", "main")
	n.check("batch/main 1-3,6-7", "")
	pod := n.Cgroup("batch", "")
	got := fmt.Sprint(pod.Read("cpu.idle"), ", ", pod.Read("cpu.max"), ", ", pod.Read("memory.max"), ", ", adjusted.GetLinux().GetOomScoreAdj().GetValue())
	if want := "1, 150000 100000, 1073741824, 1000"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if _, tasks, _ := n.plugin.Apply(); len(tasks) != 1 || tasks[0].Cgroup != pod {
		t.Errorf("the reconciler gets the tasks %v", tasks)
	}
}

func TestWithoutAPlanContainersStayAsTheyAre(t *testing.T) {
	n := newNode(t)
	n.follow(pinned("a", "4-5"))
	n.Run("a", "main")
	n.stop()
	must(t, os.WriteFile(filepath.Join(n.stateDir, "plan.json"), []byte(`{"Plan": {"Sha`), 0o600))
	n.start()
	n.apply()
	n.check("a/main 4-5 on 1", "")
}

func TestCgroupNames(t *testing.T) {
	const pod = "/c/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice"
	for name, want := range map[string]cgroup.Dir{
		"/kubepods/burstable/pod1-2/abc":                     "/c/kubepods/burstable/pod1-2/abc",
		"kubepods-burstable-pod1_2.slice":                    pod,
		strings.TrimPrefix(pod, "/c"):                        pod,
		"kubepods-burstable-pod1_2.slice:cri-containerd:abc": pod + "/cri-containerd-abc.scope",
		"../../etc": "/c/etc",
		"":          "",
	} {
		if got := (&Plugin{cgroups: "/c"}).cgroupAt(name); got != want {
			t.Errorf("%q is at %q, want %q", name, got, want)
		}
	}
}
