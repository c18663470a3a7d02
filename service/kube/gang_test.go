package kube_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

// A pod of this many CPUs has a node to itself.
const wholeNode = "8"

func inGang(p *corev1.Pod, name string, size int) *corev1.Pod {
	p.Annotations = map[string]string{"topoplace/gang": name, "topoplace/gang-size": fmt.Sprint(size)}
	return p
}

// indexed returns a pod of the Job "train". Each generation has another name.
func indexed(index, generation int) *corev1.Pod {
	p := pod(fmt.Sprintf("train-%d-%d", index, generation), wholeNode)
	p.Labels = map[string]string{batchv1.JobCompletionIndexAnnotation: fmt.Sprint(index)}
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "train", UID: "job", Controller: new(true)}}
	return p
}

func (b *fixture) provideJob(pods int32, annotations map[string]string) {
	job, err := json.Marshal(batchv1.Job{
		TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}, ObjectMeta: metav1.ObjectMeta{Name: "train", Annotations: annotations},
		Spec: batchv1.JobSpec{Parallelism: &pods, Template: corev1.PodTemplateSpec{Spec: pod("", wholeNode).Spec}},
	})
	must(b.TB, err)
	b.provide("/apis/batch/v1/namespaces/ns/jobs/train", string(job))
}

// startJob has the Job "train" running on the nodes a and b.
func startJob(t *testing.T, options kube.Options, nodes ...string) *fixture {
	b := newFixture(t, nodes...).start(options)
	b.provideJob(2, map[string]string{"topoplace/gang": "train"})
	b.refuses(indexed(1, 0), "until all its 2 pods exist", nodes...)
	b.passes(indexed(0, 0), "a", nodes...)
	b.passes(indexed(1, 0), "b", nodes...)
	b.bind(indexed(0, 0), "a")
	b.bind(indexed(1, 0), "b")
	b.observe("a", "boot", "train-0-0=8-15")
	b.observe("b", "boot", "train-1-0=8-15")
	b.members("train@job", "train-0-0@a train-1-0@b")
	return b
}

// startImpatientJob is startJob with a short ttl. That applies only once the pods are bound, since their hold could otherwise expire first.
func startImpatientJob(t *testing.T) *fixture {
	b := startJob(t, kube.Options{}, "a", "b")
	b.stop()
	return b.start(kube.Options{HoldTTL: 500 * time.Millisecond})
}

// members waits until a gang's members are these, each as POD@NODE, with a question mark unless it is bound.
func (b *fixture) members(name, want string) {
	b.Helper()
	b.await("the members of "+name, func() string {
		var got []string
		if r := b.snapshot().Reservation(fleet.Key{Namespace: "ns", Name: name}); r != nil {
			for _, m := range r.Members {
				text := "@" + m.Node
				if m.Pod != nil {
					text = m.Pod.Name + text
				}
				if m.Held {
					text += "?"
				}
				got = append(got, text)
			}
		}
		return strings.Join(got, " ")
	}, want)
}

func TestGangOfBarePodsStartsWholeAndInTurn(t *testing.T) {
	b := newFixture(t, "a", "b", "c").start(kube.Options{})
	x0, x1, y0, y1 := inGang(pod("x0", wholeNode), "x", 2), inGang(pod("x1", wholeNode), "x", 2), inGang(pod("y0", wholeNode), "y", 2), inGang(pod("y1", wholeNode), "y", 2)
	b.refuses(x0, "until all its 2 pods exist", "a", "b", "c")
	b.refuses(y0, "until all its 2 pods exist", "a", "b", "c")
	b.passes(x1, "b", "a", "b", "c")
	b.refuses(y1, "number 1 in line", "a", "b", "c")
	b.tells("y0", "its gang of 2, y@gang, is number 1 in line: there is no room")
	b.wakes("x0")
	b.remove("pods", b.bind(x0, "a"))
	b.remove("pods", b.bind(x1, "b"))
	b.wakes("y0")
	b.wakes("y1")
}

