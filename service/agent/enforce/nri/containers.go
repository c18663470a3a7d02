package nri

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// cpuset is CPUs and memory nodes. Either is empty where it is left open.
type cpuset struct{ cpus, mems fleet.CPUSet }

// has reports whether s agrees with all that want does not leave open.
func (s cpuset) has(want cpuset) bool {
	return (want.cpus.IsEmpty() || s.cpus.Equal(want.cpus)) && (want.mems.IsEmpty() || s.mems.Equal(want.mems))
}

func (s cpuset) isOpen() bool { return s.cpus.IsEmpty() && s.mems.IsEmpty() }

// place is where a container belongs. Its pins are the part that the ledger has promised it, which a shared pool is not.
type place struct {
	cpuset
	pins cpuset
}

// container is one that has been created and has not stopped.
type container struct {
	id, name, podUID  string
	cgroup, podCgroup cgroup.Dir
	running           bool
	// told is what the runtime has on record.
	told cpuset
	// pins are those that it was last put on, and inGap is set from when it is found off them until it is back.
	pins  cpuset
	inGap bool
	// failure says why it could not be moved.
	failure error
}

func (p *Plugin) newContainer(pod *api.PodSandbox, c *api.Container) *container {
	// A list that the runtime would not take either counts as none.
	cpus, _ := fleet.ParseCPUSet(c.GetLinux().GetResources().GetCpu().GetCpus())
	mems, _ := fleet.ParseCPUSet(c.GetLinux().GetResources().GetCpu().GetMems())
	return &container{
		id: c.GetId(), name: c.GetName(), podUID: pod.GetUid(), told: cpuset{cpus, mems},
		cgroup: p.cgroupAt(c.GetLinux().GetCgroupsPath()), podCgroup: p.cgroupAt(pod.GetLinux().GetCgroupParent()),
	}
}

// cgroupAt finds a cgroup by the runtime's name for it. With systemd's driver that is a slice or
// "SLICE:PREFIX:NAME", and the slice a-b.slice lies in a.slice.
func (p *Plugin) cgroupAt(name string) cgroup.Dir {
	if name == "" {
		return ""
	}
	slice, scope, _ := strings.Cut(name, ":")
	stem, isSlice := strings.CutSuffix(path.Base(slice), ".slice")
	if !isSlice {
		return p.cgroups.Join(name)
	}
	dir, parts := p.cgroups, strings.Split(stem, "-")
	for i := range parts {
		dir = dir.Join(strings.Join(parts[:i+1], "-") + ".slice")
	}
	if scope != "" {
		dir = dir.Join(strings.Replace(scope, ":", "-", 1) + ".scope")
	}
	return dir
}

// placeOf needs a plan.
func (p *Plugin) placeOf(c *container) place {
	m := p.plan.Pod(c.podUID)
	limits := p.plan.Limits(m, c.name)
	want := place{cpuset{limits.CPUs, limits.MemoryNodes}, cpuset{mems: limits.MemoryNodes}}
	if !limits.Shared {
		want.pins.cpus = limits.CPUs
	} else if m != nil {
		want.cpus = want.cpus.Union(p.idleCPUs(m))
	}
	// An empty list would leave a container on the memory nodes that it has lost.
	if want.mems.IsEmpty() && (!c.told.mems.IsEmpty() || !c.pins.mems.IsEmpty()) {
		want.mems = p.cgroups.List("cpuset.mems.effective")
	}
	return want
}

// idleCPUs returns those of a pod's CPUs that none of its containers has now. Its request counts on its other containers using them.
func (p *Plugin) idleCPUs(m *enforce.Member) fleet.CPUSet {
	idle := m.CPUs
	if idle.IsEmpty() {
		return idle
	}
	for _, c := range p.containers {
		if c.podUID != m.PodUID {
			continue
		}
		if limits := p.plan.Limits(m, c.name); !limits.Shared {
			idle = idle.Difference(limits.CPUs)
		}
	}
	return idle
}

// actual returns the cpuset that a container has. The host cannot see that of a container inside a virtual machine.
func (c *container) actual() cpuset {
	if !c.cgroup.Has("cpuset.cpus") {
		return c.told
	}
	return cpuset{c.cgroup.List("cpuset.cpus"), c.cgroup.List("cpuset.mems")}
}

// noteGap counts a running container that is off its pins. One that is still on its earlier pins has no gap: the ledger has just moved it.
func (p *Plugin) noteGap(c *container, want place) {
	if actual := c.actual(); !actual.has(want.pins) && (c.pins.isOpen() || !actual.has(c.pins)) {
		p.openGap(c)
	}
}

func (p *Plugin) openGap(c *container) {
	if c.inGap {
		return
	}
	c.inGap = true
	if p.gaps[c.podUID] == nil {
		p.gaps[c.podUID] = map[string]int32{}
	}
	p.gaps[c.podUID][c.name]++
	p.log.Warn("a container runs outside its CPUs or memory nodes; moving it", "pod", p.plan.Pod(c.podUID).String(), "container", c.name)
}

