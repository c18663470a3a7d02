//go:build e2e

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/test/rig"
)

func (s *site) testBehaviour(t *testing.T) {
	t.Run("a refusal is explained, and room wakes the pod", s.testWaking)
	t.Run("useless evictions are vetoed", s.testPreemption)
	t.Run("a reclaimable pod borrows, and is evicted under pressure", s.testReclaimable)
	t.Run("static pods and init containers count", s.testStaticPod)
	t.Run("an unhealthy device is not handed out", s.testUnhealthyDevice)
	t.Run("unhealthy devices count toward the preferred width", s.testUnhealthyWidth)
	t.Run("contradicted settings are not exact", s.testContradictedSettings)
	t.Run("a finished pod that is still listed holds no memory", s.testFinishedPod)
	t.Run("callers have only their own rights", s.testAccess)
	t.Run("the chart's notes work", s.testNotes)
	t.Run("a server outside follows a kubeconfig", s.testKubeconfig)
	t.Run("gangs", s.testGangs)
	t.Run("a deleted node is dropped", s.testDeletedNode)
}

// onFirstNode creates a pod that only the first node may take.
func (s *site) onFirstNode(t *testing.T, name, priorityClass, amounts string) {
	t.Helper()
	pod := newPod(name, schedulerName, single(amounts))
	pod.Spec.NodeSelector, pod.Spec.PriorityClassName = map[string]string{corev1.LabelHostname: s.nodes[0].Name}, priorityClass
	s.create(t, pod)
}

func (s *site) awaitRunning(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		rig.Eventually(t, name+" to run", func() error {
			if pod := s.pod(name); pod == nil || pod.Status.Phase != corev1.PodRunning {
				return fmt.Errorf("it is %v", pod)
			}
			return nil
		})
	}
}

func (s *site) testWaking(t *testing.T) {
	// A stray event can make the scheduler try the pod before it is woken.
	for range 3 {
		if s.wokenByRoom(t) {
			return
		}
	}
	t.Error("the pod ran without having been woken")
}

func (s *site) wokenByRoom(t *testing.T) bool {
	// Releasing a reservation is no event in the cluster, so only a wake can follow from it.
	_, err := s.api.Reserve(t.Context(), &pb.ReserveRequest{Name: "blocker", Nodes: []string{s.nodes[0].Name}, Workload: &pb.Workload{
		Groups: []*pb.Group{{Count: new(int32(2)), Resources: map[string]string{"cpu": "40", "memory": "1Gi"}}},
	}})
	must(t, err)
	s.onFirstNode(t, "waiter", "", "cpu 30 memory 1Gi")
	rig.Eventually(t, "the refusal", func() error {
		description := s.cluster.Run(t, "kubectl", "describe", "pod", "-n", workSpace, "waiter")
		_, event, found := strings.Cut(description, "FailedScheduling")
		if !found || !strings.Contains(event, "topoplace: ") || !strings.Contains(event, "30 CPUs") {
			return errors.New(description)
		}
		return nil
	})
	_, err = s.api.Release(t.Context(), &pb.ReleaseRequest{Name: "blocker"})
	must(t, err)
	s.awaitRunning(t, "waiter")
	woken := s.pod("waiter").Annotations[manifest.WakeAnnotation] != ""
	s.clear(t)
	return woken
}

func (s *site) testPreemption(t *testing.T) {
	s.cluster.Run(t, "kubectl", "create", "priorityclass", "urgent", "--value=1000")
	// Each socket has 62 CPUs, and ends up with a pod that stays and one that may be evicted.
	for _, name := range []string{"stays-0", "stays-1"} {
		s.onFirstNode(t, name, "urgent", "cpu 32 memory 1Gi")
		s.awaitRunning(t, name)
	}
	for _, name := range []string{"victim-0", "victim-1"} {
		s.onFirstNode(t, name, "", "cpu 28 memory 1Gi")
	}
	s.awaitRunning(t, "victim-0", "victim-1")

	vetoed := s.metric(t, "topoplace_kube_preemption_plans_total")["vetoed"]
	s.onFirstNode(t, "too-wide", "urgent", "cpu 40 memory 1Gi")
	rig.Eventually(t, "the veto", func() error {
		if counts := s.metric(t, "topoplace_kube_preemption_plans_total"); counts["vetoed"] == vetoed {
			return fmt.Errorf("the verdicts are %v", counts)
		}
		return nil
	})
	s.remove(t, "too-wide")
	s.onFirstNode(t, "narrow", "urgent", "cpu 30 memory 1Gi")
	s.awaitRunning(t, "narrow")
	if first, second := s.pod("victim-0"), s.pod("victim-1"); (first == nil) == (second == nil) {
		t.Errorf("exactly one victim should be gone: %v, %v", first != nil, second != nil)
	}
	s.clear(t)
}

func (s *site) testStaticPod(t *testing.T) {
	// The PodResources API shows nothing of this pod's CPUs, and its mirror has another UID.
	spec := single("cpu 500m memory 1Gi")
	spec.InitContainers = []corev1.Container{guaranteed("fetch", "cpu 6 memory 1Gi")}
	spec.InitContainers[0].Command = []string{"true"}
	manifest, err := json.Marshal(newPod("static", "", spec))
	must(t, err)
	path := s.nodes[0].Path("/var/lib/kubelet/manifests/static.json")
	must(t, os.WriteFile(path, manifest, 0o600))
	name := "static-" + s.nodes[0].Name
	rig.Eventually(t, "the static pod", func() error {
		live, err := s.reservations(t)
		if r := live[name]; len(live) != 1 || r.GetSource() != "kubernetes" || r.Members[0].Certainty != "observed" || r.Members[0].Cpus != "1-3,65-67" {
			return fmt.Errorf("the reservations are %v (%v)", live, err) //nolint:errorlint // There may be no error.
		}
		return nil
	})
	must(t, os.Remove(path))
	s.awaitEmpty(t)
	s.clear(t)
}