func TestJobWithoutAnnotationsIsNoGang(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.provideJob(2, map[string]string{"topoplace/time-limit": "2h"})
	b.passes(indexed(0, 0), "a", "a")
	b.has("train-0-0:held@a")
	if limit := b.snapshot().Reservation(fleet.Key{Namespace: "ns", Name: "train-0-0"}).TimeLimit; limit != 2*time.Hour {
		t.Errorf("the pod has the time limit %v, and not its Job's", limit)
	}
}

func TestPodThatIsMadeAgainGetsItsRanksPlace(t *testing.T) {
	b := startJob(t, kube.Options{}, "a", "b")
	b.refuses(pod("other", wholeNode), "in line", "a", "b")
	leaving := indexed(0, 0)
	leaving.DeletionTimestamp = new(metav1.Now())
	b.bind(leaving, "a")
	b.refuses(indexed(0, 1), "waiting for the pod train-0-0", "a", "b")
	b.remove("pods", leaving)
	b.members("train@job", "train-0-1@a? train-1-0@b")
	b.passes(indexed(0, 1), "a", "a", "b")
}

func TestGangIsRepairedWhenItsNodeHasGone(t *testing.T) {
	b := startJob(t, kube.Options{}, "a", "b", "c")
	b.remove("nodes", node("a", "boot"))
	b.members("train@job", "@a? train-1-0@b")
	b.remove("pods", b.bind(indexed(0, 0), "a"))
	b.put("pods", indexed(0, 1))
	b.members("train@job", "train-0-1@c? train-1-0@b")
}

func TestGangThatCannotBeMadeWholeGivesItsRoomBack(t *testing.T) {
	b := startImpatientJob(t)
	b.remove("nodes", node("a", "boot"))
	b.remove("pods", b.bind(indexed(0, 0), "a"))
	b.put("pods", indexed(0, 1))
	b.await("evictions", b.evicted, "train-1-0")
	b.tells("train-1-0", "incomplete")
	b.remove("pods", b.bind(indexed(1, 0), "b"))
	b.has("")
}

func TestGangShrinksAsItsWorkSucceeds(t *testing.T) {
	b := startImpatientJob(t)
	for index, left := range []string{"train@job:active@b", ""} {
		done := indexed(index, 0)
		done.Status.Phase = corev1.PodSucceeded
		b.bind(done, string(rune('a'+index)))
		b.has(left)
	}
}

func TestElasticGangGrowsIntoRoomThatComesFree(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	blocker := b.bind(foreign(pod("blocker", wholeNode)), "b")
	b.has("blocker:active@b")
	b.provideJob(2, map[string]string{"topoplace/min-count": "1"})
	b.refuses(indexed(1, 0), "its gang has no", "a", "b")
	b.passes(indexed(0, 0), "a", "a", "b")
	b.remove("pods", blocker)
	b.members("train@job", "train-0-0@a? train-1-0@b?")
}

func TestGangIsEvictedWholeOrNotAtAll(t *testing.T) {
	b := startJob(t, kube.Options{}, "a", "b")
	for index, on := range []string{"a", "b"} {
		ready := indexed(index, 0)
		ready.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		b.bind(ready, on)
	}
	const budgets = "/apis/policy/v1/namespaces/ns/poddisruptionbudgets"
	b.provide(budgets, `{"items": [{"metadata": {"name": "one"}, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 1}}]}`)
	b.refuses(nominated(pod("urgent", wholeNode), "", 10), "asked to leave", "a", "b")
	b.tells("train-0-0", "the PodDisruptionBudget one")
	if b.evicted() != "" || b.preempt(nominated(pod("urgent", wholeNode), "", 10), "a", "train-0-0") != "" {
		t.Errorf("part of the gang may be evicted; gone are %q", b.evicted())
	}
	b.provide(budgets, `{}`)
	b.put("pods", indexed(0, 1))
	b.await("evictions", b.evicted, "train-0-0 train-1-0")
	b.tells("train-1-0", "preempted for urgent")
	b.remove("pods", b.bind(indexed(0, 0), "a"))
	b.remove("pods", b.bind(indexed(1, 0), "b"))
	b.has("urgent:held@a")
}

