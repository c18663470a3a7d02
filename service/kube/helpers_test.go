package kube_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	extender "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
)

// apiServer streams the objects that a test puts in. It lets these tests order
// events as they like; test/kube runs the package against the real one.
type apiServer struct {
	mu sync.Mutex
	// objects and watchers are keyed by resource.
	objects  map[string]map[string]json.RawMessage
	watchers map[string][]chan json.RawMessage
	// others has the objects that are only read, by path.
	others map[string]string
	// woken and evicted list pods, and events has each pod's last message.
	woken, evicted []string
	events         map[string]string
}

var kinds = map[string]string{"nodes": "Node", "namespaces": "Namespace", "pods": "Pod"}

func event(kind string, object json.RawMessage) json.RawMessage {
	return fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", kind, object)
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	s.mu.Lock()
	if !r.URL.Query().Has("watch") {
		defer s.mu.Unlock()
		s.serveOnce(w, r)
		return
	}
	name, events := path.Base(r.URL.Path), make(chan json.RawMessage, 10_000)
	for _, object := range s.objects[name] {
		events <- event("ADDED", object)
	}
	events <- event("BOOKMARK", fmt.Appendf(nil,
		`{"apiVersion":"v1","kind":%q,"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}`, kinds[name]))
	s.watchers[name] = append(s.watchers[name], events)
	s.mu.Unlock()
	for {
		select {
		case e := <-events:
			_, _ = w.Write(e)
			w.(http.Flusher).Flush()
		case <-r.Context().Done():
			return
		}
	}
}

func (s *apiServer) serveOnce(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	pod, subresource := path.Base(path.Dir(r.URL.Path)), path.Base(r.URL.Path)
	var e corev1.Event
	switch {
	case r.Method == http.MethodGet && s.others[r.URL.Path] == "":
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodGet:
		_, _ = io.WriteString(w, s.others[r.URL.Path])
	case subresource == "eviction" && !bytes.Contains(body, []byte("dryRun")):
		s.evicted = append(s.evicted, pod)
	case subresource == "status" && bytes.Contains(body, []byte(manifest.WakeAnnotation)):
		s.woken = append(s.woken, pod)
	case json.Unmarshal(body, &e) == nil:
		s.events[e.InvolvedObject.Name] = e.Message
	}
}

// fixture is a ledger, a cluster, and the package between them.
type fixture struct {
	testing.TB
	api     *apiServer
	core    *rest.RESTClient
	ledger  *api.Backend
	cluster *kube.Cluster
	stop    func()
}

func connect(t testing.TB, handler http.Handler) *rest.RESTClient {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}", server.URL), 0o600))
	core, err := kube.Connect(kubeconfig)
	must(t, err)
	return core
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFixture has observed nodes on which NUMA 0 has 7 free CPUs and 2 GPUs, and NUMA 1 has 8 CPUs.
func newFixture(t testing.TB, nodes ...string) *fixture {
	b := &fixture{TB: t, ledger: ledgertest.New(t).Backend, api: &apiServer{
		objects: map[string]map[string]json.RawMessage{"nodes": {}, "namespaces": {}, "pods": {}}, watchers: map[string][]chan json.RawMessage{},
		others: map[string]string{}, events: map[string]string{},
	}}
	b.core = connect(t, b.api)
	for _, name := range nodes {
		b.put("nodes", node(name, "boot"))
		b.report(name, "boot")
		b.observe(name, "boot")
	}
	return b
}

func (b *fixture) create(options kube.Options) {
	options.Logger = slog.New(slog.DiscardHandler)
	var err error
	b.cluster, err = kube.New(b.ledger.Ledger, b.ledger.Scheduler, b.ledger.Tracker, b.core, options)
	must(b.TB, err)
}

func (b *fixture) start(options kube.Options) *fixture {
	b.create(options)
	ctx, cancel := context.WithCancel(b.Context())
	done := make(chan error)
	go func() { done <- b.cluster.Run(ctx) }()
	b.stop = sync.OnceFunc(func() {
		cancel()
		must(b.TB, <-done)
	})
	b.Cleanup(b.stop)
	b.await("readiness", func() string { return fmt.Sprint(b.cluster.Ready()) }, "<nil>")
	return b
}

func (b *fixture) await(what string, get func() string, want string) {
	b.Helper()
	for deadline := time.Now().Add(20 * time.Second); get() != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s: got %q, want %q", what, get(), want)
		}
	}
}

func (b *fixture) put(resource string, object metav1.Object)    { b.send("MODIFIED", resource, object) }
func (b *fixture) remove(resource string, object metav1.Object) { b.send("DELETED", resource, object) }

func (b *fixture) send(kind, resource string, object metav1.Object) {
	object.SetResourceVersion(fmt.Sprint(time.Now().UnixNano()))
	data, err := json.Marshal(object)
	must(b.TB, err)
	data = fmt.Appendf(nil, `{"apiVersion":"v1","kind":%q,%s`, kinds[resource], data[1:])
	b.api.mu.Lock()
	defer b.api.mu.Unlock()
	if b.api.objects[resource][object.GetName()] = data; kind == "DELETED" {
		delete(b.api.objects[resource], object.GetName())
	}
	for _, watcher := range b.api.watchers[resource] {
		watcher <- event(kind, data)
	}
}

func (b *fixture) listed(names *[]string) string {
	b.api.mu.Lock()
	defer b.api.mu.Unlock()
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(*names))), " ")
}

func (b *fixture) evicted() string { return b.listed(&b.api.evicted) }

