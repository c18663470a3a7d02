//go:build e2e

package faults

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/test/etcdrig"
)

var errStale = errors.New("a replica answered from a state that is out of date")

// site is replicas and members of etcd, each on a host of its own. Clients reach them all, whatever is cut.
type site struct {
	*run
	cluster           *etcdrig.Cluster
	replicas, members []etcdrig.Host
}

func startSite(t *testing.T, replicas, members int, command ...string) *site {
	s := &site{replicas: etcdrig.NewHosts(t, replicas), members: etcdrig.NewHosts(t, members)}
	s.cluster = etcdrig.StartOn(t, s.members)
	var servers []*server
	for i, h := range s.replicas {
		servers = append(servers, startServerAt(t, fmt.Sprint("replica", i), h.Address+":7410", h.Address+":7411", slices.Concat(h.Enter, command),
			"--etcd", s.cluster.Flag(), "--etcd-lease", lease.String(), "--insecure"))
	}
	s.run = newRun(t, servers...)
	return s
}

func split(hosts []etcdrig.Host, at int) (one, others []etcdrig.Host) {
	return hosts[at : at+1], slices.Concat(hosts[:at], hosts[at+1:])
}

// partition cuts the network until clients have been served all the same. cut is given
// the leader's host and the followers'. If the leader is to stay, it must serve the next write itself.
func (s *site) partition(name string, leaderStays bool, cut func(leader, followers []etcdrig.Host) (heal func())) fault {
	return fault{name, func(r *run) {
		at := r.leader()
		heal, since := cut(split(s.replicas, at)), time.Now()
		if !leaderStays {
			at = (at + 1) % len(r.servers)
		}
		r.awaitWrite(r.servers[at])
		r.noteOutage(name, since)
		r.letClientsWork()
		heal()
		for _, each := range r.servers {
			r.awaitWrite(each)
		}
	}}
}

func (s *site) etcdLeader() (at int) {
	etcd := s.cluster.Client()
	s.await("etcd's leader", func() (err error) {
		at = slices.IndexFunc(s.cluster.Endpoints, func(endpoint string) bool {
			status, err := etcd.Status(s.ctx, endpoint)
			return err == nil && status.Leader == status.Header.MemberId
		})
		return atLeast(int64(at), 0)
	})
	return max(at, 0)
}

func TestPartitions(t *testing.T) {
	t.Parallel()
	s := startSite(t, 3, 3, binary())
	must(t, s.readAtCutOffLeader())
	type hosts = []etcdrig.Host
	s.survive(times(*partitions,
		s.partition("leader cut off from all but clients", false, func(leader, followers hosts) func() {
			return etcdrig.Partition(t, leader, slices.Concat(followers, s.members))
		}),
		// Its last commit arrives, and it never learns of that.
		s.partition("etcd's replies to the leader lost", false, func(leader, _ hosts) func() { return etcdrig.Drop(t, s.members, leader) }),
		s.partition("leader cut off from its followers", true, func(leader, followers hosts) func() { return etcdrig.Partition(t, leader, followers) }),
		s.partition("leader left with one member of etcd", true, func(leader, _ hosts) func() {
			_, others := split(s.members, s.random.IntN(len(s.members)))
			return etcdrig.Partition(t, leader, others)
		}),
		s.partition("etcd's leader cut off from its peers", true, func(_, _ hosts) func() {
			one, others := split(s.members, s.etcdLeader())
			return etcdrig.Partition(t, one, others)
		}),
	))
}

// readAtCutOffLeader needs a site without clients, because a read waits for any commit in progress and fails with it.
func (s *site) readAtCutOffLeader() error {
	s.awaitWrite(s.servers[0])
	at := s.leader()
	old, next := s.servers[at], s.servers[(at+1)%len(s.servers)]
	leader, followers := split(s.replicas, at)
	heal := etcdrig.Partition(s.t, leader, slices.Concat(followers, s.members))
	s.awaitWrite(next)
	written := s.revisionAt(next)
	status, err := old.client.GetStatus(s.ctx, &pb.GetStatusRequest{})
	heal()
	switch {
	case err == nil && status.GetRevision() < written:
		return fmt.Errorf("%w: it is at revision %d of %d", errStale, status.GetRevision(), written)
	case !passing(err):
		return errors.Join(err, errors.New("the leader that was cut off did not refuse a read"))
	}
	s.awaitWrite(old)
	return s.err()
}

func cutOffLeader(t *testing.T, command ...string) error {
	return startSite(t, 2, 1, command...).readAtCutOffLeader()
}