func TestShadowModeEvictsNothing(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{Shadow: true})
	b.bind(pod("p", "2"), "a")
	b.has("p:active@a")
	if r := b.snapshot().Reservation(fleet.Key{Namespace: "ns", Name: "p"}); r.Steered != nil {
		t.Error("the line may choose the pod as a victim")
	}
}

func TestGangGoesOnBindingAfterARestart(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	b.provideJob(2, map[string]string{"topoplace/gang": "train"})
	b.put("pods", indexed(1, 0))
	b.passes(indexed(0, 0), "a", "a", "b")
	b.stop()
	b.bind(indexed(0, 0), "a")
	b.start(kube.Options{})
	b.members("train@job", "train-0-0@a train-1-0@b?")

	// With the ledger lost, the pod that runs counts by itself.
	b.stop()
	_, err := b.ledger.Release(t.Context(), ledger.Caller{}, ledger.Ref{Key: fleet.Key{Namespace: "ns", Name: "train@job"}})
	must(t, err)
	b.start(kube.Options{})
	b.has("train-0-0:active@a train@job:held@b")
	b.members("train@job", "train-1-0@b?")
}

// The pods are labelled as their controllers' source has it.
func TestOwnerGivesTheRolesThatHaveNoPodYet(t *testing.T) {
	template, err := json.Marshal(corev1.PodTemplateSpec{Spec: pod("", wholeNode).Spec})
	must(t, err)
	for _, tc := range []struct{ gang, path, spec, labels, want string }{
		{"n@jobset", "jobset.x-k8s.io/v1alpha2/namespaces/ns/jobsets/n",
			`"JobSet", "spec": {"replicatedJobs": [{"name": "w", "replicas": 2, "template": {"spec": {"parallelism": 2, "template": T}}}]}`,
			"jobset.sigs.k8s.io/jobset-name=n jobset.sigs.k8s.io/replicatedjob-name=w jobset.sigs.k8s.io/job-index=1 batch.kubernetes.io/job-completion-index=0", "w/2 of 4"},
		{"n-3@leaderworkerset", "leaderworkerset.x-k8s.io/v1/namespaces/ns/leaderworkersets/n",
			`"LeaderWorkerSet", "spec": {"replicas": 5, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": T, "workerTemplate": T}}`,
			"leaderworkerset.sigs.k8s.io/name=n leaderworkerset.sigs.k8s.io/group-index=3 leaderworkerset.sigs.k8s.io/worker-index=2", "worker/1 of 3"},
		{"n@mpijob", "kubeflow.org/v2beta1/namespaces/ns/mpijobs/n",
			`"MPIJob", "spec": {"mpiReplicaSpecs": {"Launcher": {"template": T}, "Worker": {"replicas": 2, "template": T}}}`,
			"training.kubeflow.org/job-name=n training.kubeflow.org/job-role=worker training.kubeflow.org/replica-index=1", "worker/1 of 3"},
		{"n@raycluster", "ray.io/v1/namespaces/ns/rayclusters/n",
			`"RayCluster", "spec": {"headGroupSpec": {"template": T}, "workerGroupSpecs": [{"groupName": "g", "replicas": 2, "template": T}]}`,
			"ray.io/cluster=n ray.io/group=headgroup", "headgroup/0 of 3"},
		{"n@volcano", "batch.volcano.sh/v1alpha1/namespaces/ns/jobs/n",
			`"Job", "apiVersion": "batch.volcano.sh/v1alpha1", "spec": {"tasks": [{"name": "t", "replicas": 3, "template": T}]}`,
			"volcano.sh/job-name=n volcano.sh/task-spec=t volcano.sh/task-index=2", "t/2 of 3"},
		{"n@podgroup", "scheduling.x-k8s.io/v1alpha1/namespaces/ns/podgroups/n", `"PodGroup", "spec": {"minMember": 1}`, "scheduling.x-k8s.io/pod-group=n", "/0 of 1"},
	} {
		t.Run(tc.gang, func(t *testing.T) {
			b := newFixture(t, "a", "b", "c", "d").start(kube.Options{})
			b.provide("/apis/"+tc.path, `{"metadata": {"name": "n"}, "kind": `+strings.ReplaceAll(tc.spec, " T", " "+string(template))+"}")
			p := pod("p", wholeNode)
			p.Labels = map[string]string{}
			for label := range strings.FieldsSeq(tc.labels) {
				key, value, _ := strings.Cut(label, "=")
				p.Labels[key] = value
			}
			answer, got := b.filter(p, "a", "b", "c", "d"), ""
			if r := b.snapshot().Reservation(fleet.Key{Namespace: "ns", Name: tc.gang}); r != nil {
				for _, m := range r.Members {
					if m.Pod != nil && types.UID(m.Pod.UID) == p.UID && m.Node == answer {
						got = fmt.Sprintf("%s/%d of %d", m.Spec().Name, m.Index, len(r.Members))
					}
				}
			}
			if !strings.HasSuffix(got, tc.want) {
				t.Errorf("the pod is member %q, want %q; the answer was %s", got, tc.want, answer)
			}
		})
	}
}

