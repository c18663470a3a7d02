package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// The rate limit is lifted so that the scheduler is never idle. Zero percent is its default sample.
// Preemption is off, since Reserve does not look for victims either.
const schedulerTemplate = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: 5000, burst: 5000}
leaderElection: {leaderElect: false}
percentageOfNodesToScore: %d
profiles: [{plugins: {multiPoint: {disabled: [{name: DefaultPreemption}, %s]}}}]
`

// podRulePlugins cost kube-scheduler much of its time once many pods have rules.
const podRulePlugins = "{name: InterPodAffinity}, {name: PodTopologySpread}"

// schedulerCost is CPU time per pod, with the default sample of nodes and with
// all of them. The plain figures are without podRulePlugins.
type schedulerCost struct {
	sampled, all, plainSampled, plainAll time.Duration
}

// measureScheduler gives kube-scheduler the same nodes and pods.
func measureScheduler(ctx context.Context, folder string, nodes int, c *cluster) (cost schedulerCost, err error) {
	plane := &controlPlane{folder: folder}
	defer plane.stop()
	if err := plane.start(ctx); err != nil {
		return cost, err
	}
	log.Printf("giving kube-apiserver %d nodes and %d pods", nodes, len(c.pods))
	if _, err := each(ctx, plane.api, 16, len(c.nodes), func(ctx context.Context, i int) error {
		return plane.post().Resource("nodes").Body(kubeNode(c.nodes[i])).Do(ctx).Error()
	}); err != nil {
		return cost, err
	}
	if _, err := each(ctx, plane.api, 16, len(c.pods), func(ctx context.Context, i int) error {
		return plane.createPod(ctx, c.pods[i])
	}); err != nil {
		return cost, err
	}
	for i, trial := range []struct {
		into     *time.Duration
		percent  int
		disabled string
	}{{&cost.sampled, 0, ""}, {&cost.all, 100, ""}, {&cost.plainSampled, 0, podRulePlugins}, {&cost.plainAll, 100, podRulePlugins}} {
		log.Printf("measuring kube-scheduler with percentageOfNodesToScore %d, disabled: [%s]", trial.percent, trial.disabled)
		settings := fmt.Appendf(nil, schedulerTemplate, plane.kubeconfig, trial.percent, trial.disabled)
		// As before the server's Reserves, room is made by ending jobs from all over the fleet.
		if err := plane.makeRoom(ctx, c.pods, i); err != nil {
			return cost, err
		}
		if *trial.into, err = plane.cpuPerPod(ctx, c.jobs, settings, i); err != nil {
			return cost, err
		}
	}
	return cost, nil
}

const timedPods = 1000

// makeRoom deletes a trial's share of the first pods, and those that the last trial left waiting.
func (c *controlPlane) makeRoom(ctx context.Context, first []granted, trial int) error {
	remove := func() *rest.Request {
		return c.core.Delete().Throttle(nil).Namespace("default").Resource("pods").Param("gracePeriodSeconds", "0")
	}
	stride := max(4, len(first)/timedPods)
	for at := trial; at < len(first); at += stride {
		if err := remove().Name(first[at].name).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return remove().Param("fieldSelector", unbound).Do(ctx).Error()
}

func (c *controlPlane) cpuPerPod(ctx context.Context, j *jobs, settings []byte, trial int) (time.Duration, error) {
	config := c.path("scheduler.yaml")
	if err := os.WriteFile(config, settings, 0o600); err != nil {
		return 0, err
	}
	scheduler, err := startProcess(ctx, c.folder, "kube-scheduler", "--config="+config, "--secure-port=0")
	if err != nil {
		return 0, err
	}
	defer scheduler.end(syscall.SIGKILL)
	r := rand.New(rand.NewPCG(uint64(trial), 0))
	schedule := func(batch string, count int) error {
		for i := range count {
			if err := c.createPod(ctx, granted{job: j.mixed(r), name: fmt.Sprintf("%s-%d-%d", batch, trial, i)}); err != nil {
				return err
			}
		}
		return scheduler.await(ctx, time.Second, func() error { return c.allTried(ctx) })
	}
	// The first pods wait for its caches to fill, which is not counted.
	if err := schedule("first", 50); err != nil {
		return 0, err
	}
	before := scheduler.cpu()
	err = schedule("timed", timedPods)
	return (scheduler.cpu() - before) / timedPods, err
}

const unbound = "spec.nodeName="

// allTried returns nil once every pod is bound or has been found unschedulable.
func (c *controlPlane) allTried(ctx context.Context) error {
	var waiting corev1.PodList
	if err := c.core.Get().Resource("pods").Param("fieldSelector", unbound).Do(ctx).Into(&waiting); err != nil {
		return err
	}
	for _, pod := range waiting.Items {
		if len(pod.Status.Conditions) == 0 {
			return fmt.Errorf("pod %s has not been tried", pod.Name)
		}
	}
	log.Printf("%d pods found no room", len(waiting.Items))
	return nil
}

func resourceList(quantities map[string]string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, quantity := range quantities {
		list[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return list
}

func kubeNode(n *pb.Node) *corev1.Node {
	allocatable := resourceList(n.GetAllocatable())
	allocatable[corev1.ResourcePods] = *resource.NewQuantity(int64(cmp.Or(n.GetMaxPods(), 1000)), resource.DecimalSI)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.GetName(), Labels: n.GetLabels()},
		Status:     corev1.NodeStatus{Capacity: allocatable, Allocatable: allocatable},
	}
}

// kubePod asks for its GPUs as a resource, even where the job has a claim.
func kubePod(g granted) (*corev1.Pod, error) {
	group := g.workload().GetGroups()[0]
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: g.name, Labels: group.GetLabels()}}
	// A group spells its rules as a pod does.
	rules, err := protojson.Marshal(&pb.Group{Affinity: group.GetAffinity(), TopologySpreadConstraints: group.GetTopologySpreadConstraints()})
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(rules, &pod.Spec); err != nil {
		return nil, err
	}
	pod.Spec.NodeName = g.node
	pod.Spec.Containers = []corev1.Container{{Name: "main", Image: "none", Resources: corev1.ResourceRequirements{Limits: resourceList(g.resources())}}}
	return pod, nil
}

func (c *controlPlane) createPod(ctx context.Context, g granted) error {
	pod, err := kubePod(g)
	if err != nil {
		return err
	}
	return c.post().Namespace("default").Resource("pods").Body(pod).Do(ctx).Error()
}