// move writes a container's cgroup, if the host has it.
func move(dir cgroup.Dir, want place) error {
	var errCPUs, errMems error
	if !dir.Has("cpuset.cpus") {
		return nil
	}
	if !want.cpus.IsEmpty() {
		errCPUs = dir.Set("cpuset.cpus", want.cpus.String())
	}
	if !want.mems.IsEmpty() {
		errMems = dir.Set("cpuset.mems", want.mems.String())
	}
	// The kernel silently leaves out what an ancestor's cpuset lacks.
	if got := dir.List("cpuset.cpus.effective"); errCPUs == nil && !got.IsEmpty() && !(cpuset{cpus: got}).has(cpuset{cpus: want.pins.cpus}) {
		errCPUs = fmt.Errorf("the kernel gives it the CPUs %s in place of %s", got, want.cpus)
	}
	return errors.Join(errCPUs, errMems)
}

// Apply puts every running container in its place, saves the state, and returns the plan that is in force with a task for each of its pods.
func (p *Plugin) Apply() (*enforce.Plan, []enforce.Task, error) {
	p.mu.Lock()
	p.amend()
	plan, containers := p.plan, slices.Collect(maps.Values(p.containers))
	p.mu.Unlock()
	if plan == nil {
		return nil, nil, nil
	}
	slices.SortFunc(containers, func(a, b *container) int { return cmp.Compare(a.id, b.id) })
	var tasks []enforce.Task
	var err error
	for _, c := range containers {
		if failure := p.reconcile(c); failure != nil {
			err = errors.Join(err, fmt.Errorf("container %s of the pod %s: %w", c.name, c.podUID, failure))
		}
		m := plan.Pod(c.podUID)
		if m != nil && c.podCgroup != "" && !slices.ContainsFunc(tasks, func(t enforce.Task) bool { return t.Member == m }) {
			tasks = append(tasks, enforce.Task{Member: m, Cgroup: c.podCgroup})
		}
	}
	return plan, tasks, errors.Join(err, p.save())
}

// reconcile puts a container in its place. It writes without the lock, since moving memory can take longer than the runtime waits.
// An event that changes the container's place meanwhile starts another round.
func (p *Plugin) reconcile(c *container) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !c.running || p.containers[c.id] != c {
		return nil
	}
	want := p.placeOf(c)
	p.noteGap(c, want)
	p.mu.Unlock()
	err := move(c.cgroup, want)
	p.mu.Lock()
	if p.containers[c.id] != c || !p.placeOf(c).pins.has(want.pins) {
		return nil // It has stopped or has other pins by now, so its cgroup shows no gap.
	}
	c.failure = err
	if err == nil && !c.actual().has(want.pins) {
		c.failure = errors.New("its cgroup is not on the host, so it moves only at the runtime's next event")
	}
	switch {
	case c.failure == nil:
		c.pins, c.inGap = want.pins, false
	case !want.pins.isOpen() && p.plan.Pod(c.podUID) != nil:
		p.openGap(c)
	}
	return c.failure
}

// Pods returns the pins and gaps of the pods that have any. It fails while the runtime is not followed.
func (p *Plugin) Pods() ([]*pb.PinnedPod, error) {
	pods, err := p.pinnedPods()
	// The server takes only a higher count for a new gap, so a count that it is told must outlast a restart.
	if slices.ContainsFunc(pods, func(pod *pb.PinnedPod) bool { return len(pod.GetGaps()) > 0 }) {
		_ = p.save() // Apply reports a failure, and the gaps must be told all the same.
	}
	return pods, err
}

func (p *Plugin) pinnedPods() ([]*pb.PinnedPod, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.disconnected != nil || p.plan == nil {
		return nil, p.disconnected
	}
	var pods []*pb.PinnedPod
	for _, m := range p.plan.Members {
		if !m.Pinned() || !p.hasContainers(m.PodUID) && len(p.gaps[m.PodUID]) == 0 {
			continue
		}
		pod := &pb.PinnedPod{Uid: m.PodUID, Cpus: m.CPUs.String(), Containers: convert.ContainersProto(m.Containers)}
		for _, name := range slices.Sorted(maps.Keys(p.gaps[m.PodUID])) {
			gap := &pb.PinGap{Container: name, Count: p.gaps[m.PodUID][name]}
			for _, c := range p.containers {
				if c.podUID == m.PodUID && c.name == name && c.inGap && c.failure != nil {
					gap.Failure = fmt.Sprintf("%.200s", strings.ReplaceAll(c.failure.Error(), "\n", "; "))
				}
			}
			pod.Gaps = append(pod.Gaps, gap)
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

func (p *Plugin) hasContainers(podUID string) bool {
	for _, c := range p.containers {
		if c.podUID == podUID {
			return podUID != ""
		}
	}
	return false
}
