//go:build e2e

package replicas

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/store/etcd"
)

// backWithin stops the leader until service is back in time. A loaded machine gets three tries.
func (s *site) backWithin(limit time.Duration, signal syscall.Signal) {
	s.t.Helper()
	for range 3 {
		leader, followers := s.roles(s.replicas[0])
		took := s.outage(followers[0], func() {
			if leader.Signal(signal); leader.Wait() != 0 && signal == syscall.SIGTERM {
				s.t.Errorf("the leader exited with status %d", leader.Wait())
			}
		})
		s.t.Logf("the leader was %s, and service was back after %s", signal, took.Round(time.Millisecond))
		leader.Start()
		if s.awaitReady(s.replicas...); took <= limit {
			return
		}
	}
	s.t.Errorf("service was never back within %s", limit)
}

func TestLeaderDiesOrHandsOver(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	x := s.startTraffic()
	s.backWithin(10*time.Second, syscall.SIGKILL)
	x.awaitProgress()
	// This is sooner than a lease could have run out.
	s.backWithin(etcd.DefaultLease/2, syscall.SIGTERM)
	x.audit()
}

func (s *site) signalEtcd(signal syscall.Signal) {
	for _, member := range s.etcd.Members {
		member.Signal(signal)
	}
}

func TestFrozenLeaderGrantsNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t, shortLease)
	x := s.startTraffic()
	frozen, followers := s.roles(s.replicas[0])
	s.outage(followers[0], func() { frozen.Signal(syscall.SIGSTOP) })
	// The calls that the clients leave in its sockets meanwhile ask for CPUs that have since changed hands.
	x.awaitProgress()
	frozen.Signal(syscall.SIGCONT)
	x.audit()
}

// Nothing writes to it here, since a read would wait for that commit and fail with it.
func TestFrozenLeaderServesNothingStale(t *testing.T) {
	t.Parallel()
	s := startSite(t, shortLease)
	s.addNodes(1, "cpu=4 memory=4Gi")
	frozen, followers := s.roles(s.replicas[0])
	reserve(t, frozen.Client, gang("before", 1))
	s.outage(followers[0], func() { frozen.Signal(syscall.SIGSTOP) })
	after := reserve(t, followers[0].Client, gang("after", 1))
	succeed(t, func(ctx context.Context) (*pb.Reservation, error) {
		return followers[1].Release(ctx, &pb.ReleaseRequest{Name: "before"})
	})

	// These calls wait in its sockets, and are the first things that it sees.
	var waiting sync.WaitGroup
	for range 20 {
		waiting.Go(func() {
			if got, err := frozen.GetReservation(t.Context(), &pb.GetReservationRequest{Name: "after"}); !client.Retryable(err) && got.GetUid() != after.GetUid() {
				t.Errorf("a stale read: %v, %v", got, err)
			}
		})
		waiting.Go(func() {
			if _, err := frozen.Renew(t.Context(), &pb.RenewRequest{Name: "before"}); err == nil {
				t.Error("it renewed a reservation that has ended")
			}
		})
		waiting.Go(func() {
			if code, _, _ := frozen.fetch(t.Context(), "GET /reservations/default/after", ""); code == http.StatusNotFound {
				t.Error("the dashboard is stale")
			}
		})
	}
	time.Sleep(200 * time.Millisecond)
	// etcd is silent as it wakes, so only its own clock can tell it.
	s.signalEtcd(syscall.SIGSTOP)
	frozen.Signal(syscall.SIGCONT)
	time.Sleep(500 * time.Millisecond)
	s.signalEtcd(syscall.SIGCONT)
	waiting.Wait()

	s.awaitReady(frozen)
	succeed(t, func(ctx context.Context) (*pb.Reservation, error) {
		return frozen.Release(ctx, &pb.ReleaseRequest{Name: "after"})
	})
}

func TestEtcdLosesMembersAndItsQuorum(t *testing.T) {
	t.Parallel()
	s := startSite(t, shortLease)
	x := s.startTraffic()
	s.etcd.Members[0].Signal(syscall.SIGSTOP)
	x.awaitProgress()
	s.etcd.Members[0].Kill()
	x.awaitProgress()

	s.etcd.Members[1].Kill()
	for _, r := range s.replicas {
		s.expect(r, "GET /readyz", "", http.StatusServiceUnavailable, "no leader")
	}
	for _, r := range s.replicas {
		s.expect(r, "GET /healthz", "", http.StatusOK, "ok")
		s.expect(r, "GET /v1/status", "", http.StatusServiceUnavailable, "cannot use etcd")
		if _, err := r.Reserve(t.Context(), gang("refused", 1)); client.ErrorReason(err) != pb.ErrorReason_NOT_READY {
			t.Errorf("Reserve without a quorum: got %v, want NOT_READY", err)
		}
	}

	took := s.outage(s.replicas[0], func() {
		s.etcd.Members[0].Start()
		s.etcd.Members[1].Start()
	})
	t.Logf("service was back %s after etcd's members were started", took.Round(time.Millisecond))
	x.audit()
}

// The leader is killed as soon as it has written any part of the gang to etcd.
func TestLargestGangIsAtomic(t *testing.T) {
	t.Parallel()
	const members = 4096
	s := startSite(t, shortLease)
	s.addNodes(32, "2x cpu=64 memory=64Gi")
	leader, followers := s.roles(s.replicas[0])
	request := gang("gang", members)
	// Many containers take the record past what one transaction holds.
	group := request.GetWorkload().GetGroups()[0]
	for i := range 8 {
		group.InitContainers = append(group.InitContainers, &pb.Container{Name: fmt.Sprintf("prepare-%050d", i), Resources: &pb.ResourceRequirements{Limits: group.GetResources()}})
	}
	group.Containers, group.Resources = []*pb.Container{{Name: "main", Resources: &pb.ResourceRequirements{Limits: group.GetResources()}}}, nil

	written := watchPrefix(t, s.etcd.Client(), etcd.DefaultPrefix+"/staged/")
	var first sync.WaitGroup
	first.Go(func() { _, _ = leader.Reserve(t.Context(), request) }) // Its fate is read back below.
	written()
	leader.Kill()
	first.Wait()

	if got, err := get(t, followers[0].Client, "gang"); client.ErrorReason(err) != pb.ErrorReason_NOT_FOUND && len(got.GetMembers()) != members {
		t.Fatalf("after the failover the gang has %d members: %v", len(got.GetMembers()), err)
	}
	granted := places(reserve(t, followers[0].Client, request))
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(granted)))); distinct != members {
		t.Fatalf("the gang has %d distinct CPUs", distinct)
	}

	leader.Start()
	second, rest := s.roles(followers[0])
	s.awaitWarm(rest...)
	second.Signal(syscall.SIGTERM)
	second.Wait()
	kept, err := get(t, rest[0].Client, "gang")
	if must(t, err); !slices.Equal(places(kept), granted) {
		t.Error("the next leader has other members")
	}
	_, err = answer(t, func(ctx context.Context) (*pb.Reservation, error) { return rest[1].Reserve(ctx, gang("more", 1)) })
	if client.NoFit(err) == nil {
		t.Errorf("on a full fleet: got %v, want the leader's explanation", err)
	}
}
