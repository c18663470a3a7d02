package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// fullness is the share of the fleet's CPUs that is kept reserved.
const fullness = 0.7

// A bench is a running server with a fleet, and the reservations that it has granted.
type bench struct {
	binary, folder, profiles string
	nodes                    int
	jobs                     *jobs

	server       *process
	client       *client.Client
	address, web string

	names, refused atomic.Int64
	mu             sync.Mutex
	live           []granted
	heldCPUs       int64
}

type granted struct {
	job
	name, node string
}

// start runs the server and returns how long it took to be ready.
func (b *bench) start(ctx context.Context) (time.Duration, error) {
	addresses, err := freeAddresses(2)
	if err != nil {
		return 0, err
	}
	began, data := time.Now(), filepath.Join(b.folder, fmt.Sprint("data-", b.nodes))
	b.address, b.web = addresses[0], "http://"+addresses[1]
	if b.server, err = startProcess(ctx, b.folder, b.binary, "serve", "--pprof", "--data", data, "--grpc-addr", addresses[0], "--http-addr", addresses[1]); err != nil {
		return 0, err
	}
	if err := b.server.await(ctx, 5*time.Millisecond, func() error {
		_, err := b.get(ctx, "/readyz", io.Discard)
		return err
	}); err != nil {
		return 0, err
	}
	took := time.Since(began)
	b.client, err = client.Dial(client.Options{Server: addresses[0]})
	return took, err
}

func (b *bench) stop() {
	if b.client != nil {
		_ = b.client.Close() // The server is going away.
	}
	if b.server != nil {
		b.server.end(syscall.SIGTERM)
	}
	b.client, b.server = nil, nil
}

// get reads a page to its end.
func (b *bench) get(ctx context.Context, path string, into io.Writer) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, b.web+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, response.Status)
	}
	_, err = io.Copy(into, response.Body)
	return response.Header, err
}

// load reports the nodes, overfills them, and releases at random down to the fullness wanted.
func (b *bench) load(ctx context.Context) error {
	log.Printf("reporting %d nodes", b.nodes)
	if _, err := each(ctx, b.server, clients, b.nodes, func(ctx context.Context, i int) error {
		_, err := b.client.ReportNode(ctx, nodeReport(i))
		return err
	}); err != nil {
		return err
	}
	if err := errors.Join(b.publishDevices(ctx), b.setQuotas(ctx)); err != nil {
		return err
	}
	total := float64(fleetCPUs(b.nodes))
	full := func() float64 {
		b.mu.Lock()
		defer b.mu.Unlock()
		return float64(b.heldCPUs) / total
	}
	log.Print("filling them")
	patience := times(int(total))
	if _, err := drive(ctx, b.server, clients, func() bool { return full() < fullness+0.15 && patience() }, b.reserving(b.jobs.mixed)); err != nil {
		return err
	}
	if full() < fullness {
		return errors.New("the fleet could not be filled")
	}
	if _, err := drive(ctx, b.server, clients, func() bool { return full() > fullness }, b.release); err != nil {
		return err
	}
	log.Printf("churning %d reservations", len(b.live))
	_, err := drive(ctx, b.server, clients, times(len(b.live)/4), b.churning(b.jobs.mixed))
	return err
}

// setQuotas guarantees each team half of an equal share of the CPUs, so that all borrow, and caps it at three shares.
func (b *bench) setQuotas(ctx context.Context) error {
	share := fleetCPUs(b.nodes) / teams
	_, err := each(ctx, b.server, 1, teams, func(ctx context.Context, team int) error {
		_, err := b.client.SetQuota(ctx, &pb.SetQuotaRequest{
			Namespace: teamName(team), Weight: int32(1 + team%3),
			Guaranteed: map[string]string{"cpu": fmt.Sprint(share / 2)}, Hard: map[string]string{"cpu": fmt.Sprint(3 * share)},
		})
		return err
	})
	return err
}

func (b *bench) empty(ctx context.Context, _ *rand.Rand) (int, error) {
	_, err := grpc_health_v1.NewHealthClient(b.client.Conn()).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return 1, err
}

func (b *bench) placing(draw func(*rand.Rand) job) step {
	return func(ctx context.Context, r *rand.Rand) (int, error) {
		j := draw(r)
		_, err := b.client.Place(ctx, &pb.PlaceRequest{Namespace: teamName(j.team), Workload: j.workload()})
		return 1, err
	}
}

func (b *bench) reserve(ctx context.Context, j job, w *pb.Workload) (bool, error) {
	name := "job-" + strconv.FormatInt(b.names.Add(1), 10)
	reservation, err := b.client.Reserve(ctx, &pb.ReserveRequest{Namespace: teamName(j.team), Name: name, Workload: w})
	if client.ErrorReason(err) == pb.ErrorReason_NO_FIT {
		b.refused.Add(1)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.live = append(b.live, granted{j, name, reservation.GetMembers()[0].GetNode()})
	b.heldCPUs += int64(j.cpus)
	return true, nil
}

func (b *bench) reserving(draw func(*rand.Rand) job) step {
	return func(ctx context.Context, r *rand.Rand) (int, error) {
		j := draw(r)
		_, err := b.reserve(ctx, j, j.workload())
		return 1, err
	}
}

// release ends a reservation chosen at random from the whole fleet.
func (b *bench) release(ctx context.Context, r *rand.Rand) (int, error) {
	b.mu.Lock()
	at, last := r.IntN(len(b.live)), len(b.live)-1
	ending := b.live[at]
	b.live[at], b.live = b.live[last], b.live[:last]
	b.heldCPUs -= int64(ending.cpus)
	b.mu.Unlock()
	_, err := b.client.Release(ctx, &pb.ReleaseRequest{Namespace: teamName(ending.team), Name: ending.name})
	return 1, err
}

// churning reserves a job and releases another, so that the fleet stays as full as it is.
func (b *bench) churning(draw func(*rand.Rand) job) step {
	return func(ctx context.Context, r *rand.Rand) (int, error) {
		j := draw(r)
		if ok, err := b.reserve(ctx, j, j.workload()); !ok {
			return 1, err
		}
		_, err := b.release(ctx, r)
		return 2, err
	}
}
