//go:build e2e

package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const kubeletDir = "/var/lib/kubelet"

// kubeletConfig pins CPUs and memory, and keeps the first core and some memory
// of each socket for the system. Its second half keeps the kubelet off the host
// and makes it answer quickly. Further settings are given as flags.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
topologyManagerScope: %s
cpuManagerPolicy: static
reservedSystemCPUs: %q
memoryManagerPolicy: Static
evictionHard: {memory.available: 100Mi}
reservedMemory:
- {numaNode: 0, limits: {memory: 1Gi}}
- {numaNode: 1, limits: {memory: 1Gi}}

cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
containerRuntimeEndpoint: unix:///var/lib/kubelet/cri.sock
staticPodPath: /var/lib/kubelet/manifests
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
nodeStatusUpdateFrequency: 1s
nodeStatusReportFrequency: 1m
kubeAPIQPS: 5000
kubeAPIBurst: 5000
eventRecordQPS: 1
eventBurst: 10
`

// NodeSpec describes a node.
type NodeSpec struct {
	Name    string
	Machine Machine
	// Policy and Scope are the Topology Manager's.
	Policy, Scope string
	// Labels and the feature Gates are KEY=VALUE, with commas between.
	Labels, Gates string
}

// Node is a running kubelet with its runtime and device plugins.
type Node struct {
	NodeSpec
	// root holds the node's own files under their usual paths.
	root string
	// Kubelet is the program.
	Kubelet *Process
	runtime *containerRuntime
	plugins map[string]*devicePlugin
}

// StartNodes starts kubelets and waits until they judge pods. The nodes leave
// the cluster when the test ends.
func (c *Cluster) StartNodes(t testing.TB, specs ...NodeSpec) []*Node {
	t.Helper()
	var nodes []*Node
	for _, spec := range specs {
		nodes = append(nodes, c.startKubelet(t, spec))
	}
	for _, n := range nodes {
		n.startPlugins(t)
	}
	for _, n := range nodes {
		Eventually(t, "node "+n.Name, func() error { return c.checkReady(t.Context(), n) })
		c.warmUp(t, n)
	}
	return nodes
}

func (c *Cluster) startKubelet(t testing.TB, spec NodeSpec) *Node {
	c.boots++
	n := &Node{NodeSpec: spec, root: filepath.Join(workDir, "nodes", spec.Name), runtime: newContainerRuntime()}
	files := spec.Machine.files()
	files[bootIDPath] = fmt.Sprintf("00000000-0000-4000-8000-%012d\n", c.boots)
	reserved := spec.Machine.threads(0, 1).Union(spec.Machine.threads(spec.Machine.CoresPerSocket, 1))
	files[kubeletDir+"/config.yaml"] = fmt.Sprintf(kubeletConfig, spec.Scope, reserved)
	must(t, errors.Join(writeFiles(n.root, files), os.MkdirAll(n.Path("/var/log"), 0o755), os.Mkdir(n.Path(kubeletDir+"/manifests"), 0o755)))
	serve(t, n.Path(kubeletDir+"/cri.sock"), func(s *grpc.Server) {
		cri.RegisterRuntimeServiceServer(s, n.runtime)
		cri.RegisterImageServiceServer(s, imageService{})
	})
	t.Cleanup(func() {
		// The test's own context has ended by now.
		ctx := context.Background()
		for _, ns := range c.namespaces(ctx, t) {
			must(t, c.Core.Delete().Namespace(ns).Resource("pods").Param("fieldSelector", "spec.nodeName="+n.Name).
				Body(metav1.NewDeleteOptions(0)).Do(ctx).Error())
		}
		must(t, c.Core.Delete().Resource("nodes").Param("fieldSelector", "metadata.name="+n.Name).Do(ctx).Error())
	})
	n.Kubelet = start(t, "kubelet-"+n.Name, view{Mounts: n.mounts(kubeletDir, "/var/log")}, "kubelet", "--config="+kubeletDir+"/config.yaml",
		"--kubeconfig="+Kubeconfig, "--cert-dir="+kubeletDir+"/pki", "--hostname-override="+n.Name, "--node-ip="+hostIP, "--node-labels="+spec.Labels,
		"--topology-manager-policy="+spec.Policy, "--system-reserved=memory=1948Mi", "--feature-gates="+spec.Gates)
	return n
}

func (c *Cluster) namespaces(ctx context.Context, t testing.TB) (names []string) {
	var list corev1.NamespaceList
	must(t, c.Core.Get().Resource("namespaces").Do(ctx).Into(&list))
	for _, ns := range list.Items {
		names = append(names, ns.Name)
	}
	return names
}

// Path returns where the test finds one of the node's files.
func (n *Node) Path(path string) string { return filepath.Join(n.root, path) }

// mounts shows a program the node's hardware, and further paths of the node.
func (n *Node) mounts(paths ...string) (mounts []mount) {
	for _, path := range slices.Concat(emulatedPaths, paths) {
		mounts = append(mounts, mount{Source: n.Path(path), Target: path})
	}
	return mounts
}

// Finish makes a pod's containers exit with success.
func (n *Node) Finish(pod *corev1.Pod) { n.runtime.finish(string(pod.UID)) }

func serve(t testing.TB, socket string, register func(*grpc.Server)) {
	listener, err := net.Listen("unix", socket)
	must(t, err)
	server := grpc.NewServer()
	register(server)
	go func() { _ = server.Serve(listener) }() // Its clients report any failure.
	t.Cleanup(server.Stop)
}

func (c *Cluster) checkReady(ctx context.Context, n *Node) error {
	var node corev1.Node
	if err := c.Core.Get().Resource("nodes").Name(n.Name).Do(ctx).Into(&node); err != nil {
		return err
	}
	for name, perSocket := range n.Machine.DevicesPerSocket {
		if got := node.Status.Allocatable[corev1.ResourceName(name)]; got.Value() != int64(sockets*perSocket) {
			return fmt.Errorf("%s is not allocatable", name)
		}
	}
	if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return errors.New("not ready")
	}
	return nil
}

// warmUp waits until the kubelet reports rejections. Before its first round of
// housekeeping it leaves a rejected pod pending.
func (c *Cluster) warmUp(t testing.TB, n *Node) {
	tooBig := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none", Resources: corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100000")},
	}}}}
	Eventually(t, "the first rejection on "+n.Name, func() error {
		if reason := c.Probe(t, n, tooBig); reason == "" {
			return errors.New("the pod is still pending")
		}
		return nil
	})
}

// Probe offers a pod straight to a kubelet and returns its reason for
// rejecting it, or nothing if it does not. The pod is gone afterwards.
func (c *Cluster) Probe(t testing.TB, n *Node, spec corev1.PodSpec) (reason string) {
	t.Helper()
	spec.NodeName = n.Name
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}, Spec: spec}
	must(t, c.Core.Post().Namespace("default").Resource("pods").Body(pod).Do(t.Context()).Into(pod))
	get := func() error {
		return c.Core.Get().Namespace("default").Resource("pods").Name(pod.Name).Do(t.Context()).Into(pod)
	}
	Eventually(t, "a verdict on "+pod.Name, func() error {
		if err := get(); err != nil || pod.Status.StartTime != nil {
			return err
		}
		return errors.New("the kubelet has not seen it")
	})
	reason = pod.Status.Reason
	must(t, c.Core.Delete().Namespace("default").Resource("pods").Name(pod.Name).Do(t.Context()).Error())
	Eventually(t, "the end of "+pod.Name, func() error {
		if get() == nil {
			return errors.New("it is still there")
		}
		return nil
	})
	return reason
}
