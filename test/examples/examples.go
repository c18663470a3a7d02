// Package examples holds the one test that each example scheduler under docs/examples must pass.
package examples

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// Program runs an example until it ends or ctx does. Its first argument is the server's address.
type Program func(ctx context.Context, args []string, out io.Writer) error

// Check takes an example through a full node, a restart of the server, evictions, and a store that has been replaced.
func Check(t *testing.T, address func(*servertest.Server) string, program Program) {
	s := servertest.Start(t)
	start := func(args ...string) *running { return begin(t, program, append([]string{address(s)}, args...)) }
	addNode(t, s, "n1")
	if err := start("reserve", "a/b").wait(); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a bad name gave %v, want a refusal at once", err)
	}
	first := start("reserve", "a")
	first.expect("start a on n1, CPUs 0-1")
	must(t, first.wait())

	watcher, second := start("watch"), start("reserve", "b")
	watcher.expect("listed a active")
	second.expect("waiting: ")
	s.Restart()
	_, err := s.Dial(client.Options{}).Release(t.Context(), &pb.ReleaseRequest{Name: "a"})
	must(t, err)
	must(t, second.wait())
	watcher.expect("released a released", "reserved b held", "confirmed b active")

	urgent := &pb.Workload{Priority: 1, Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2"}}}}
	_, err = s.Dial(client.Options{}).Reserve(t.Context(), &pb.ReserveRequest{Name: "urgent", Workload: urgent, Wait: true, Preempt: true})
	must(t, err)
	watcher.expect("evicted b active", "stop b preempted", "released b released", "reserved urgent active")

	addNode(t, s, "n2")
	must(t, start("reserve", "d").wait())
	addNode(t, s, "n3")
	drain := func(node string) {
		_, err := s.Dial(client.Options{}).DrainNode(t.Context(), &pb.DrainNodeRequest{Name: node})
		must(t, err)
	}
	drain("n2")
	watcher.expect("reserved d held", "confirmed d active", "evicted d active", "stop d drained", "start d on n3", "resized d active")
	drain("n3")
	watcher.expect("evicted d active", "stop d drained", "released d released")

	// The watcher must find the other store only once it is filled.
	other := servertest.Start(t)
	addNode(t, other, "n1")
	must(t, begin(t, program, []string{address(other), "reserve", "c"}).wait())
	other.Stop()
	grpcAddr, httpAddr := s.GRPCAddr(), s.HTTPAddr()
	s.Stop()
	servertest.Start(t, func(c *server.Config) { c.Data, c.GRPCAddr, c.HTTPAddr = other.Data(), grpcAddr, httpAddr })
	watcher.expect("listed c active")
}

func addNode(t *testing.T, s *servertest.Server, name string) {
	hardware := fleettest.Hardware("cpu=2 memory=4Gi")
	_, err := s.Dial(client.Options{}).ReportNode(t.Context(), &pb.ReportNodeRequest{Name: name, Machine: convert.MachineProto(&hardware)})
	must(t, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type running struct {
	t      *testing.T
	output *bufio.Reader
}

func begin(t *testing.T, program Program, args []string) *running {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	output, input := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		err := program(ctx, args, input)
		input.CloseWithError(errors.Join(err, ctx.Err()))
	}()
	t.Cleanup(func() {
		_ = output.Close() // It cannot fail.
		<-done
	})
	return &running{t, bufio.NewReader(output)}
}

// expect reads one line for each beginning.
func (r *running) expect(beginnings ...string) {
	r.t.Helper()
	for _, want := range beginnings {
		if got, err := r.output.ReadString('\n'); !strings.HasPrefix(got, want) {
			r.t.Fatalf("got the line %q (%v), want %q", got, err, want)
		}
	}
}

func (r *running) wait() error {
	_, err := io.Copy(io.Discard, r.output)
	return err
}
