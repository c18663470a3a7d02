package server_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
	"github.com/topoplace/topoplace/store"
)

func with(e server.Extension) func(*server.Config) {
	return func(c *server.Config) {
		c.Extensions = append(c.Extensions, func(*api.Backend) (server.Extension, error) { return e, nil })
	}
}

func TestStoppingEndsWatchesAndLetsCallsFinish(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	s := servertest.Start(t, with(server.Extension{Pattern: "/slow", Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		close(entered)
		<-proceed
	})}))
	watch, err := s.Client.Watch(t.Context(), &pb.WatchRequest{})
	must(t, err)
	_, err = watch.Recv()
	must(t, err)

	stopped := make(chan error)
	go func() {
		<-entered
		go func() { stopped <- s.Close() }()
		var err error
		for err == nil {
			_, err = watch.Recv()
		}
		if client.ErrorReason(err) != pb.ErrorReason_NOT_READY {
			t.Errorf("the watch ended with %v", err)
		}
		close(proceed)
	}()
	restOf(t, s).ok("GET /slow", "")
	must(t, <-stopped)
}

func TestSlowWatcherIsToldWhereToResume(t *testing.T) {
	s := servertest.Start(t, func(c *server.Config) { c.History.MaxWatchLag = 4 })
	restOf(t, s).ok("PUT /v1/nodes/n1", fourCPUs)
	// A fixed window keeps the client from buffering all that the server sends.
	conn, err := grpc.NewClient(s.GRPCAddr(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	must(t, err)
	defer conn.Close()
	watch, err := pb.NewPlacementServiceClient(conn).Watch(t.Context(), &pb.WatchRequest{})
	must(t, err)
	last, err := watch.Recv()
	must(t, err)

	request := decode(t, &pb.ReserveRequest{}, `{"name": "a", `+job("1")+`}`)
	request.Annotations = map[string]string{"filler": strings.Repeat("x", 60<<10)}
	var newest *pb.Reservation
	for range 12 {
		_, err = s.Client.Reserve(t.Context(), request)
		must(t, err)
		newest, err = s.Client.Release(t.Context(), &pb.ReleaseRequest{Name: "a"})
		must(t, err)
	}
	for err == nil && last.GetRevision() < newest.GetRevision() {
		var e *pb.Event
		if e, err = watch.Recv(); err == nil {
			last = e
		}
	}
	if client.ErrorReason(err) != pb.ErrorReason_SLOW_WATCHER || client.ErrorMetadata(err)["revision"] != strconv.FormatInt(last.GetRevision(), 10) {
		t.Errorf("after revision %d: %v, %v", last.GetRevision(), err, client.ErrorMetadata(err))
	}
}

func TestSecondServerOnAFolderIsRefused(t *testing.T) {
	s := servertest.Start(t)
	_, err := server.Start(t.Context(), server.Config{Data: s.Data(), GRPCAddr: s.GRPCAddr(), HTTPAddr: s.HTTPAddr()})
	if !errors.Is(err, store.ErrLocked) {
		t.Errorf("got %v", err)
	}
}

func TestFailedStartGivesEverythingBack(t *testing.T) {
	config := server.Config{Data: t.TempDir(), GRPCAddr: "127.0.0.1:0", HTTPAddr: servertest.Start(t).HTTPAddr()}
	if _, err := server.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "HTTP address") {
		t.Fatalf("on a port in use: %v", err)
	}
	servertest.Start(t, func(c *server.Config) { c.Data = config.Data })
}

func TestFailingExtensionStopsTheServer(t *testing.T) {
	broken := errors.New("broken")
	config := server.Config{Data: t.TempDir(), GRPCAddr: "127.0.0.1:0", HTTPAddr: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}
	with(server.Extension{Name: "sync", Run: func(context.Context) error { return broken }})(&config)
	s, err := server.Start(t.Context(), config)
	if err == nil {
		err = s.Wait()
	}
	if !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestReadinessWaitsForExtensions(t *testing.T) {
	var synced atomic.Bool
	s := servertest.Start(t, with(server.Extension{Name: "sync", Ready: func() error {
		if synced.Load() {
			return nil
		}
		return errors.New("behind")
	}}))
	r := restOf(t, s)
	serving := func() bool {
		answer, err := grpc_health_v1.NewHealthClient(s.Client.Conn()).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		must(t, err)
		return answer.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
	}
	r.ok("GET /healthz", "")
	if got := r.call("GET /readyz", ""); got.code != http.StatusServiceUnavailable || serving() {
		t.Errorf("before the sync: %v", got)
	}
	synced.Store(true)
	r.ok("GET /readyz", "")
	eventually(t, "gRPC health follows", serving)
}

func BenchmarkCalls(b *testing.B) {
	s, _ := oneNode(b)
	request := decode(b, &pb.PlaceRequest{}, "{"+job("1")+"}")
	health := grpc_health_v1.NewHealthClient(s.Client.Conn())
	run := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetParallelism(32)
			b.RunParallel(func(p *testing.PB) {
				for p.Next() {
					if err := call(); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
	run("empty", func() error { _, err := health.Check(b.Context(), &grpc_health_v1.HealthCheckRequest{}); return err })
	run("place", func() error { _, err := s.Client.Place(b.Context(), request); return err })
}
