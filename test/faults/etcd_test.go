//go:build e2e

package faults

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func TestEtcd(t *testing.T) {
	t.Parallel() // It mostly waits for leases.
	cluster := etcdrig.Start(t, 3)
	var replicas []*server
	for i := range 3 {
		replicas = append(replicas, startServer(t, fmt.Sprint("replica", i), []string{binary()}, "--etcd", cluster.Flag(), "--etcd-lease", lease.String()))
	}
	r := newRun(t, replicas...)
	killed := failover("kill -9 of the leader", (*run).kill, (*server).Start)
	frozen := failover("frozen leader", func(_ *run, s *server) { s.Signal(syscall.SIGSTOP) }, func(s *server) { s.Signal(syscall.SIGCONT) })
	drained := failover("SIGTERM to the leader", (*run).drain, (*server).Start)
	faults := times(*failovers, killed, frozen, drained, killed, frozen)[:*failovers]
	r.survive(append(faults, times(max(*outages, *failovers/10), loseMembers(cluster, "lost member of etcd", 1), loseMembers(cluster, "lost quorum", 2))...))
	r.restoreBeside(cluster)
}

// failover takes the leader away until another has acknowledged a write.
func failover(name string, remove func(*run, *server), bringBack func(*server)) fault {
	return fault{name, func(r *run) {
		at := r.leader()
		old, other, since := r.servers[at], r.servers[(at+1)%len(r.servers)], time.Now()
		remove(r, old)
		r.awaitWrite(other)
		r.noteOutage(name, since)
		// The new leader grants some more, which one that wakes up knows nothing of.
		r.letClientsWork()
		bringBack(old)
		r.awaitWrite(old)
	}}
}

func (r *run) leader() (at int) {
	r.await("a leader", func() error {
		status, err := r.servers[0].client.GetStatus(r.ctx, &pb.GetStatusRequest{})
		if at = slices.IndexFunc(r.servers, func(s *server) bool { return s.grpc == status.GetLeader() }); at < 0 {
			return errors.Join(err, fmt.Errorf("%q is no replica", status.GetLeader()))
		}
		return nil
	})
	return max(at, 0)
}

// loseMembers kills members of etcd. Without a quorum it waits for about a lease, so that the leader may or may not outlast it.
func loseMembers(cluster *etcdrig.Cluster, name string, n int) fault {
	return fault{name, func(r *run) {
		order := r.random.Perm(len(cluster.Members))
		for _, i := range order[:n] {
			cluster.Members[i].Kill()
		}
		if n > len(cluster.Members)/2 {
			time.Sleep(*lease/2 + time.Duration(r.random.Int64N(int64(*lease))))
		} else {
			r.letClientsWork()
		}
		since := time.Now()
		for _, i := range order[:n] {
			cluster.Members[i].Start()
		}
		var etcdWrites sync.WaitGroup
		var etcdTook time.Duration
		etcdWrites.Go(func() {
			cluster.AwaitWrite(r.ctx)
			etcdTook = time.Since(since).Round(10 * time.Millisecond)
		})
		for _, s := range r.servers {
			r.awaitWrite(s)
		}
		r.noteOutage("the end of a "+name, since)
		etcdWrites.Wait()
		alone := "for etcd alone, the end of a " + name
		r.outages[alone] = append(r.outages[alone], etcdTook)
	}}
}

// restoreBeside takes a backup from etcd through bbolt into another prefix, and serves that.
func (r *run) restoreBeside(cluster *etcdrig.Cluster) {
	file, data := filepath.Join(r.t.TempDir(), "backup"), r.t.TempDir()
	beside := []string{"--etcd", cluster.Flag(), "--etcd-prefix", "/restored"}
	topoplace(r.t, "backup", file, "--server", r.servers[0].grpc)
	topoplace(r.t, "restore", file, "--data", data)
	topoplace(r.t, append([]string{"restore", data}, beside...)...)
	restored := newRun(r.t, startServer(r.t, "restored", []string{binary()}, beside...))
	restored.awaitWrite(restored.servers[0])
	if status := topoplace(r.t, "status", "--server", restored.servers[0].grpc); !strings.Contains(status, "restored from a backup") {
		r.t.Errorf("the restored server is not paused:\n%s", status)
	}
	restored.verifyBackup()
}
