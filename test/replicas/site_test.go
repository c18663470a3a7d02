//go:build e2e

// Package replicas tests the etcd store, and replicas of the real binary, against real etcd members.
package replicas

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/test/etcdrig"
)

// shortLease keeps the tests quick that do not measure the default.
const shortLease = "--etcd-lease=3s"

var binary string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "topoplace-replicas")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "topoplace")
	if output, err := exec.Command("go", "build", "-o", binary, "../../cmd/topoplace").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	m.Run()
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// replica is one server, with a client that knows no other.
type replica struct {
	*etcdrig.Process
	*client.Client
	grpc, url string
	http      *http.Client
}

type site struct {
	t        testing.TB
	etcd     *etcdrig.Cluster
	replicas []*replica
}

// startSite starts three etcd members and three replicas.
func startSite(t testing.TB, flags ...string) *site {
	s := &site{t: t, etcd: etcdrig.Start(t, 3)}
	for range 3 {
		s.add(client.Options{}, flags...)
	}
	s.awaitReady(s.replicas...)
	return s
}

func (s *site) add(options client.Options, flags ...string) *replica {
	addresses := etcdrig.FreeAddresses(s.t, 2)
	r := &replica{grpc: addresses[0], url: "http://" + addresses[1], http: &http.Client{Transport: &http.Transport{}}}
	r.Process = etcdrig.Run(s.t, "replica-"+r.grpc, binary,
		append([]string{"serve", "--etcd", s.etcd.Flag(), "--grpc-addr", addresses[0], "--http-addr", addresses[1]}, flags...)...)
	r.Client = r.dial(s.t, options)
	s.replicas = append(s.replicas, r)
	return r
}

func (r *replica) dial(t testing.TB, options client.Options) *client.Client {
	t.Helper()
	options.Server = r.grpc
	c, err := client.Dial(options)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// fetch takes a route such as "GET /readyz", and headers as names and values in turn.
func (r *replica) fetch(ctx context.Context, route, body string, headers ...string) (code int, text string, err error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	response, err := r.http.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}

// expect waits for an answer with a status and some text in it.
func (s *site) expect(r *replica, route, body string, wantCode int, wantText string, headers ...string) {
	s.t.Helper()
	etcdrig.Eventually(s.t, fmt.Sprintf("%s at %s to give %d %q", route, r.grpc, wantCode, wantText), func(ctx context.Context) error {
		code, text, err := r.fetch(ctx, route, body, headers...)
		if err == nil && (code != wantCode || !strings.Contains(text, wantText)) {
			err = fmt.Errorf("got %d %.300s", code, text)
		}
		return err
	})
}

func (s *site) awaitReady(replicas ...*replica) {
	s.t.Helper()
	for _, r := range replicas {
		s.expect(r, "GET /readyz", "", http.StatusOK, "ok")
	}
}

// awaitWarm waits until followers hold the newest revision in memory.
func (s *site) awaitWarm(followers ...*replica) {
	s.t.Helper()
	for _, r := range followers {
		etcdrig.Eventually(s.t, "a follower to catch up", func(ctx context.Context) error {
			want := fmt.Sprintf("\ntopoplace_standby_revision %d\n", statusOf(s.t, r.Client).GetRevision())
			_, metrics, err := r.fetch(ctx, "GET /metrics", "")
			if err == nil && !strings.Contains(metrics, want) && !strings.Contains(metrics, "\ntopoplace_leader 1") {
				err = fmt.Errorf("its metrics lack %q", want)
			}
			return err
		})
	}
}

// answer repeats a call until the service has answered it, rightly or wrongly.
func answer[T any](t testing.TB, call func(context.Context) (T, error)) (reply T, err error) {
	t.Helper()
	etcdrig.Eventually(t, "an answer", func(ctx context.Context) error {
		if reply, err = call(ctx); client.Retryable(err) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		return nil
	})
	return reply, err
}

func succeed[T any](t testing.TB, call func(context.Context) (T, error)) T {
	t.Helper()
	reply, err := answer(t, call)
	must(t, err)
	return reply
}

func statusOf(t testing.TB, c *client.Client) *pb.GetStatusResponse {
	t.Helper()
	return succeed(t, func(ctx context.Context) (*pb.GetStatusResponse, error) {
		return c.GetStatus(ctx, &pb.GetStatusRequest{})
	})
}

// roles asks one replica who leads.
func (s *site) roles(ask *replica) (leader *replica, followers []*replica) {
	s.t.Helper()
	status := statusOf(s.t, ask.Client)
	for _, r := range s.replicas {
		if r.grpc == status.GetLeader() {
			leader = r
		} else {
			followers = append(followers, r)
		}
	}
	if leader == nil || status.GetReplica() != ask.grpc {
		s.t.Fatalf("%s says that it is %q, and that %q leads", ask.grpc, status.GetReplica(), status.GetLeader())
	}
	return leader, followers
}

func (s *site) addNodes(count int, machine string) {
	s.t.Helper()
	hardware := convert.MachineProto(new(fleettest.Hardware(machine)))
	for i := range count {
		succeed(s.t, func(ctx context.Context) (*pb.ReportNodeResponse, error) {
			return s.replicas[i%len(s.replicas)].ReportNode(ctx, &pb.ReportNodeRequest{Name: fmt.Sprint("node", i), Machine: hardware})
		})
	}
}

// gang asks for members of one exclusive CPU each.
func gang(name string, members int32) *pb.ReserveRequest {
	return &pb.ReserveRequest{Name: name, RequestId: name, Workload: &pb.Workload{
		Groups: []*pb.Group{{Count: &members, Resources: map[string]string{"cpu": "1", "memory": "64Mi"}}},
	}}
}

func reserve(t testing.TB, c *client.Client, request *pb.ReserveRequest) *pb.Reservation {
	t.Helper()
	return succeed(t, func(ctx context.Context) (*pb.Reservation, error) { return c.Reserve(ctx, request) })
}

func get(t testing.TB, c *client.Client, name string) (*pb.Reservation, error) {
	t.Helper()
	return answer(t, func(ctx context.Context) (*pb.Reservation, error) {
		return c.GetReservation(ctx, &pb.GetReservationRequest{Name: name})
	})
}

// places names each member's CPU.
func places(r *pb.Reservation) []string {
	return convert.Map(r.GetMembers(), func(m *pb.Member) string { return m.GetNode() + ":" + m.GetCpus() })
}

// outage measures from a fault until a Reserve through a replica succeeds.
func (s *site) outage(through *replica, fault func()) time.Duration {
	s.t.Helper()
	began := time.Now()
	fault()
	name := fmt.Sprint("probe", began.UnixNano())
	reserve(s.t, through.Client, gang(name, 1))
	took := time.Since(began)
	succeed(s.t, func(ctx context.Context) (*pb.Reservation, error) {
		return through.Release(ctx, &pb.ReleaseRequest{Name: name})
	})
	return took
}
