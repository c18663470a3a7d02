//go:build e2e

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/test/rig"
)

// socketPod takes a socket's GPUs, so the rack "a" holds six and the rack "b" two.
const socketPod = "cpu 40 memory 1Gi nvidia.com/gpu 4"

// testGangs runs Jobs through the real controllers. It leaves one node of the rack "a" dead.
func (s *site) testGangs(t *testing.T) {
	s.cluster.Start(t, "kube-controller-manager", "--kubeconfig="+rig.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=job-controller,garbage-collector-controller,disruption-controller,resourceclaim-controller")
	s.cluster.Run(t, "kubectl", "label", "nodes", "--all", "rack=a")
	s.cluster.Run(t, "kubectl", "label", "node", s.nodes[0].Name, "--overwrite", "rack=b")
	t.Run("start whole and in turn", s.testGangsInTurn)
	t.Run("go on binding after a restart", s.testRestartMidBinding)
	t.Run("are preempted whole, within their budget", s.testGangPreemption)
	t.Run("get the devices that were chosen for their claims", s.testClaims)
	t.Run("are repaired in their rack", s.testFailedNode)
}

// submit makes an indexed Job that keeps to one rack.
func (s *site) submit(t *testing.T, name string, pods int32, spec corev1.PodSpec) {
	t.Helper()
	job, err := json.Marshal(batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: workSpace, Annotations: map[string]string{"topoplace/within": "rack"}},
		Spec: batchv1.JobSpec{
			Parallelism: &pods, Completions: &pods, CompletionMode: new(batchv1.IndexedCompletion),
			Template: corev1.PodTemplateSpec{Spec: newPod("", schedulerName, spec).Spec},
		},
	})
	must(t, err)
	s.apply(t, string(job))
}

func (s *site) apply(t *testing.T, manifest string) {
	t.Helper()
	_, err := s.cluster.Try(manifest, "kubectl", "apply", "-n", workSpace, "-f", "-")
	must(t, err)
}

// podsOf returns a Job's pods that are not being deleted, and fails if a kubelet has rejected one.
func (s *site) podsOf(t *testing.T, job string) (pods []*corev1.Pod) {
	for _, object := range s.pods.List() {
		pod := object.(*corev1.Pod)
		if pod.Labels[batchv1.JobNameLabel] != job || pod.DeletionTimestamp != nil {
			continue
		}
		if pod.Status.Phase == corev1.PodFailed {
			t.Fatalf("%s has failed: %s", pod.Name, pod.Status.Message)
		}
		pods = append(pods, pod)
	}
	return pods
}

// awaitJob waits until a Job has so many pods that run, and so many that are not bound.
func (s *site) awaitJob(t *testing.T, job string, running, unbound int) (pods []*corev1.Pod) {
	t.Helper()
	rig.Eventually(t, "the Job "+job, func() error {
		pods = s.podsOf(t, job)
		var got [2]int
		for _, pod := range pods {
			if pod.Status.Phase == corev1.PodRunning {
				got[0]++
			} else if pod.Spec.NodeName == "" {
				got[1]++
			}
		}
		if got != [2]int{running, unbound} || len(pods) != running+unbound {
			return fmt.Errorf("of its %d pods %d run and %d are not bound", len(pods), got[0], got[1])
		}
		return nil
	})
	return pods
}

// awaitGang waits until a Job runs whole, each pod on its rank's node as the kubelet shows it, and checks that no device has two owners.
func (s *site) awaitGang(t *testing.T, job string, size int) (gang *pb.Reservation) {
	t.Helper()
	pods := s.awaitJob(t, job, size, 0)
	var live map[string]*pb.Reservation
	rig.Eventually(t, "the reservation of "+job, func() (err error) {
		live, err = s.reservations(t)
		gang = live[job+"@job"]
		for _, pod := range pods {
			rank, _ := strconv.Atoi(pod.Labels[batchv1.JobCompletionIndexAnnotation])
			if len(gang.GetMembers()) != size || gang.Degraded || gang.Members[rank].Node != pod.Spec.NodeName || gang.Members[rank].Certainty != "observed" {
				return errors.Join(err, fmt.Errorf("%s is on %s, and the gang is %v", pod.Name, pod.Spec.NodeName, gang))
			}
		}
		return nil
	})
	owners := map[string]string{}
	for name, r := range live {
		for _, m := range r.Members {
			for _, device := range m.Containers[0].Devices {
				key := m.Node + " " + device.Resource + " " + device.Id
				if owners[key] != "" {
					t.Errorf("%s belongs to %s and to %s", key, owners[key], name)
				}
				owners[key] = name
			}
		}
	}
	return gang
}

