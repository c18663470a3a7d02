//go:build e2e

// Package dra_test compares topoplace's claims with a real kube-scheduler's, and has it steer pods that have claims.
// The nodes have no kubelets, and their slices no driver.
package dra_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/test/rig"
)

var seed = flag.Int("seed", 1, "seed of the slices and claims")

const (
	hostname = "kubernetes.io/hostname"
	// These are not yet on by default in Kubernetes 1.34.
	gates = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true"

	schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: 500, burst: 500}
leaderElection: {leaderElect: false}
profiles: [{schedulerName: %s}]
`
	extender = `percentageOfNodesToScore: 100
extenders: [{urlPrefix: "http://127.0.0.1:7411/extender", filterVerb: filter, preemptVerb: preempt, nodeCacheCapable: true}]
`
)

func TestMain(m *testing.M) { rig.Main(m, "github.com/topoplace/topoplace/cmd/topoplace") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site has two schedulers: the default one, and one named topoplace that has the extender.
type site struct {
	*rig.Cluster
	server, steered *rig.Process
	api             *client.Client
}

func TestClaims(t *testing.T) {
	s := &site{Cluster: rig.StartCluster(t, gates, "--runtime-config=resource.k8s.io/v1alpha3=true")}
	s.Start(t, "kube-controller-manager", "--kubeconfig="+rig.Kubeconfig, "--controllers=resourceclaim-controller,garbage-collector-controller",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", gates)
	startScheduler := func(name, more string) *rig.Process {
		path := filepath.Join(t.TempDir(), "config.yaml")
		must(t, os.WriteFile(path, fmt.Appendf(nil, schedulerConfig+more, rig.Kubeconfig, name), 0o600))
		return rig.StartProgram(t, "scheduler-"+name, nil, "kube-scheduler", "--config="+path, "--secure-port=0", gates)
	}
	startScheduler(corev1.DefaultSchedulerName, "")
	s.server = s.Start(t, "topoplace", "serve", "--data", t.TempDir(), "--kubeconfig", rig.Kubeconfig)
	s.steered = startScheduler(kube.DefaultSchedulerName, extender)
	var err error
	s.api, err = client.Dial(client.Options{Timeout: time.Minute})
	must(t, err)
	t.Cleanup(func() { s.api.Close() })

	t.Run("fit agrees with kube-scheduler", s.testAgreement)
	t.Run("steered pods get the chosen devices", s.testSteering)
	t.Run("no device has two owners", s.checkOwners)
}

func toJSON[T any](t *testing.T, object T) string {
	text, err := json.Marshal(object)
	must(t, err)
	return string(text)
}

func create[T any](t *testing.T, s *site, objects ...T) {
	t.Helper()
	var text string
	for _, object := range objects {
		text += toJSON(t, object)
	}
	_, err := s.Try(text, "kubectl", "create", "--validate=false", "-f", "-")
	must(t, err)
}

func (s *site) pods(t *testing.T) map[string]*corev1.Pod {
	var list corev1.PodList
	must(t, s.Core.Get().Resource("pods").Do(t.Context()).Into(&list))
	byName := map[string]*corev1.Pod{}
	for i := range list.Items {
		byName[list.Items[i].Name] = &list.Items[i]
	}
	return byName
}

func (s *site) deletePod(t *testing.T, name string) {
	must(t, s.Core.Delete().Namespace("default").Resource("pods").Name(name).Param("gracePeriodSeconds", "0").Do(t.Context()).Error())
}

func (s *site) claims(t *testing.T) map[string]*resourceapi.ResourceClaim {
	var list resourceapi.ResourceClaimList
	must(t, s.Core.Get().AbsPath("/apis/resource.k8s.io/v1/resourceclaims").Do(t.Context()).Into(&list))
	byName := map[string]*resourceapi.ResourceClaim{}
	for i := range list.Items {
		byName[list.Items[i].Name] = &list.Items[i]
	}
	return byName
}

func newNode(t *testing.T, name string) *corev1.Node {
	node := &corev1.Node{}
	must(t, json.Unmarshal(fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {%q: %[1]q}},
		"status": {"allocatable": {"cpu": "16", "memory": "32Gi", "pods": "110"}, "capacity": {"cpu": "16", "memory": "32Gi", "pods": "110"}}}`, name, hostname), node))
	return node
}

func newPod(name, scheduler, node string, claim corev1.PodResourceClaim) *corev1.Pod {
	claim.Name = "c"
	return &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default"}, Spec: corev1.PodSpec{
		SchedulerName: scheduler, NodeSelector: map[string]string{hostname: node}, ResourceClaims: []corev1.PodResourceClaim{claim},
		Containers: []corev1.Container{{Name: "main", Image: "none", Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "c"}}}}},
	}}
}

// devicesOf lists a claim's devices as DRIVER=POOL/DEVICE, in order.
func devicesOf(claim *resourceapi.ResourceClaim) (devices []string) {
	if claim == nil || claim.Status.Allocation == nil {
		return nil
	}
	for _, r := range claim.Status.Allocation.Devices.Results {
		devices = append(devices, r.Driver+"="+r.Pool+"/"+r.Device)
	}
	slices.Sort(devices)
	return devices
}

func devicesOfMember(m *pb.Member) (devices []string) {
	for _, claim := range m.GetClaims() {
		for _, d := range claim.GetDevices() {
			devices = append(devices, d.GetResource()+"="+d.GetId())
		}
	}
	slices.Sort(devices)
	return devices
}

// checkRecorded compares what each bound pod's claim has with the members in the ledger.
func (s *site) checkRecorded(t *testing.T) error {
	list, err := s.api.ListReservations(t.Context(), &pb.ListReservationsRequest{PageSize: 1000})
	if err != nil {
		return err
	}
	recorded := map[string]int{}
	for _, r := range list.GetReservations() {
		for _, m := range r.GetMembers() {
			recorded[strings.Join(devicesOfMember(m), " ")]++
			if len(m.GetDegraded()) > 0 {
				return fmt.Errorf("%s is degraded: %v", r.GetName(), m.GetDegraded())
			}
		}
	}
	claims := s.claims(t)
	for _, pod := range s.pods(t) {
		if pod.Spec.NodeName == "" {
			continue
		}
		devices := strings.Join(devicesOf(claims[manifest.ClaimName(pod, pod.Spec.ResourceClaims[0])]), " ")
		recorded[devices]--
		if devices == "" || recorded[devices] < 0 {
			return fmt.Errorf("pod %s has the devices %q, and no member does", pod.Name, devices)
		}
	}
	return nil
}

func (s *site) checkOwners(t *testing.T) {
	owners := map[string]string{}
	for name, claim := range s.claims(t) {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, r := range claim.Status.Allocation.Devices.Results {
			device := r.Driver + "=" + r.Pool + "/" + r.Device
			if other, taken := owners[device]; taken && r.ShareID == nil {
				t.Errorf("%s belongs to both %s and %s", device, name, other)
			}
			owners[device] = name
		}
	}
	if len(owners) == 0 {
		t.Error("no claim is allocated")
	}
}
