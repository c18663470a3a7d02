//go:build e2e

package replicas

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/test/etcdrig"
)

const (
	workers = 6
	// Each worker holds this many reservations, on a fleet so small that CPUs change hands all the time.
	heldByWorker = 3
)

// traffic is clients that reserve and release through every replica, and remember what they were told.
type traffic struct {
	*site
	granted  atomic.Int64
	finish   atomic.Bool
	running  sync.WaitGroup
	watched  atomic.Int64
	mu       sync.Mutex
	ownerOf  map[string]string
	acquired map[string][]string
}

func (s *site) startTraffic() *traffic {
	s.addNodes(3, "cpu=16 memory=16Gi")
	x := &traffic{site: s, ownerOf: map[string]string{}, acquired: map[string][]string{}}
	var watching sync.WaitGroup
	for worker := range workers {
		x.running.Go(func() { x.work(worker) })
	}
	watching.Go(x.watch)
	s.t.Cleanup(func() { x.running.Wait(); watching.Wait() })
	x.awaitProgress()
	return x
}

// insist sends a call to each replica in turn until it succeeds. It reports false if the test has ended first.
func (x *traffic) insist(first int, call func(context.Context, *replica) error) bool {
	for turn := first; x.t.Context().Err() == nil; turn++ {
		ctx, cancel := context.WithTimeout(x.t.Context(), 5*time.Second)
		err := call(ctx, x.replicas[turn%len(x.replicas)])
		cancel()
		time.Sleep(10 * time.Millisecond)
		switch code := status.Code(err); {
		case err == nil:
			return true
		case !client.Retryable(err) && code != codes.DeadlineExceeded && code != codes.Canceled:
			x.t.Errorf("a call failed for good: %v", err)
			return false
		}
	}
	return false
}

func (x *traffic) work(worker int) {
	for n, going := 0, true; going && !x.finish.Load(); n++ {
		name := fmt.Sprintf("job-%d-%d", worker, n)
		going = x.insist(worker+n, func(ctx context.Context, r *replica) error {
			granted, err := r.Reserve(ctx, gang(name, 2))
			if err == nil {
				x.acquire(name, places(granted))
			}
			return err
		})
		if going && n >= heldByWorker-1 {
			oldest := fmt.Sprintf("job-%d-%d", worker, n+1-heldByWorker)
			x.vacate(oldest)
			going = x.insist(worker+n, func(ctx context.Context, r *replica) error {
				_, err := r.Release(ctx, &pb.ReleaseRequest{Name: oldest})
				return err
			})
		}
	}
}

func (x *traffic) acquire(name string, cpus []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, cpu := range cpus {
		if owner := x.ownerOf[cpu]; owner != "" {
			x.t.Errorf("%s was granted to %s while %s held it", cpu, name, owner)
		}
		x.ownerOf[cpu] = name
	}
	x.acquired[name] = cpus
	x.granted.Add(1)
}

func (x *traffic) vacate(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	maps.DeleteFunc(x.ownerOf, func(_, owner string) bool { return owner == name })
	delete(x.acquired, name)
}

// watch expects every revision once and in order, from whichever replica answers.
func (x *traffic) watch() {
	x.insist(0, func(ctx context.Context, r *replica) error {
		stream, err := r.Watch(ctx, &pb.WatchRequest{FromRevision: new(x.watched.Load())})
		for err == nil {
			var event *pb.Event
			if event, err = stream.Recv(); err != nil || event.GetType() == "bookmark" && event.GetRevision() == x.watched.Load() {
				continue
			}
			if last := x.watched.Swap(event.GetRevision()); event.GetRevision() != last+1 {
				x.t.Errorf("the watch went from revision %d to %d", last, event.GetRevision())
			}
		}
		return err
	})
}

func (x *traffic) awaitCount(what string, counter *atomic.Int64, target int64) {
	x.t.Helper()
	etcdrig.Eventually(x.t, what, func(context.Context) error {
		if counter.Load() < target && !x.t.Failed() {
			return fmt.Errorf("at %d of %d", counter.Load(), target)
		}
		return nil
	})
}

func (x *traffic) awaitProgress() {
	x.t.Helper()
	x.awaitCount("more grants", &x.granted, x.granted.Load()+5*workers)
}

// audit ends the traffic, and expects every replica to list exactly what the clients were told that they hold.
func (x *traffic) audit() {
	x.t.Helper()
	x.awaitProgress()
	x.finish.Store(true)
	x.running.Wait()
	for _, r := range x.replicas {
		list := succeed(x.t, func(ctx context.Context) (*pb.ListReservationsResponse, error) {
			return r.AllReservations(ctx, &pb.ListReservationsRequest{})
		})
		recorded := map[string][]string{}
		for reservation := range slices.Values(list.GetReservations()) {
			recorded[reservation.GetName()] = places(reservation)
		}
		if diff := cmp.Diff(x.acquired, recorded); diff != "" {
			x.t.Errorf("at %s (-acknowledged +recorded):\n%s", r.grpc, diff)
		}
		x.awaitCount("the watch to catch up", &x.watched, list.GetRevision())
	}
}
