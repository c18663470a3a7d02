package nri

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
)

// placeWait is how long a pod's first container waits for a place that may be on its way. The runtime allows two seconds.
const placeWait = 750 * time.Millisecond

// handlers answers the runtime's events. The library finds the methods by their names.
type handlers struct{ *Plugin }

// Synchronize starts afresh from the runtime's containers, and puts right those that started without the plugin.
func (h handlers) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	sandboxes := map[string]*api.PodSandbox{}
	for _, pod := range pods {
		sandboxes[pod.GetId()] = pod
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.awaited) // Pods may have been removed meanwhile.
	before := h.containers
	h.containers, h.disconnected = map[string]*container{}, nil
	for _, listed := range containers {
		if listed.GetState() == api.ContainerState_CONTAINER_STOPPED {
			continue
		}
		c := h.newContainer(sandboxes[listed.GetPodSandboxId()], listed)
		c.running = listed.GetState() != api.ContainerState_CONTAINER_CREATED
		if known := before[c.id]; known != nil {
			c.pins, c.inGap = known.pins, known.inGap
		}
		h.containers[c.id] = c
	}
	h.amend()
	for _, c := range h.containers {
		if c.running && h.plan != nil {
			h.noteGap(c, h.placeOf(c))
		}
	}
	h.log.Info("connected to the runtime", "containers", len(h.containers))
	h.signal()
	return h.updates(), nil
}

// CreateContainer gives the container its place, and has the runtime move the others off it first.
func (h handlers) CreateContainer(ctx context.Context, pod *api.PodSandbox, created *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.awaitPlace(ctx, pod.GetUid())
	c := h.newContainer(pod, created)
	h.containers[c.id] = c
	if h.plan == nil {
		return nil, nil, nil
	}
	adjustment, want := &api.ContainerAdjustment{}, h.placeOf(c)
	adjustment.SetLinuxCPUSetCPUs(want.cpus.String())
	adjustment.SetLinuxCPUSetMems(want.mems.String())
	c.told, c.pins = want.cpuset, want.pins
	if err := h.setAmounts(c, adjustment); err != nil {
		delete(h.containers, c.id)
		return nil, nil, err
	}
	return adjustment, h.updates(), nil
}

// setAmounts corrects the limits that the kubelet has set, where it does not know enough.
func (p *Plugin) setAmounts(c *container, adjustment *api.ContainerAdjustment) error {
	switch m := p.plan.Pod(c.podUID); {
	case m == nil || c.podCgroup == "":
	case m.Reclaimable:
		adjustment.SetLinuxOomScoreAdj(new(pin.OOMScoreReclaimable))
		// The kubelet sets no limits for what such a pod borrows. Any that are there already are a squeeze, and stay.
		if c.podCgroup.Read("cpu.idle") != "1" {
			return p.plan.Limits(m, "").SetAmounts(c.podCgroup)
		}
	case !c.pins.cpus.IsEmpty():
		// On CPUs of its own a quota could only cause stalls. The pod's other containers keep theirs.
		adjustment.SetLinuxCPUQuota(cgroup.Unlimited)
		return c.podCgroup.SetQuota(cgroup.Unlimited)
	}
	return nil
}

// awaitPlace gives the plan a moment to name a pod, or to follow the devices that its kubelet has just picked. It unlocks meanwhile.
func (p *Plugin) awaitPlace(ctx context.Context, uid string) {
	ctx, cancel := context.WithTimeout(ctx, placeWait)
	defer cancel()
	for !p.awaited[uid] {
		if m := p.plan.Pod(uid); m != nil && !m.Provisional {
			return
		}
		planned := p.planned
		p.mu.Unlock()
		select {
		case <-planned:
		case <-ctx.Done():
		}
		p.mu.Lock()
		if ctx.Err() != nil {
			p.awaited[uid] = true
		}
	}
}

// StartContainer comes when the container's cgroup exists and its program has yet to run. Its place may have changed since it was created.
func (h handlers) StartContainer(_ context.Context, _ *api.PodSandbox, started *api.Container) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.containers[started.GetId()]
	if c == nil {
		return nil
	}
	c.running = true
	if h.plan != nil {
		want := h.placeOf(c)
		c.pins, c.failure = want.pins, move(c.cgroup, want)
	}
	h.signal()
	return nil
}

// UpdateContainer keeps a resize from putting back a cpuset that is out of date.
func (h handlers) UpdateContainer(context.Context, *api.PodSandbox, *api.Container, *api.LinuxResources) ([]*api.ContainerUpdate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.updates(), nil
}

// StopContainer forgets the container.
func (h handlers) StopContainer(_ context.Context, _ *api.PodSandbox, stopped *api.Container) ([]*api.ContainerUpdate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.containers, stopped.GetId())
	h.signal()
	return h.updates(), nil
}

// RemoveContainer forgets a container that never ran.
func (h handlers) RemoveContainer(_ context.Context, _ *api.PodSandbox, removed *api.Container) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.containers, removed.GetId())
	return nil
}

// RemovePodSandbox forgets the pod.
func (h handlers) RemovePodSandbox(_ context.Context, pod *api.PodSandbox) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.awaited, pod.GetUid())
	return nil
}

// updates tells the runtime of each container whose place is not the one that it has on record.
func (p *Plugin) updates() (updates []*api.ContainerUpdate) {
	if p.plan == nil {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(p.containers)) {
		c := p.containers[id]
		want := p.placeOf(c).cpuset
		if c.told.has(want) {
			continue
		}
		// Another container's failure must not keep this one from starting. Apply sees it, and tries again.
		update := &api.ContainerUpdate{ContainerId: id, IgnoreFailure: true}
		update.SetLinuxCPUSetCPUs(want.cpus.String())
		update.SetLinuxCPUSetMems(want.mems.String())
		c.told, updates = want, append(updates, update)
	}
	return updates
}
