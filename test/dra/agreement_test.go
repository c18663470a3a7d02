//go:build e2e

package dra_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
	"github.com/topoplace/topoplace/test/rig"
)

const agreementNodes, agreementRounds = 30, 6

// testAgreement gives each node one pod in each round. topoplace is asked first, and the default
// scheduler then decides, so that topoplace must also follow the devices that it did not choose.
func (s *site) testAgreement(t *testing.T) {
	g := dratest.Generator{Rand: fleettest.Rand(*seed), For134: true}
	var nodes []*corev1.Node
	var published []*resourceapi.ResourceSlice
	for i := range agreementNodes {
		nodes = append(nodes, newNode(t, fmt.Sprint("random-", i)))
		published = append(published, g.Slices(nodes[i].Name)...)
	}
	create(t, s, dratest.Classes()...)
	create(t, s, published...)
	create(t, s, nodes...)
	rig.Eventually(t, "the last node's devices", func() error { return s.checkPublished(t, nodes[len(nodes)-1].Name) })

	verdicts := map[bool]int{}
	for round := range agreementRounds {
		var claims []*resourceapi.ResourceClaim
		var pods []*corev1.Pod
		var answers []*pb.PlaceResponse
		for _, node := range nodes {
			claim := g.Claim(fmt.Sprint(node.Name, "-", round))
			pod := newPod(claim.Name, corev1.DefaultSchedulerName, node.Name, corev1.PodResourceClaim{ResourceClaimName: &claim.Name})
			answer, err := s.api.Place(t.Context(), &pb.PlaceRequest{Manifest: toJSON(t, claim) + toJSON(t, pod)})
			must(t, err)
			claims, pods, answers = append(claims, claim), append(pods, pod), append(answers, answer)
		}
		create(t, s, claims...)
		create(t, s, pods...)
		var decided map[string]*corev1.Pod
		rig.Eventually(t, "kube-scheduler's verdicts", func() error {
			decided = s.pods(t)
			for _, pod := range pods {
				if !isDecided(decided[pod.Name]) {
					return fmt.Errorf("%s has the conditions %v", pod.Name, decided[pod.Name].Status.Conditions)
				}
			}
			return nil
		})
		for i, pod := range pods {
			bound := decided[pod.Name].Spec.NodeName != ""
			verdicts[bound]++
			if bound != answers[i].GetFits() {
				t.Errorf("%s, with %s: kube-scheduler says %v, and topoplace %v", pod.Name, toJSON(t, claims[i].Spec), decided[pod.Name].Status.Conditions, answers[i])
			}
			if !bound {
				s.deletePod(t, pod.Name)
			}
		}
		rig.Eventually(t, "the pods' devices in the ledger", func() error { return s.checkRecorded(t) })
	}
	t.Logf("%d claims fit and %d did not", verdicts[true], verdicts[false])
	if min(verdicts[true], verdicts[false]) < agreementNodes {
		t.Error("the verdicts are too one-sided to prove much")
	}
}

// isDecided waits past a refusal that only says that the scheduler has not yet seen the claim.
func isDecided(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && strings.Contains(c.Message, "cannot allocate all claims")
	})
}

func (s *site) checkPublished(t *testing.T, name string) error {
	n, err := s.api.GetNode(t.Context(), &pb.GetNodeRequest{Name: name})
	if err == nil && len(n.GetPublishedDevices()) == 0 {
		return fmt.Errorf("%s has no devices", name)
	}
	return err
}
