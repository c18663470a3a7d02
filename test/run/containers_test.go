//go:build e2e && linux

package run_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/test/rig"
)

// QEMU's user network gives the guest the first address, and shows the sandbox's loopback at the second.
const guestIP, hostIP = "10.0.2.15", "10.0.2.2"

const (
	image       = "localhost/busybox:test"
	httpAddress = "127.0.0.1:17411"
	apiCert     = "/run/rig/pki/apiserver.crt"

	schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: ` + rig.Kubeconfig + `}
leaderElection: {leaderElect: false}
podMaxBackoffSeconds: 2
profiles: [{schedulerName: topoplace}]
extenders:
  - {urlPrefix: "http://` + httpAddress + `/extender", filterVerb: filter, nodeCacheCapable: true, httpTimeout: 30s}
`
	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 10Mi}
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
resolvConf: ""
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
`
	// The plugin's time-outs are longer than the defaults, since an emulated guest on a busy host can stand still for seconds.
	containerdConfig = `version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = '` + image + `'
[plugins.'io.containerd.nri.v1.nri']
plugin_registration_timeout = '30s'
plugin_request_timeout = '30s'
[plugins.'io.containerd.nri.v1.nri'.default_validator]
enable = true
required_plugins = ['topoplace']
tolerate_missing_plugins_annotation = 'topoplace/tolerate-missing-plugin'
`
)

// TestContainers keeps the control plane and kube-scheduler on the host, since emulating them would take minutes.
func TestContainers(t *testing.T) {
	if inGuest() {
		testContainersInGuest(t)
		return
	}
	cluster, dir := rig.StartCluster(t), t.TempDir()
	files := map[string]string{rig.Kubeconfig: rig.Kubeconfig, apiCert: apiCert}
	for name, content := range map[string]string{
		"/scheduler.yaml": schedulerConfig, "/etc/kubelet.yaml": kubeletConfig, "/etc/containerd/config.toml": containerdConfig,
		"/image.tar": busyboxImage(t), "/etc/hosts": "127.0.0.1 localhost\n", "/etc/resolv.conf": "", "/etc/passwd": "root:x:0:0::/:\n",
		// The pods use the host's network, but a node is ready only once it has one for others.
		"/etc/cni/net.d/none.conf": `{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}`,
	} {
		files[name] = filepath.Join(dir, filepath.Base(name))
		must(t, os.WriteFile(files[name], []byte(content), 0o644))
	}
	cluster.Start(t, "kube-scheduler", "--config="+files["/scheduler.yaml"], "--secure-port=0")
	for _, program := range []string{"kubelet", "containerd", "containerd-shim-runc-v2", "ctr", "runc"} {
		files["/bin/"+program] = lookPath(t, program)
	}
	for i, module := range modules(t, "overlay", "virtio_pci", "virtio_net") {
		files[fmt.Sprintf("/modules/%02d", i)] = module
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(cluster.Run(t, "kubectl", "get", "pods,events"))
		}
	})
	runGuest(t, 1024, files, "-nic", "user,model=virtio-net-pci,hostfwd=tcp:"+httpAddress+"-:17411")
}

