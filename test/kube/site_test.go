//go:build e2e

package kube_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/test/rig"
)

const (
	chartDir      = "../../deploy/helm/topoplace"
	release       = "topoplace"
	systemSpace   = "topoplace-system"
	schedulerName = "topoplace"
	// workSpace has the test's own pods.
	workSpace = "work"
)

func install(t *testing.T, cluster *rig.Cluster) {
	cluster.Run(t, "kubectl", "create", "namespace", workSpace)
	cluster.Run(t, "helm", "install", release, chartDir, "-n", systemSpace, "--create-namespace", "--set", "image.repository=example.com/topoplace,shadow=true")
}

func setShadow(t *testing.T, cluster *rig.Cluster, shadow bool) {
	cluster.Run(t, "helm", "upgrade", release, chartDir, "-n", systemSpace, "--reuse-values", "--set", fmt.Sprint("shadow=", shadow))
}

// site is the nodes, with the chart's programs.
type site struct {
	cluster *rig.Cluster
	nodes   []*rig.Node
	agents  []*rig.Pod
	server  *rig.Pod
	// admin has the files of the chart's administrator.
	admin client.Options
	api   *client.Client
	web   *http.Client
	pods  cache.Store
}

// newSite starts in shadow mode.
func newSite(t *testing.T, cluster *rig.Cluster) *site {
	var specs []rig.NodeSpec
	for _, policy := range policies {
		for _, scope := range []string{"container", "pod"} {
			specs = append(specs, rig.NodeSpec{
				Name: policy + "-" + scope, Machine: machine, Policy: policy, Scope: scope, Labels: policyLabel + "=" + policy,
			})
		}
	}
	// With this gate off, the first kubelet lists finished pods as those before 1.34 do.
	specs[0].Gates = *firstNodeGates
	s := &site{cluster: cluster, nodes: cluster.StartNodes(t, specs...)}
	s.connect(t)
	s.watchPods(t)
	setShadow(t, cluster, true)
	s.startServer(t)
	for _, n := range s.nodes {
		s.agents = append(s.agents, cluster.RunPod(t, systemSpace, "daemonset/topoplace-agent", n))
	}
	rig.Eventually(t, "the agents", func() error { return s.checkObserved(t) })
	return s
}

func (s *site) checkObserved(t *testing.T) error {
	for _, n := range s.nodes {
		answer, err := s.api.Place(t.Context(), &pb.PlaceRequest{Nodes: []string{n.Name}, Workload: &pb.Workload{
			Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2", "memory": "1Gi", gpu: "1"}}},
		}})
		if err != nil {
			return err
		}
		if !answer.GetFits() || answer.Members[0].Origin != "predicted" {
			return fmt.Errorf("%s is not ready: %v", n.Name, answer)
		}
	}
	return nil
}

func (s *site) startServer(t *testing.T) {
	s.server = s.cluster.RunPod(t, systemSpace, "statefulset/topoplace-server", nil)
	s.server.AwaitReady(t)
}

// steer leaves shadow mode.
func (s *site) steer(t *testing.T) {
	setShadow(t, s.cluster, false)
	s.server.Kill()
	s.startServer(t)
	s.cluster.RunPod(t, systemSpace, "deployment/topoplace-scheduler", nil).AwaitReady(t)
}

func (s *site) connect(t *testing.T) {
	var secret corev1.Secret
	must(t, s.cluster.Core.Get().Namespace(systemSpace).Resource("secrets").Name("topoplace-admin-tls").Do(t.Context()).Into(&secret))
	dir := t.TempDir()
	for name, data := range secret.Data {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	s.admin = client.Options{CAFile: dir + "/ca.crt", CertFile: dir + "/tls.crt", KeyFile: dir + "/tls.key", Timeout: time.Minute}
	s.api = dial(t, s.admin)

	pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	config.RootCAs.AppendCertsFromPEM(secret.Data["ca.crt"])
	s.web = &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

func dial(t *testing.T, options client.Options) *client.Client {
	c, err := client.Dial(options)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func (s *site) watchPods(t *testing.T) {
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(s.cluster.Core, "pods", workSpace, fields.Everything()), &corev1.Pod{}, 0)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	s.pods = informer.GetStore()
}

// pod returns nil for one that does not exist.
func (s *site) pod(name string) *corev1.Pod {
	object, _, _ := s.pods.GetByKey(workSpace + "/" + name)
	pod, _ := object.(*corev1.Pod)
	return pod
}

const httpAddress = "https://127.0.0.1:7411"

// metric returns a counter's values by its one label, or under "" if it has none.
func (s *site) metric(t *testing.T, name string) map[string]int {
	reply, err := s.web.Get(httpAddress + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	values := map[string]int{}
	for _, match := range regexp.MustCompile(`(?m)^`+name+`(?:\{\w+="(\w+)"\})? (\d+)$`).FindAllStringSubmatch(string(text), -1) {
		values[match[1]], err = strconv.Atoi(match[2])
		must(t, err)
	}
	return values
}

func (s *site) reservations(t *testing.T) (map[string]*pb.Reservation, error) {
	list, err := s.api.ListReservations(t.Context(), &pb.ListReservationsRequest{Namespace: workSpace})
	byName := map[string]*pb.Reservation{}
	for _, r := range list.GetReservations() {
		byName[r.Name] = r
	}
	return byName, err
}

func (s *site) awaitEmpty(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "the release of every pod", func() error {
		live, err := s.reservations(t)
		for name := range live {
			return fmt.Errorf("%s is still reserved", name)
		}
		return err
	})
}