func (s *site) testUnhealthyDevice(t *testing.T) {
	n := s.nodes[0]
	for _, id := range []string{"gpu0", "gpu4"} {
		n.SetHealthy(gpu, id, false)
	}
	s.awaitUnhealthy(t, n, 2)
	s.onFirstNode(t, "four", "", "cpu 2 memory 1Gi nvidia.com/gpu 4")
	rig.Eventually(t, "the refusal", func() error {
		if pod := s.pod("four"); pod == nil || len(pod.Status.Conditions) == 0 || !strings.Contains(pod.Status.Conditions[0].Message, "topoplace: ") {
			return fmt.Errorf("the pod is %v", pod)
		}
		return nil
	})
	n.SetHealthy(gpu, "gpu4", true)
	s.awaitRunning(t, "four")
	n.SetHealthy(gpu, "gpu0", true)
	s.clear(t)
}

func (s *site) testAccess(t *testing.T) {
	withToken := func(account string, args ...string) *client.Client {
		path := filepath.Join(t.TempDir(), "token")
		token := s.cluster.Run(t, "kubectl", append([]string{"create", "token", "-n", systemSpace, account}, args...)...)
		must(t, os.WriteFile(path, []byte(token), 0o600))
		return dial(t, client.Options{CAFile: s.admin.CAFile, TokenFile: path})
	}
	bound := []string{"--bound-object-kind=Pod", "--bound-object-name=" + s.agents[0].Name}
	agent := withToken("topoplace-agent", append(bound, "--audience="+kube.Audience)...)
	for _, tc := range []struct {
		who    string
		caller *client.Client
		node   string
		want   codes.Code
	}{
		{"an agent on its node", agent, s.nodes[0].Name, codes.OK},
		{"an agent on another node", agent, s.nodes[1].Name, codes.PermissionDenied},
		{"a token for the API server", withToken("topoplace-agent", bound...), s.nodes[0].Name, codes.Unauthenticated},
		{"a token of no pod", withToken("topoplace-agent", "--audience="+kube.Audience), s.nodes[0].Name, codes.Unauthenticated},
		{"another account", withToken("topoplace-scheduler", "--audience="+kube.Audience, "--bound-object-kind=Node", "--bound-object-name="+s.nodes[0].Name),
			s.nodes[0].Name, codes.Unauthenticated},
		{"nobody", dial(t, client.Options{CAFile: s.admin.CAFile}), s.nodes[0].Name, codes.Unauthenticated},
	} {
		if _, err := tc.caller.Heartbeat(t.Context(), &pb.HeartbeatRequest{Name: tc.node}); status.Code(err) != tc.want {
			t.Errorf("%s: got %v, want %v", tc.who, err, tc.want)
		}
	}

	anonymous := s.web.Transport.(*http.Transport).Clone()
	anonymous.TLSClientConfig.Certificates = nil
	reply, err := (&http.Client{Transport: anonymous}).Post(httpAddress+"/extender/filter", "application/json", strings.NewReader("{}"))
	must(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusUnauthorized {
		t.Errorf("the extender answers a stranger with %s", reply.Status)
	}
}

func (s *site) testNotes(t *testing.T) {
	_, commands, _ := strings.Cut(s.cluster.Run(t, "helm", "get", "notes", release, "-n", systemSpace), "from here:")
	// The server's ports are on loopback already.
	commands = regexp.MustCompile(".*port-forward.*").ReplaceAllString(commands, "")
	out, err := s.cluster.Try(commands, "env", "-C", t.TempDir(), "sh", "-e")
	if must(t, err); !strings.Contains(out, s.nodes[0].Name) {
		t.Errorf("%s\nprinted:\n%s", commands, out)
	}
}

func (s *site) testKubeconfig(t *testing.T) {
	const address = "127.0.0.1:7420"
	s.cluster.Start(t, "topoplace", "serve", "--kubeconfig="+rig.Kubeconfig, "--data="+t.TempDir(), "--grpc-addr="+address, "--http-addr=127.0.0.1:0")
	outside := dial(t, client.Options{Server: address})
	rig.Eventually(t, "the nodes and the agents' pods", func() error {
		got, err := outside.GetStatus(t.Context(), &pb.GetStatusRequest{})
		if want := int32(len(s.nodes)); err == nil && (got.GetNodes() != want || got.GetReservations() != want) {
			return fmt.Errorf("the status is %v", got)
		}
		return err
	})
}

func (s *site) testDeletedNode(t *testing.T) {
	s.onFirstNode(t, "lost", "", "cpu 2 memory 1Gi")
	s.awaitRunning(t, "lost")
	s.agents[0].Kill()
	s.nodes[0].Kubelet.Kill()
	s.cluster.Run(t, "kubectl", "delete", "node", s.nodes[0].Name)
	s.awaitEmpty(t)
	if _, err := s.api.GetNode(t.Context(), &pb.GetNodeRequest{Name: s.nodes[0].Name}); status.Code(err) != codes.NotFound {
		t.Errorf("reading the node: %v", err)
	}
}