// busyboxImage is an archive as "docker save" writes them. It serves as the sandbox's image too.
func busyboxImage(t *testing.T) string {
	archive := func(files map[string]string) string {
		var content bytes.Buffer
		w := tar.NewWriter(&content)
		for name, text := range files {
			must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(text))}))
			_, err := io.WriteString(w, text)
			must(t, err)
		}
		must(t, w.Close())
		return content.String()
	}
	busybox, err := os.ReadFile(lookPath(t, "busybox"))
	must(t, err)
	layer := archive(map[string]string{"bin/busybox": string(busybox)})
	return archive(map[string]string{
		"layer.tar":     layer,
		"manifest.json": `[{"Config": "config.json", "RepoTags": ["` + image + `"], "Layers": ["layer.tar"]}]`,
		"config.json": fmt.Sprintf(`{"architecture": "amd64", "os": "linux", "config": {"Entrypoint": ["/bin/busybox", "sleep", "1d"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, sha256.Sum256([]byte(layer))),
	})
}

// node is the guest as a Kubernetes node.
type node struct {
	t                      *testing.T
	api                    *client.Client
	core                   *rest.RESTClient
	server, agent, runtime *exec.Cmd
}

func startNode(t *testing.T) *node {
	boot(t)
	paths, _ := filepath.Glob("/modules/*")
	for _, path := range paths {
		module, err := os.ReadFile(path)
		must(t, errors.Join(err, unix.InitModule(module, "")))
	}
	raiseInterface(t, "eth0", guestIP)
	// Both ends take only callers on their loopback.
	forward(t, "127.0.0.1:6443", hostIP+":6443")
	forward(t, guestIP+":17411", httpAddress)

	n := &node{t: t}
	var errCore, errAPI error
	n.core, errCore = kube.Connect(rig.Kubeconfig)
	n.api, errAPI = client.Dial(client.Options{Server: address})
	must(t, errors.Join(errCore, errAPI))
	n.startServer()
	n.startRuntime()
	eventually(t, "the image is imported", func() bool {
		return exec.Command("ctr", "-n", "k8s.io", "images", "import", "--local", "/image.tar").Run() == nil
	})
	logged(t, exec.Command("kubelet", "--config=/etc/kubelet.yaml", "--kubeconfig="+rig.Kubeconfig, "--node-ip="+guestIP, "--housekeeping-interval=10m"))
	n.startAgent()
	return n
}

func (n *node) startServer() {
	n.server = background(n.t, topoplace(root, "serve", "--data", "/tmp/data", "--grpc-addr", address, "--http-addr", httpAddress, "--kubeconfig", rig.Kubeconfig))
}

func (n *node) startRuntime() { n.runtime = logged(n.t, exec.Command("containerd")) }

func (n *node) startAgent() {
	n.agent = background(n.t, topoplace(root, "agent", "--nri", "--kubelet-config", "/etc/kubelet.yaml", "--interval", "3s", "--use-window", "3s", "--probe-addr", "127.0.0.1:17412"))
	eventually(n.t, "the agent is ready", func() bool { return get(n.t, "http://127.0.0.1:17412/readyz") == "ok\n" })
}

func get(t *testing.T, url string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

func kill(t *testing.T, cmd *exec.Cmd) {
	must(t, cmd.Process.Kill())
	_ = cmd.Wait()
}

// logged starts a talkative daemon, the end of whose log is shown if the test fails.
func logged(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	log, err := os.CreateTemp("/tmp", "")
	must(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	t.Cleanup(func() {
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s:\n%s", cmd.Path, text[max(0, len(text)-3000):])
		}
	})
	return cmd
}

func forward(t *testing.T, from, to string) {
	listener, err := net.Listen("tcp", from)
	must(t, err)
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			for source, target := range map[net.Conn]net.Conn{near: far, far: near} {
				go func() {
					_, _ = io.Copy(target, source)
					_ = target.Close()
				}()
			}
		}
	}()
}

// create makes a pod whose container's first act is to add what it is allowed to a file of the pod's name.
func (n *node) create(name, script string, limits map[corev1.ResourceName]string, adjust ...func(*corev1.Pod)) cgroup.Dir {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}, Spec: corev1.PodSpec{
		SchedulerName: "topoplace", HostNetwork: true, EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(1)),
		Volumes: []corev1.Volume{{Name: "out", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: string(out)}}}},
		Containers: []corev1.Container{{
			Name: "main", Image: image, ImagePullPolicy: corev1.PullNever, VolumeMounts: []corev1.VolumeMount{{Name: "out", MountPath: string(out)}},
			Command:   []string{"/bin/busybox", "sh", "-c", "echo $(grep allowed_list /proc/self/status | cut -f2) >>/out/" + name + ".starts; " + script},
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{}},
		}},
	}}
	for resourceName, quantity := range limits {
		pod.Spec.Containers[0].Resources.Limits[resourceName] = resource.MustParse(quantity)
	}
	for _, change := range adjust {
		change(pod)
	}
	must(n.t, n.core.Post().Namespace("default").Resource("pods").Body(pod).Do(n.t.Context()).Into(pod))
	class := strings.TrimPrefix(strings.ToLower(string(pod.Status.QOSClass)), "guaranteed")
	return cgroup.Mount.Join("kubepods/" + class + "/pod" + string(pod.UID))
}

// started waits for a pod's container to have started so many times, and checks what it was allowed at the last of them.
func (n *node) started(name string, times int, want string) {
	n.t.Helper()
	var starts []string
	eventually(n.t, fmt.Sprintf("%s has started %d times", name, times), func() bool {
		starts = strings.Split(out.Read(name+".starts"), "\n")
		return len(starts) >= times && starts[0] != ""
	})
	n.t.Logf("%s: start %d of %s has the CPUs and memory nodes %s", time.Now().Format(time.TimeOnly), times, name, starts[times-1])
	if starts[times-1] != want {
		n.t.Fatalf("want %s", want)
	}
}

// sleeper returns the process of a pod's container, which is not its sandbox's.
func sleeper(pod cgroup.Dir) int {
	for _, pid := range pod.Threads() {
		if strings.Contains(lineWith(fmt.Sprintf("/proc/%d/cmdline", pid), ""), "2d") {
			return pid
		}
	}
	return 0
}

func (n *node) runsOn(pod cgroup.Dir, want string) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("%s is on %s", pod, want), func() bool {
		pid := strconv.Itoa(sleeper(pod))
		return allowedCPUs(pid)+" "+lineWith("/proc/"+pid+"/status", "Mems_allowed_list:") == want
	})
}

func (n *node) process(pod cgroup.Dir) (pid int) {
	eventually(n.t, "the container runs", func() bool {
		pid = sleeper(pod)
		return pid != 0
	})
	return pid
}

func (n *node) crash(pod cgroup.Dir) { must(n.t, unix.Kill(n.process(pod), unix.SIGKILL)) }

func (n *node) member(name string) *pb.Member {
	r, _ := n.api.GetReservation(n.t.Context(), &pb.GetReservationRequest{Name: name})
	return append(r.GetMembers(), nil)[0]
}

func testContainersInGuest(t *testing.T) {
	n := startNode(t)
	const sleep = "exec sleep 2d"
	aligned := func(pod *corev1.Pod) { pod.Annotations["topoplace/alignment"] = "single-numa-node" }
	foreign := func(pod *corev1.Pod) { pod.Spec.SchedulerName, pod.Spec.NodeName = "", "guest" }
	tolerant := func(pod *corev1.Pod) { pod.Annotations["topoplace/tolerate-missing-plugin"] = "true" }
	wholeCPUs := func(count string) map[corev1.ResourceName]string {
		return map[corev1.ResourceName]string{"cpu": count, "memory": "32Mi"}
	}

	t.Log("Steered pods start on their places, and another scheduler's pod moves aside. CPU 0 is the system's.")
	other := n.create("other", sleep, nil, foreign)
	n.started("other", 1, "0-3 0-1")
	large := n.create("large", sleep, wholeCPUs("2"), aligned)
	n.started("large", 1, "2-3 1")
	small := n.create("small", sleep, wholeCPUs("1"), aligned, tolerant)
	n.started("small", 1, "1 0")
	n.runsOn(other, "0 0-1")
	if m := n.member("large"); m.GetCpus() != "2-3" || m.GetCertainty() != "exact" || !strings.HasSuffix(string(large), "pod"+m.GetPod().GetUid()) {
		t.Errorf("the ledger has %v", m)
	}

	if own := cgroup.Mount.Join(lineWith(fmt.Sprintf("/proc/%d/cgroup", n.process(large)), "0::")); own.Read("cpu.max")+large.Read("cpu.max") != "max 100000max 100000" {
		t.Errorf("on CPUs of its own it has the quotas %s and %s", own.Read("cpu.max"), large.Read("cpu.max"))
	}

	t.Log("Without the agent, required_plugins holds a container back, unless its pod tolerates that.")
	kill(t, n.agent)
	n.crash(large)
	n.crash(small)
	n.started("small", 2, "0-3 0-1")
	t.Log("The agent and containerd come back before the server does.")
	kill(t, n.server)
	kill(t, n.runtime)
	n.startRuntime()
	n.agent = background(t, topoplace(root, n.agent.Args[1:]...))
	n.started("large", 2, "2-3 1")
	n.runsOn(small, "1 0")
	n.runsOn(other, "0 0-1")
	n.startServer()
	eventually(t, "the gap is shown and counted", func() bool {
		return strings.Contains(strings.Join(n.member("small").GetCaveats(), ""), "container main has run outside") &&
			strings.Contains(get(t, "http://"+httpAddress+"/metrics"), "\ntopoplace_pin_gaps_total 1\n")
	})

	t.Log("containerd restarts under a running agent, and the shared pool grows when a pod has gone.")
	kill(t, n.runtime)
	n.startRuntime()
	n.runsOn(large, "2-3 1")
	must(t, n.core.Delete().Namespace("default").Resource("pods").Name("large").Do(t.Context()).Error())
	n.runsOn(other, "0,2-3 0-1")
	n.runsOn(small, "1 0")

	checkColocation(t, func(name, script string, mebibytes int) cgroup.Dir {
		memory := fmt.Sprint(mebibytes, "Mi")
		limits, adjust := map[corev1.ResourceName]string{"topoplace/reclaimable-millicpu": "500", "topoplace/reclaimable-memory": memory}, func(*corev1.Pod) {}
		if name == "service" {
			// So small a request gives the service hardly more weight than the kubelet gives the hog. The alignment keeps it on CPUs 2 and 3.
			limits, adjust = nil, func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse(memory)}
				aligned(pod)
			}
		}
		dir := n.create(name, strings.ReplaceAll(script, "$", "$$"), limits, adjust)
		eventually(t, name+" is bound", func() bool {
			r, _ := n.api.GetReservation(t.Context(), &pb.GetReservationRequest{Name: name})
			return r.GetState() == "active"
		})
		return dir
	}, func() { kill(t, n.server) })
}
