// Package nritest is a container runtime for tests. It talks to plugins through NRI's own
// runtime side, in the order in which containerd does, and its cgroups are plain files.
package nritest

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
)

// Runtime runs containers that are named by their pod's UID and their own name.
type Runtime struct {
	Socket  string
	Cgroups cgroup.Dir

	t      testing.TB
	nri    *adaptation.Adaptation
	synced chan struct{}

	mu         sync.Mutex
	pods       map[string]*api.PodSandbox
	containers map[string]*api.Container
	// conns are the plugins' connections, which a restart cuts.
	conns []net.Conn
}

// Start starts a runtime that stops when the test ends.
func Start(t testing.TB) *Runtime {
	// The path of a socket must be short, which that of a test's own folder is not.
	dir, err := os.MkdirTemp("", "nri")
	r := &Runtime{
		Socket: filepath.Join(dir, "nri.sock"), Cgroups: cgroup.Dir(t.TempDir()), t: t, synced: make(chan struct{}, 16),
		pods: map[string]*api.PodSandbox{}, containers: map[string]*api.Container{},
	}
	r.must(err)
	t.Cleanup(func() { r.must(os.RemoveAll(dir)) })
	r.write(r.Cgroups, map[string]string{"cgroup.controllers": "cpuset cpu memory", "cgroup.subtree_control": "", "cpuset.mems.effective": "0-1"})
	unsolicited := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
		t.Error("an update outside a reply can deadlock containerd")
		return nil, nil
	}
	inner := filepath.Join(dir, "inner.sock")
	r.nri, err = adaptation.New("test", "1", r.synchronize, unsolicited, adaptation.WithSocketPath(inner), adaptation.WithPluginPath(filepath.Join(dir, "none")))
	r.must(err)
	r.must(r.nri.Start())
	t.Cleanup(r.nri.Stop)
	r.AwaitPlugin() // Start lists the containers once, for plugins that the runtime would start itself.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", r.Socket)
	r.must(err)
	t.Cleanup(func() { _ = listener.Close() })
	go r.relay(listener, inner)
	return r
}

// relay stands between the plugins and the library, which leaves their connections open when it is stopped.
func (r *Runtime) relay(listener net.Listener, inner string) {
	for {
		plugin, err := listener.Accept()
		if err != nil {
			return
		}
		runtime, err := net.Dial("unix", inner)
		if err != nil {
			_ = plugin.Close()
			continue
		}
		r.mu.Lock()
		r.conns = append(r.conns, plugin)
		r.mu.Unlock()
		for from, to := range map[net.Conn]net.Conn{plugin: runtime, runtime: plugin} {
			go func() {
				_, _ = io.Copy(to, from)
				_ = to.Close()
			}()
		}
	}
}

// Restart cuts the plugins off, and leaves the containers running.
func (r *Runtime) Restart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close() // The plugin may have closed it already.
	}
	r.conns = nil
}

// AwaitPlugin returns once another plugin has connected and gets events.
func (r *Runtime) AwaitPlugin() {
	select {
	case <-r.synced:
		r.nri.BlockPluginSync().Unblock()
	case <-time.After(time.Minute):
		r.t.Fatal("no plugin has connected")
	}
}

func (r *Runtime) synchronize(ctx context.Context, plugin adaptation.SyncCB) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	updates, err := plugin(ctx, slices.Collect(maps.Values(r.pods)), slices.Collect(maps.Values(r.containers)))
	r.update(updates)
	r.synced <- struct{}{}
	return err
}

// Cgroup returns a container's cgroup, or without its name the pod's.
func (r *Runtime) Cgroup(uid, name string) cgroup.Dir {
	return r.Cgroups.Join("kubepods/pod" + uid + "/" + name)
}

