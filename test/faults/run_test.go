//go:build e2e

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/test/etcdrig"
)

const (
	callers     = 8
	poolsAtOnce = 2
	// Clients move to new pools after this many answers, since checking a history takes memory by its square.
	answersPerPools = 4000
	// patience is generous, so that a loaded machine makes a run slow and not wrong.
	patience = 2 * time.Minute
)

// server is one topoplace process.
type server struct {
	*etcdrig.Process
	grpc, http string
	client     *client.Client
}

// startServer keeps so little history that checkpoints and compaction meet the faults too.
func startServer(t *testing.T, name string, command []string, flags ...string) *server {
	addresses := etcdrig.FreeAddresses(t, 2)
	return startServerAt(t, name, addresses[0], addresses[1], command, flags...)
}

func startServerAt(t *testing.T, name, grpc, http string, command []string, flags ...string) *server {
	s := &server{grpc: grpc, http: http}
	s.Process = etcdrig.Run(t, name, command[0], slices.Concat(command[1:],
		[]string{"serve", "--grpc-addr", s.grpc, "--http-addr", s.http, "--event-retention-size", "1Mi"}, flags)...)
	var err error
	s.client, err = client.Dial(client.Options{Server: s.grpc, Timeout: callTimeout})
	must(t, err)
	t.Cleanup(func() { _ = s.client.Close() })
	return s
}

// fault does some harm and undoes it.
type fault struct {
	name   string
	inject func(*run)
}

// run is clients, a watcher and faults against some servers.
type run struct {
	t       *testing.T
	servers []*server
	random  *rand.Rand
	began   time.Time
	history history
	// ctx ends at the first sign that a guarantee is broken, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	answers, firstPool atomic.Int64
	probes             int
	injected           map[string]int
	// outages has, by kind of fault, the times from the fault to the next acknowledged write.
	outages map[string][]time.Duration
}

func newRun(t *testing.T, servers ...*server) *run {
	r := &run{
		t: t, servers: servers, random: rand.New(rand.NewPCG(*seed, 0)), began: time.Now(),
		injected: map[string]int{}, outages: map[string][]time.Duration{},
	}
	r.ctx, r.fail = context.WithCancelCause(t.Context())
	return r
}

func (r *run) clock() time.Duration { return time.Since(r.began) }

// err returns the first sign that a guarantee is broken, or nil.
func (r *run) err() error { return context.Cause(r.ctx) }

// survive fails the test unless every guarantee holds through the faults.
func (r *run) survive(faults []fault) tally {
	counts, err := r.suffer(faults)
	if illegal, ok := errors.AsType[illegalHistory](err); ok {
		page, errDraw := illegal.draw(os.TempDir())
		err = errors.Join(fmt.Errorf("%w; see %s", err, page), errDraw)
	}
	if err != nil {
		r.t.Fatalf("seed %d, after %v: %v", *seed, r.injected, err)
	}
	r.verifyBackup()
	r.t.Logf("seed %d, %s, %d revisions: %v", *seed, r.clock().Round(time.Second), len(r.history.changes), r.injected)
	r.t.Logf("%d calls answered and %d not; %d Reserves granted without an answer, %d answered with an earlier grant",
		counts.answered, counts.unanswered, counts.grantedUnheard, counts.repeated)
	r.t.Logf("%d grants from the line, and %d evictions", counts.waited, counts.evictions)
	for _, name := range slices.Sorted(maps.Keys(r.outages)) {
		times := slices.Sorted(slices.Values(r.outages[name]))
		r.t.Logf("%s to the next write: median %s, longest %s", name, times[len(times)/2], times[len(times)-1])
	}
	return counts
}

