//go:build e2e

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/test/rig"
)

// Most pods are brief. One in four may outlive several others, which leaves the nodes fragmented.
const briefLife, longLife = time.Second, 8 * time.Second

// run is a seeded series of pods. Each runs for a while, and then either finishes or is deleted.
type run struct {
	*site
	t         *testing.T
	scheduler string
	random    *rand.Rand
	names     []string
	fates     map[string]*fate
	// ended counts the pods that were rejected, or ran and were told to end.
	ended int
	// confirmed counts the waiting shapes that a kubelet was offered, and rejected, by policy.
	confirmed map[string]int
}

type fate struct {
	shape    shape
	life     time.Duration
	finishes bool
	started  time.Time
	ended    bool
	// rejection is the kubelet's reason.
	rejection string
}

func (s *site) newRun(t *testing.T, scheduler string) *run {
	return &run{site: s, t: t, scheduler: scheduler, random: rand.New(rand.NewPCG(*seed, 0)), fates: map[string]*fate{}, confirmed: map[string]int{}}
}

func (s *site) create(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	must(t, s.cluster.Core.Post().Namespace(workSpace).Resource("pods").Body(pod).Do(t.Context()).Error())
}

func (s *site) remove(t *testing.T, name string) {
	t.Helper()
	must(t, s.cluster.Core.Delete().Namespace(workSpace).Resource("pods").Name(name).Do(t.Context()).Error())
}

// clear deletes every pod, and waits until they are gone.
func (s *site) clear(t *testing.T) {
	t.Helper()
	must(t, s.cluster.Core.Delete().Namespace(workSpace).Resource("pods").Do(t.Context()).Error())
	rig.Eventually(t, "the pods to go", func() error {
		if left := s.pods.ListKeys(); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	})
	s.awaitEmpty(t)
}

func (r *run) burst() {
	for i := range burstSize() {
		life, shapes := briefLife, shapesFor(policies[i%len(policies)])
		if r.random.IntN(4) == 0 {
			life = longLife
		}
		f := &fate{shape: draw(r.random, shapes), life: time.Duration(r.random.Int64N(int64(life))), finishes: r.random.IntN(2) == 0}
		pod := newPod(fmt.Sprintf("%s-%d", f.shape.name, len(r.names)), r.scheduler, f.shape.spec)
		r.create(r.t, pod)
		r.names, r.fates[pod.Name] = append(r.names, pod.Name), f
	}
}

// churnUntil ends pods as their time comes, until so many have ended. It
// fails if none does for long, which is what a pod left waiting leads to.
func (r *run) churnUntil(count int) {
	r.t.Helper()
	for r.ended < count {
		before := r.ended
		rig.Eventually(r.t, "one more pod to run", func() error {
			for _, name := range r.names {
				if f, pod := r.fates[name], r.pod(name); !f.ended && pod != nil {
					r.advance(f, pod, r.ended < count)
				}
			}
			if r.ended == before {
				return fmt.Errorf("%d of %d have ended, and these wait: %v", r.ended, count, r.waiting())
			}
			return nil
		})
	}
}

func (r *run) advance(f *fate, pod *corev1.Pod, mayEnd bool) {
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		f.rejection = pod.Status.Reason
		if r.scheduler == schedulerName {
			r.t.Logf("%s on %s: %s: %s", pod.Name, pod.Spec.NodeName, pod.Status.Reason, pod.Status.Message)
		}
	case pod.Status.Phase != corev1.PodRunning:
		return
	case f.started.IsZero():
		f.started = time.Now()
		return
	case !mayEnd || time.Since(f.started) < f.life:
		return
	case f.finishes:
		r.nodes[slices.IndexFunc(r.nodes, func(n *rig.Node) bool { return n.Name == pod.Spec.NodeName })].Finish(pod)
	default:
		r.remove(r.t, pod.Name)
	}
	f.ended = true
	r.ended++
}

// where returns the names of the pods that have not ended and meet a test.
func (r *run) where(test func(*corev1.Pod) bool) []string {
	return slices.DeleteFunc(slices.Clone(r.names), func(name string) bool {
		pod := r.pod(name)
		return r.fates[name].ended || pod == nil || !test(pod)
	})
}