func (s *site) awaitOutput(t *testing.T, words string, kubectl ...string) {
	t.Helper()
	rig.Eventually(t, words, func() error {
		if out := s.cluster.Run(t, "kubectl", append(kubectl, "-n", workSpace)...); !strings.Contains(out, words) {
			return errors.New(out)
		}
		return nil
	})
}

func (s *site) deleteJobs(t *testing.T) {
	s.cluster.Run(t, "kubectl", "delete", "jobs,poddisruptionbudgets", "-n", workSpace, "--all")
	s.clear(t)
}

func (s *site) testGangsInTurn(t *testing.T) {
	s.submit(t, "first", 4, single(socketPod))
	s.awaitGang(t, "first", 4)
	s.submit(t, "second", 4, single(socketPod))
	waiting := s.awaitJob(t, "second", 0, 4)
	s.awaitOutput(t, "its gang of 4, second@job, is number 1 in line: there is no room", "describe", "pod", waiting[3].Name)
	s.awaitJob(t, "second", 0, 4)
	s.cluster.Run(t, "kubectl", "delete", "job", "-n", workSpace, "first")
	s.awaitGang(t, "second", 4)
	s.deleteJobs(t)
}

func (s *site) testRestartMidBinding(t *testing.T) {
	// Gates stop the binding where the test wants it.
	spec := single(socketPod)
	spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/test"}}
	s.submit(t, "train", 6, spec)
	for i, pod := range s.awaitJob(t, "train", 0, 6) {
		if i == 3 {
			s.awaitJob(t, "train", 3, 3)
			s.server.Kill()
			s.submit(t, "rival", 3, single(socketPod))
		}
		s.cluster.Run(t, "kubectl", "patch", "pod", "-n", workSpace, pod.Name, "--type=merge", "-p", `{"spec":{"schedulingGates":null}}`)
	}
	s.server.Start()
	s.awaitGang(t, "train", 6)
	s.awaitJob(t, "rival", 0, 3)
	s.deleteJobs(t)
}

func (s *site) testGangPreemption(t *testing.T) {
	s.apply(t, `{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "first"}, "value": 100}`)
	s.submit(t, "low", 6, single(socketPod))
	s.apply(t, `{"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "most"},
		"spec": {"minAvailable": 5, "selector": {"matchLabels": {"job-name": "low"}}}}`)
	s.awaitGang(t, "low", 6)
	s.awaitOutput(t, "1", "get", "pdb", "most", "-o", "jsonpath={.status.disruptionsAllowed}")

	// Every node of the rack has the totals for this pod, so kube-scheduler would evict nobody.
	urgent := newPod("urgent", schedulerName, single("cpu 30 memory 1Gi"))
	urgent.Spec.PriorityClassName, urgent.Spec.NodeSelector = "first", map[string]string{"rack": "a"}
	s.create(t, urgent)
	s.awaitOutput(t, "the PodDisruptionBudget most does not let its whole gang go", "get", "events")
	s.awaitJob(t, "low", 6, 0)
	s.cluster.Run(t, "kubectl", "delete", "pdb", "-n", workSpace, "most")
	s.awaitRunning(t, "urgent")
	s.awaitOutput(t, "topoplace evicts low@job: preempted for urgent", "get", "events")
	if slices.ContainsFunc(s.podsOf(t, "low"), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }) {
		t.Error("a pod of the evicted gang is still bound")
	}
	s.deleteJobs(t)
}

func (s *site) testFailedNode(t *testing.T) {
	spec := single(socketPod)
	spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 2222, HostPort: 2222}}
	s.submit(t, "train", 2, spec)
	before := s.awaitGang(t, "train", 2).Members
	failed := slices.IndexFunc(s.nodes, func(n *rig.Node) bool { return n.Name == before[0].Node })
	s.agents[failed].Kill()
	s.nodes[failed].Kubelet.Kill()
	// This is what the node lifecycle and taint controllers do after some minutes. The pod then stays terminating.
	onFailed := "--field-selector=spec.nodeName=" + before[0].Node
	s.cluster.Run(t, "kubectl", "taint", "node", before[0].Node, "node.kubernetes.io/unreachable:NoExecute", "node.kubernetes.io/unreachable:NoSchedule")
	s.cluster.Run(t, "kubectl", "delete", "pods", "-n", workSpace, onFailed, "--wait=false")
	s.awaitJob(t, "train", 1, 0)
	after := s.awaitGang(t, "train", 2).Members
	if after[1].Node != before[1].Node || after[0].Node == before[0].Node || after[0].Node == s.nodes[0].Name {
		t.Errorf("the ranks were on %s and %s, and are on %s and %s", before[0].Node, before[1].Node, after[0].Node, after[1].Node)
	}
	s.cluster.Run(t, "kubectl", "delete", "pods", "-n", workSpace, onFailed, "--force")
	s.deleteJobs(t)
}
