package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server/middleware"
)

// scripted is a service whose Place does what the request's namespace says.
type scripted struct {
	pb.UnimplementedPlacementServiceServer
	entered, left chan struct{}
}

func (s *scripted) Place(ctx context.Context, r *pb.PlaceRequest) (*pb.PlaceResponse, error) {
	switch word := r.GetNamespace(); word {
	case "":
		return &pb.PlaceResponse{}, nil
	case "panic":
		panic("a secret")
	case "fault":
		return nil, errors.New("a secret")
	case "wait":
		s.entered <- struct{}{}
		<-ctx.Done()
		s.left <- struct{}{}
		return nil, ctx.Err()
	default:
		return nil, api.Errorf(pb.ErrorReason(pb.ErrorReason_value[word]), "as asked")
	}
}

func (*scripted) ReportNode(context.Context, *pb.ReportNodeRequest) (*pb.ReportNodeResponse, error) {
	return &pb.ReportNodeResponse{}, nil
}

func (*scripted) Watch(r *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.Event]) error {
	if r.GetNamespace() == "panic" {
		panic("a secret")
	}
	if err := stream.Send(&pb.Event{}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return stream.Context().Err()
}

type rig struct {
	*client.Client
	t       *testing.T
	service *scripted
	url     string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, limits middleware.Limits) rig {
	service := &scripted{entered: make(chan struct{}, 1), left: make(chan struct{}, 1)}
	guard, err := access.NewGuard(access.Config{})
	must(t, err)
	handle := func(m *middleware.Method, stream grpc.ServerStream) error { return m.Serve(service, stream) }
	gate := middleware.NewGate(middleware.Config{Guard: guard, Handler: handle, Limits: limits, Logger: slog.New(slog.DiscardHandler)})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := gate.GRPC(health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	routes, err := gate.REST()
	must(t, err)
	web := httptest.NewUnstartedServer(routes)
	web.Config.ConnContext = gate.ConnContext
	web.Start()
	t.Cleanup(web.Close)
	c, err := client.Dial(client.Options{Server: listener.Addr().String()})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return rig{c, t, service, web.URL}
}

func (r rig) place(word string) error {
	_, err := r.Place(r.t.Context(), &pb.PlaceRequest{Namespace: word})
	return err
}

func (r rig) watch(ctx context.Context, word string) error {
	stream, err := r.Watch(ctx, &pb.WatchRequest{Namespace: word})
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

// rest returns the HTTP status and body, or the error.
func (r rig) rest(ctx context.Context, method, path string, body io.Reader) string {
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, body)
	if err != nil {
		return err.Error()
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

func (r rig) wantReason(what string, err error, want pb.ErrorReason) {
	r.t.Helper()
	if client.ErrorReason(err) != want {
		r.t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (r rig) eventuallyAdmits(call func() error) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); call() != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("still refused: %v", call())
		}
	}
}

func TestEveryReasonHasACode(t *testing.T) {
	r := start(t, middleware.Limits{})
	for word, number := range pb.ErrorReason_value {
		if err := r.place(word); number != 0 && (status.Code(err) == codes.OK || client.ErrorReason(err) != pb.ErrorReason(number)) {
			t.Errorf("%s: got %v", word, err)
		}
	}
	r.wantReason("a method of a newer server", r.Conn().Invoke(t.Context(), "/topoplace.v1.PlacementService/Later", &pb.PlaceRequest{}, &pb.PlaceResponse{}),
		pb.ErrorReason_UNKNOWN_METHOD)
}

func TestPanicFailsOnlyItsOwnCall(t *testing.T) {
	r := start(t, middleware.Limits{InFlight: 1, Watchers: 1})
	for _, err := range []error{r.place("panic"), r.place("fault"), r.watch(t.Context(), "panic")} {
		if client.ErrorReason(err) != pb.ErrorReason_INTERNAL || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
	for path, method := range map[string]string{"/v1/place": http.MethodPost, "/v1/watch": http.MethodGet} {
		if got := r.rest(t.Context(), method, path+"?namespace=panic", nil); !strings.HasPrefix(got, "500") || strings.Contains(got, "secret") {
			t.Errorf("%s: got %s", path, got)
		}
	}
	must(t, errors.Join(r.place(""), r.watch(t.Context(), "")))
}

func TestOverloadIsShedAndCancellingFreesTheSlot(t *testing.T) {
	r := start(t, middleware.Limits{InFlight: 1})
	for transport, call := range map[string]func(context.Context){
		"gRPC": func(ctx context.Context) { _, _ = r.Place(ctx, &pb.PlaceRequest{Namespace: "wait"}) },
		"REST": func(ctx context.Context) {
			r.rest(ctx, http.MethodPost, "/v1/place", strings.NewReader(`{"namespace": "wait"}`))
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		go call(ctx)
		<-r.service.entered
		r.wantReason("behind a call over "+transport, r.place(""), pb.ErrorReason_OVERLOADED)
		if got := r.rest(t.Context(), http.MethodPost, "/v1/place", nil); !strings.HasPrefix(got, "429") {
			t.Errorf("REST behind a call over %s: %s", transport, got)
		}
		if _, err := r.ReportNode(t.Context(), &pb.ReportNodeRequest{}); err != nil {
			t.Errorf("an agent was shed with the schedulers: %v", err)
		}
		cancel()
		<-r.service.left
		r.eventuallyAdmits(func() error { return r.place("") })
	}
}

func TestWatchersAreLimited(t *testing.T) {
	r := start(t, middleware.Limits{Watchers: 1})
	ctx, cancel := context.WithCancel(t.Context())
	must(t, r.watch(ctx, ""))
	r.wantReason("a second watcher", r.watch(t.Context(), ""), pb.ErrorReason_OVERLOADED)
	cancel()
	r.eventuallyAdmits(func() error { return r.watch(t.Context(), "") })
}

func TestLargeRequests(t *testing.T) {
	r := start(t, middleware.Limits{RequestBytes: 2 << 20})
	send := func(request *pb.PlaceRequest) error { _, err := r.Place(t.Context(), request); return err }
	sized := func(bytes int) *pb.PlaceRequest { return &pb.PlaceRequest{Manifest: strings.Repeat("x", bytes)} }
	r.wantReason("over the size limit", send(sized(middleware.MaxRequestBytes)), pb.ErrorReason_TOO_LARGE)
	r.wantReason("over the bytes in flight", send(sized(3<<20)), pb.ErrorReason_OVERLOADED)
	r.wantReason("many empty items", send(&pb.PlaceRequest{Nodes: make([]string, middleware.MaxRequestElements+1)}), pb.ErrorReason_TOO_LARGE)
	// A reader of unknown length is sent in chunks, with no length to refuse it by.
	chunked := io.MultiReader(strings.NewReader(strings.Repeat(" ", 2<<20+1)))
	if got := r.rest(t.Context(), http.MethodPost, "/v1/place", chunked); !strings.Contains(got, "OVERLOADED") {
		t.Errorf("a chunked body: %s", got)
	}
	for range 3 {
		must(t, send(sized(1<<20)))
	}
}

func withUnknownField[M proto.Message](m M) M {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	return m
}

func TestUnknownFieldsOverGRPC(t *testing.T) {
	r := start(t, middleware.Limits{})
	_, err := r.Place(t.Context(), &pb.PlaceRequest{Workload: &pb.Workload{Groups: []*pb.Group{withUnknownField(&pb.Group{})}}})
	if client.ErrorMetadata(err)["field"] != "workload.groups" || !strings.Contains(err.Error(), "99") {
		t.Errorf("got %v", err)
	}
	report := &pb.ReportNodeRequest{Machine: withUnknownField(&pb.Machine{Devices: []*pb.Device{{Numa: []int32{0, 1}}}})}
	_, err = r.ReportNode(t.Context(), report)
	r.wantReason("from a caller without a version", err, pb.ErrorReason_INVALID_FIELD)
	report.AgentVersion = "v9"
	if answer, err := r.ReportNode(t.Context(), report); len(answer.GetWarnings()) != 1 {
		t.Errorf("from a newer agent: %v, %v", answer, err)
	}
}