func (r *run) waiting() []string {
	return r.where(func(p *corev1.Pod) bool { return p.Spec.NodeName == "" })
}

func (r *run) running() int {
	return len(r.where(func(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }))
}

// logRejections returns how many pods the kubelets of one policy rejected.
func (r *run) logRejections(policy string) (rejected int) {
	pods, reasons := 0, map[string]int{}
	for _, f := range r.fates {
		if f.shape.policy != policy {
			continue
		}
		if pods++; f.rejection != "" {
			rejected++
			reasons[f.rejection]++
		}
	}
	r.t.Logf("%s with the scheduler %s: %d of %d pods rejected %v", policy, r.scheduler, rejected, pods, reasons)
	return rejected
}

// audit lets the cluster come to rest, and then has each kubelet itself confirm
// that it would reject every kind of pod that still waits, unless its room is kept for the first in line.
func (r *run) audit() {
	r.t.Helper()
	waiting := map[string]shape{}
	rig.Eventually(r.t, "every pod that fits to run", func() error {
		clear(waiting)
		before := r.waiting()
		for _, name := range before {
			s := r.fates[name].shape
			waiting[s.policy+"-"+s.name] = s
		}
		if err := errors.Join(r.checkAtRest(), r.checkNoneFits(waiting), r.checkAtRest()); err != nil {
			return err
		}
		if !slices.Equal(before, r.waiting()) {
			return errors.New("pods are still being placed")
		}
		return nil
	})
	line, err := r.api.AllReservations(r.t.Context(), &pb.ListReservationsRequest{OnlyWaiting: true})
	must(r.t, err)
	var earmarked []string
	for _, waiter := range line.GetReservations() {
		earmarked = append(earmarked, waiter.GetWaiting().GetEarmarkedNodes()...)
	}
	for _, name := range slices.Sorted(maps.Keys(waiting)) {
		for _, n := range r.nodes {
			if n.Policy != waiting[name].policy || slices.Contains(earmarked, n.Name) {
				continue
			}
			if r.cluster.Probe(r.t, n, waiting[name].spec) == "" {
				r.t.Fatalf("pods of shape %s are left waiting, but %s admits one", name, n.Name)
			}
			r.confirmed[n.Policy]++
		}
	}
}

// checkAtRest fails unless the ledger has exactly the running pods, each as observed.
func (r *run) checkAtRest() error {
	live, err := r.reservations(r.t)
	if err != nil {
		return err
	}
	for _, name := range r.names {
		f, pod, reservation := r.fates[name], r.pod(name), live[name]
		delete(live, name)
		if pod != nil && !f.ended {
			r.advance(f, pod, false)
		}
		switch {
		case f.ended || pod != nil && pod.Spec.NodeName == "":
			if reservation != nil {
				return fmt.Errorf("%s has a reservation, and does not run", name)
			}
		case pod == nil || pod.Status.Phase != corev1.PodRunning:
			return fmt.Errorf("%s has not started", name)
		case reservation.GetState() != "active" || reservation.Degraded || reservation.Members[0].Certainty != "observed" ||
			reservation.Members[0].Node != pod.Spec.NodeName:
			return fmt.Errorf("%s runs on %s, and its reservation is %v", name, pod.Spec.NodeName, reservation)
		}
	}
	for name := range live {
		return fmt.Errorf("%s is no pod's", name)
	}
	return nil
}

func (r *run) checkNoneFits(shapes map[string]shape) error {
	for name, s := range shapes {
		manifest, err := json.Marshal(newPod(name, r.scheduler, s.spec))
		must(r.t, err)
		answer, err := r.api.Place(r.t.Context(), &pb.PlaceRequest{Manifest: string(manifest)})
		if err != nil {
			return err
		}
		if answer.GetFits() {
			return fmt.Errorf("a pod of shape %s waits, and fits on %s", name, answer.Members[0].Node)
		}
	}
	return nil
}
