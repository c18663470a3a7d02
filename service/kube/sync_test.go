package kube_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/kube"
)

func TestPodCountsUntilItHasFinishedOrIsGone(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.passes(pod("steered", "2"), "a", "a")
	steered, daemon := b.bind(pod("steered", "2"), "a"), b.bind(pod("daemon", "100m"), "a")
	b.has("daemon:active@a steered:active@a")
	steered.DeletionTimestamp = new(metav1.Now())
	b.put("pods", steered)
	daemon.Status.Phase = corev1.PodSucceeded
	b.put("pods", daemon)
	b.has("steered:terminating@a")
	b.remove("pods", steered)
	b.has("")
}

func TestPodMadeAgainUnderItsNameReplacesTheOld(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	b.bind(pod("p", "2"), "a")
	b.has("p:active@a")
	successor := pod("p", "2")
	successor.UID = "successor"
	b.put("pods", successor)
	b.has("p:held@a")
	b.passes(successor, "b", "b")
}

func TestPodsFollowTheirNode(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.bind(pod("early", "2"), "late")
	b.bind(pod("p", "2"), "a")
	b.has("p:active@a")
	b.put("nodes", node("late", "boot"))
	b.observe("a", "boot", "p=1-2", "unlisted=3")
	b.remove("nodes", node("a", "boot"))
	b.has("early:active@late")
	if nodes := b.snapshot().Nodes; len(nodes) != 1 || nodes[0].Name != "late" {
		t.Errorf("the ledger has %d nodes", len(nodes))
	}
}

func TestRestartCatchesUpWithWhatItMissed(t *testing.T) {
	b := newFixture(t, "a", "b")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ns", Labels: map[string]string{"team": "x"}}}
	b.put("namespaces", namespace)
	b.start(kube.Options{})
	if got := fmt.Sprint(b.snapshot().Namespaces); got != "map[ns:map[team:x]]" {
		t.Errorf("namespaces %s", got)
	}
	for _, name := range []string{"binding", "bound"} {
		b.passes(pod(name, "2"), "a", "a")
	}
	gone := b.bind(pod("gone", "2"), "a")
	b.bind(pod("on-b", "2"), "b")
	b.has("binding:held@a bound:held@a gone:active@a on-b:active@b")
	b.stop()

	b.bind(pod("bound", "2"), "a")
	b.bind(pod("new", "2"), "a")
	b.remove("pods", gone)
	b.remove("nodes", node("b", "boot"))
	b.remove("namespaces", namespace)
	b.put("pods", pod("ours", "2"))
	b.put("pods", foreign(pod("theirs", "2")))
	b.start(kube.Options{})
	b.has("binding:held@a bound:active@a new:active@a ours:held@a")
	b.wakes("ours")
	if s := b.snapshot(); len(s.Nodes) != 1 || len(s.Namespaces["ns"]) != 0 {
		t.Errorf("%d nodes and the namespaces %v are left", len(s.Nodes), s.Namespaces)
	}

	b.stop()
	revision := b.snapshot().Revision
	if b.start(kube.Options{}); b.snapshot().Revision != revision {
		t.Error("a restart with nothing new wrote something")
	}
}

func TestOnlyPodsThatFitAreWoken(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	blocker := b.bind(pod("blocker", "8"), "a")
	b.has("blocker:active@a")
	b.observe("a", "boot", "blocker=8-15")
	b.refuses(pod("never", "9"), "9 CPUs", "a")
	b.refuses(pod("soon", "8"), "8 CPUs", "a")
	b.remove("pods", blocker)
	b.wakes("soon")
	b.has("soon:held@a")
}

func TestAgentIsKnownByItsPodsNode(t *testing.T) {
	const agent, claim = "system:serviceaccount:ns:agent", "authentication.kubernetes.io/node-name"
	onNode, ours := map[string]authenticationv1.ExtraValue{claim: {"n1"}}, []string{kube.Audience}
	reviews := map[string]authenticationv1.TokenReviewStatus{
		"a.good.token":     {Authenticated: true, Audiences: ours, User: authenticationv1.UserInfo{Username: agent, Extra: onNode}},
		"an.expired.token": {Audiences: ours, User: authenticationv1.UserInfo{Username: agent, Extra: onNode}},
		"for.other.ears":   {Authenticated: true, User: authenticationv1.UserInfo{Username: agent, Extra: onNode}},
		"of.another.user":  {Authenticated: true, Audiences: ours, User: authenticationv1.UserInfo{Username: "x", Extra: onNode}},
		"of.no.pod":        {Authenticated: true, Audiences: ours, User: authenticationv1.UserInfo{Username: agent}},
	}
	var calls atomic.Int32
	core := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		var review authenticationv1.TokenReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		var known bool
		if review.Status, known = reviews[review.Spec.Token]; !known {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	agents, err := kube.NewAgents(core, "ns/agent")
	must(t, err)
	for token := range reviews {
		if node, err := agents.Node(token); err != nil || (node == "n1") != (token == "a.good.token") {
			t.Errorf("%s: got %q, %v", token, node, err)
		}
	}
	for token, want := range map[string]string{"a.good.token": "n1", "some-other-secret": ""} {
		if node, err := agents.Node(token); node != want || err != nil || int(calls.Load()) != len(reviews) {
			t.Errorf("%s: got %q, %v after %d reviews", token, node, err, calls.Load())
		}
	}
	if _, err := agents.Node("during.an.outage"); err == nil {
		t.Error("an outage looks like a bad token")
	}
	if _, err := kube.NewAgents(core, "agent"); err == nil {
		t.Error("an account without a namespace is accepted")
	}
}