// Run creates and starts a container, after each function has adjusted it, and returns what the plugins asked for.
func (r *Runtime) Run(uid, name string, adjust ...func(*api.PodSandbox, *api.Container)) *api.ContainerAdjustment {
	defer r.nri.BlockPluginSync().Unblock()
	r.mu.Lock()
	defer r.mu.Unlock()
	pod := &api.PodSandbox{Id: "sandbox-" + uid, Uid: uid, Linux: &api.LinuxPodSandbox{CgroupParent: "/kubepods/pod" + uid}}
	c := &api.Container{Id: uid + "/" + name, Name: name, PodSandboxId: pod.GetId(), Linux: &api.LinuxContainer{
		CgroupsPath: pod.GetLinux().GetCgroupParent() + "/" + name, Resources: &api.LinuxResources{Cpu: &api.LinuxCPU{}},
	}}
	for _, change := range adjust {
		change(pod, c)
	}
	if r.pods[uid] == nil {
		r.write(r.Cgroup(uid, ""), map[string]string{"cpu.idle": "0", "cpu.max": "max 100000", "memory.max": "max", "memory.high": "max"})
	}
	r.pods[uid] = pod
	reply, err := r.nri.CreateContainer(r.t.Context(), &api.CreateContainerRequest{Pod: pod, Container: proto.CloneOf(c)})
	r.must(err)
	r.update(reply.GetUpdate())
	r.containers[c.GetId()] = c
	r.write(r.Cgroup(uid, name), map[string]string{"cpuset.cpus": "", "cpuset.mems": ""})
	r.setCpuset(c, reply.GetAdjust().GetLinux().GetResources().GetCpu())
	r.must(r.nri.StartContainer(r.t.Context(), &api.StartContainerRequest{Pod: pod, Container: c}))
	c.State = api.ContainerState_CONTAINER_RUNNING
	return reply.GetAdjust()
}

// Exit ends a container.
func (r *Runtime) Exit(uid, name string) {
	defer r.nri.BlockPluginSync().Unblock()
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.containers[uid+"/"+name]
	delete(r.containers, c.GetId())
	reply, err := r.nri.StopContainer(r.t.Context(), &api.StopContainerRequest{Pod: r.pods[uid], Container: c})
	r.must(err)
	r.update(reply.GetUpdate())
}

// Cpusets describes each container's cgroup, as in "a/main 4-5 on 1, b/main 0-3".
func (r *Runtime) Cpusets() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all []string
	for _, id := range slices.Sorted(maps.Keys(r.containers)) {
		dir := r.Cgroups.Join(r.containers[id].GetLinux().GetCgroupsPath())
		all = append(all, strings.TrimSuffix(fmt.Sprint(id, " ", dir.Read("cpuset.cpus"), " on ", dir.Read("cpuset.mems")), " on "))
	}
	return strings.Join(all, ", ")
}

func (r *Runtime) update(updates []*api.ContainerUpdate) {
	for _, u := range updates {
		if c := r.containers[u.GetContainerId()]; c != nil {
			r.setCpuset(c, u.GetLinux().GetResources().GetCpu())
		}
	}
}

// setCpuset leaves a list that is not given as the container's record has it, as containerd does.
func (r *Runtime) setCpuset(c *api.Container, given *api.LinuxCPU) {
	record := c.GetLinux().GetResources().GetCpu()
	proto.Merge(record, &api.LinuxCPU{Cpus: given.GetCpus(), Mems: given.GetMems()})
	for file, list := range map[string]string{"cpuset.cpus": record.GetCpus(), "cpuset.mems": record.GetMems()} {
		if list != "" {
			r.write(r.Cgroups.Join(c.GetLinux().GetCgroupsPath()), map[string]string{file: list})
		}
	}
}

// write replaces whole files, since the kernel never shows half of a value.
func (r *Runtime) write(dir cgroup.Dir, files map[string]string) {
	r.must(os.MkdirAll(string(dir), 0o755))
	for name, content := range files {
		r.must(os.WriteFile(string(dir.Join("next")), []byte(content), 0o644))
		r.must(os.Rename(string(dir.Join("next")), string(dir.Join(name))))
	}
}

func (r *Runtime) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}