// suffer injects the faults in a seeded order, and returns the first broken guarantee.
func (r *run) suffer(faults []fault) (tally, error) {
	r.addPools(0)
	r.addNode(lineNode)
	var working, watching sync.WaitGroup
	until, stop := context.WithCancel(r.ctx)
	watching.Go(r.watch)
	defer func() {
		r.fail(nil)
		working.Wait()
		watching.Wait()
	}()
	defer stop()
	for id := 1; id <= callers+waiters; id++ {
		c := &caller{run: r, id: id, random: rand.New(rand.NewPCG(*seed, uint64(id)))}
		if id <= callers {
			working.Go(func() { c.work(until) })
		} else {
			working.Go(func() { c.waitInLine(until) })
		}
	}
	r.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, f := range faults {
		if r.letClientsWork(); r.ctx.Err() != nil {
			break
		}
		r.injected[f.name]++
		f.inject(r)
		if due := r.answers.Load() / answersPerPools * poolsAtOnce; due > r.firstPool.Load() {
			r.addPools(r.firstPool.Load() + poolsAtOnce)
		}
	}
	r.letClientsWork()
	stop()
	working.Wait()
	r.readAll()
	if r.ctx.Err() != nil {
		return tally{}, context.Cause(r.ctx)
	}
	r.fail(nil)
	watching.Wait()
	return r.history.check()
}

// await polls until check passes or the run has failed.
func (r *run) await(what string, check func() error) {
	for deadline := time.Now().Add(patience); r.ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.fail(fmt.Errorf("waiting for %s: %w", what, err))
		}
	}
}

func atLeast(got, want int64) error {
	if got < want {
		return fmt.Errorf("it is at %d of %d", got, want)
	}
	return nil
}

func (r *run) letClientsWork() {
	want := r.answers.Load() + 100 + r.random.Int64N(300)
	r.await("answers", func() error { return atLeast(r.answers.Load(), want) })
}

func (r *run) addPools(first int64) {
	for i := range poolsAtOnce * poolNodes {
		r.addNode(nodeName(int(first)+i/poolNodes, i%poolNodes))
	}
	r.firstPool.Store(first)
}

func (r *run) addNode(name string) {
	machine := convert.MachineProto(new(fleettest.Hardware(fmt.Sprintf("cpu=%d memory=64Gi gpu=%d", nodeCPUs, nodeGPUs))))
	r.await("a node's report", func() error {
		_, err := r.servers[0].client.ReportNode(r.ctx, &pb.ReportNodeRequest{Name: name, Machine: machine, MaxPods: 1000})
		return err
	})
}

// probe makes a change that no client sees.
func (r *run) probe(through *server) error {
	r.probes++
	through.client.Conn().ResetConnectBackoff()
	_, err := through.client.SetQuota(r.ctx, &pb.SetQuotaRequest{Namespace: "probe", Hard: map[string]string{"cpu": fmt.Sprint(r.probes)}})
	return err
}

func (r *run) awaitWrite(through *server) {
	r.await("a write", func() error { return r.probe(through) })
}

func (r *run) revisionAt(s *server) (revision int64) {
	r.await("a read", func() error {
		s.client.Conn().ResetConnectBackoff()
		status, err := s.client.GetStatus(r.ctx, &pb.GetStatusRequest{})
		revision = status.GetRevision()
		return err
	})
	return revision
}

func (r *run) noteOutage(name string, since time.Time) {
	r.outages[name] = append(r.outages[name], time.Since(since).Round(10*time.Millisecond))
}

// readAll lists every pool, and waits for the watcher to pass all that anybody was shown.
func (r *run) readAll() {
	reader := &caller{run: r}
	for pool := range int(r.firstPool.Load()) + poolsAtOnce {
		reader.persist(ask{verb: list, pool: pool})
	}
	r.await("the watcher", func() error {
		// Writes make the watcher pass any revision that was shown and then lost.
		return cmp.Or(r.probe(r.servers[0]), atLeast(r.history.progress()))
	})
}

func (r *run) verifyBackup() {
	file := filepath.Join(r.t.TempDir(), "backup")
	topoplace(r.t, "backup", file, "--server", r.servers[0].grpc)
	topoplace(r.t, "verify", file)
}

// topoplace runs a command that must succeed, and returns what it printed.
func topoplace(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), binary(), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("topoplace %v: %v\n%s", args, err, out)
	}
	return string(out)
}