func withLabels(p *corev1.Pod, labels map[string]string) *corev1.Pod {
	p.Labels = labels
	return p
}

func TestRoleTakesTheShapeThatAWebhookGivesItsPods(t *testing.T) {
	b := newFixture(t, "a", "b", "c").start(kube.Options{})
	template, err := json.Marshal(corev1.PodTemplateSpec{Spec: pod("", wholeNode).Spec})
	must(t, err)
	b.provide("/apis/leaderworkerset.x-k8s.io/v1/namespaces/ns/leaderworkersets/n", fmt.Sprintf(
		`{"kind": "LeaderWorkerSet", "metadata": {"name": "n"}, "spec": {"leaderWorkerTemplate": {"size": 3, "leaderTemplate": %[1]s, "workerTemplate": %[1]s}}}`, template))
	member := func(index int, containers ...string) *corev1.Pod {
		const prefix = "leaderworkerset.sigs.k8s.io/"
		return withLabels(pod(fmt.Sprint("n", index), containers...), map[string]string{prefix + "name": "n", prefix + "group-index": "0", prefix + "worker-index": fmt.Sprint(index)})
	}
	b.passes(member(0, wholeNode), "a", "a", "b", "c")
	b.bind(member(0, wholeNode), "a")
	b.members("n-0@leaderworkerset", "n0@a @b? @c?")
	b.put("pods", member(1, wholeNode, "100m"))
	b.members("n-0@leaderworkerset", "n0@a n1@b? @c?")
	// A pod that is unlike its fellows gets the room of its member.
	b.put("pods", member(2, wholeNode, "200m"))
	b.has("n-0@leaderworkerset:active@a,b n2:held@c")
}

func TestPodsOfAnEarlierRunDoNotCompleteAGang(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	done := inGang(pod("old", wholeNode), "x", 2)
	done.Status.Phase = corev1.PodSucceeded
	b.bind(done, "a")
	b.refuses(inGang(pod("new", wholeNode), "x", 2), "until all its 2 pods exist", "a", "b")
}

func TestOwnerIsNeverSoughtInAnotherNamespace(t *testing.T) {
	for _, name := range []string{"..", "../../other/mpijobs/n", "n"} {
		p := withLabels(pod("p"), map[string]string{"training.kubeflow.org/job-name": name})
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "kubeflow.org/v1", Kind: "../other/PyTorchJob", Controller: new(true)}}
		if m, _ := manifest.GangOf(p); m.Owner.Kind != "" && !strings.Contains(m.Owner.Path("ns"), "/namespaces/ns/mpijobs/n") {
			t.Errorf("%s: the owner is read from %s", name, m.Owner.Path("ns"))
		}
	}
}