// wakes waits until a pod has been woken.
func (b *fixture) wakes(name string) {
	b.Helper()
	b.await("the waking of "+name, func() string { return fmt.Sprint(slices.Contains(strings.Fields(b.listed(&b.api.woken)), name)) }, "true")
}

// tells waits until a pod's Event has some words.
func (b *fixture) tells(name, words string) {
	b.Helper()
	b.await("the Event of "+name, func() string {
		b.api.mu.Lock()
		defer b.api.mu.Unlock()
		if strings.Contains(b.api.events[name], words) {
			return words
		}
		return b.api.events[name]
	}, words)
}

func (b *fixture) provide(path, object string) {
	b.api.mu.Lock()
	defer b.api.mu.Unlock()
	b.api.others[path] = object
}

func (b *fixture) report(name, boot string) {
	_, _, err := b.ledger.ReportNode(b.Context(), ledger.Caller{}, name, &fleet.Report{
		Machine: fleettest.Machine("cpu=8 memory=64Gi gpu=2 | cpu=8 memory=64Gi"), BootID: boot, Observes: true,
		Kubelet: &fleet.KubeletConfig{TopologyManagerPolicy: fleet.TopologySingleNUMANode, CPUManagerPolicy: "static", ReservedSystemCPUs: fleet.NewCPUSet(0)},
	})
	must(b.TB, err)
}

// observe reports pods as NAME=CPUS.
func (b *fixture) observe(name, boot string, given ...string) {
	seen := pods.Observation{Node: name, BootID: boot}
	for _, text := range given {
		podName, list, _ := strings.Cut(text, "=")
		cpus, err := fleet.ParseCPUSet(list)
		must(b.TB, err)
		seen.Pods = append(seen.Pods, pods.ObservedPod{
			Key: fleet.Key{Namespace: "ns", Name: podName}, Containers: []fleet.ContainerAllocation{{Name: "c0", CPUs: cpus}},
		})
	}
	_, _, err := b.ledger.ReportAllocations(b.Context(), ledger.Caller{}, seen)
	must(b.TB, err)
}

func (b *fixture) snapshot() *ledger.Snapshot {
	snapshot, err := b.ledger.Snapshot(b.Context())
	must(b.TB, err)
	return snapshot
}

// has waits until the reservations are these, each as NAME:STATE@NODE.
func (b *fixture) has(want string) {
	b.Helper()
	b.await("reservations", func() string {
		var got []string
		for r := range b.snapshot().Reservations() {
			state := string(r.State)
			if r.Members[0].Terminating {
				state = "terminating"
			}
			var nodes []string
			for _, m := range r.Members {
				nodes = append(nodes, m.Node)
			}
			got = append(got, fmt.Sprintf("%s:%s@%s", r.Name, state, strings.Join(nodes, ",")))
		}
		return strings.Join(got, " ")
	}, want)
}

func node(name, boot string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		NodeInfo: corev1.NodeSystemInfo{BootID: boot},
		Allocatable: corev1.ResourceList{
			"cpu": resource.MustParse("15"), "memory": resource.MustParse("120Gi"), fleettest.GPU: resource.MustParse("2"), "pods": resource.MustParse("110"),
		},
	}}
}

// pod is Guaranteed. Each container is its CPUs, with "+gpu" for one GPU.
func pod(name string, containers ...string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID("uid-" + name)}}
	p.Spec.SchedulerName = kube.DefaultSchedulerName
	for i, text := range containers {
		cpus, gpu := strings.CutSuffix(text, "+gpu")
		limits := corev1.ResourceList{"cpu": resource.MustParse(cpus), "memory": resource.MustParse("1Gi")}
		if gpu {
			limits[fleettest.GPU] = resource.MustParse("1")
		}
		p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i), Resources: corev1.ResourceRequirements{Limits: limits}})
	}
	return p
}

func (b *fixture) bind(p *corev1.Pod, node string) *corev1.Pod {
	p.Spec.NodeName = node
	b.put("pods", p)
	return p
}

func (b *fixture) post(verb string, body io.Reader) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	b.cluster.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/"+verb, body))
	return reply
}

func call[Result, Args any](b *fixture, verb string, args Args) (result Result) {
	b.Helper()
	body, err := json.Marshal(args)
	must(b.TB, err)
	reply := b.post(verb, bytes.NewReader(body))
	if err := json.Unmarshal(reply.Body.Bytes(), &result); err != nil {
		b.Fatalf("%s: %d %s", verb, reply.Code, reply.Body)
	}
	return result
}

// filter returns the nodes that pass, or else every reason given.
func (b *fixture) filter(p *corev1.Pod, nodes ...string) string {
	b.Helper()
	b.put("pods", p)
	result := call[extender.ExtenderFilterResult](b, "filter", extender.ExtenderArgs{Pod: p, NodeNames: &nodes})
	if result.NodeNames != nil && len(*result.NodeNames) > 0 {
		return strings.Join(*result.NodeNames, " ")
	}
	return fmt.Sprintf("refused %v unresolvable %v error %s", result.FailedNodes, result.FailedAndUnresolvableNodes, result.Error)
}

func (b *fixture) passes(p *corev1.Pod, want string, nodes ...string) {
	b.Helper()
	if got := b.filter(p, nodes...); got != want {
		b.Errorf("%s: got %q, want %q", p.Name, got, want)
	}
}

func (b *fixture) refuses(p *corev1.Pod, words string, nodes ...string) {
	b.Helper()
	if got := b.filter(p, nodes...); !strings.HasPrefix(got, "refused") || !strings.Contains(got, words) {
		b.Errorf("%s: got %q, want a refusal with %q", p.Name, got, words)
	}
}
