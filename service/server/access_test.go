package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/topoplace/topoplace/gen/openapi"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

var callers = map[string]string{
	"root": "role: admin", "viewer": "role: viewer", "batch": "role: scheduler", "ci": "role: scheduler, namespaces: [build]",
	"alice": "role: user", "bob": "role: user", "carol": "role: user, namespaces: [build]", "n1": "role: agent", "gone": "role: none",
}

func tokenOf(name string) string { return "token-for-the-tests-" + name }

func accessFile(without string) string {
	text := "callers:\n"
	for name, rights := range callers {
		if name != without {
			text += fmt.Sprintf("- {name: %s, %s, token: %s}\n", name, rights, tokenOf(name))
		}
	}
	return text
}

// guarded is a server that knows the callers above by their tokens.
type guarded struct {
	*servertest.Server
	t   *testing.T
	dir string
}

func startGuarded(t *testing.T) guarded {
	dir := t.TempDir()
	return guarded{t: t, dir: dir, Server: servertest.Start(t, func(c *server.Config) {
		c.Access = access.Config{AccessFile: replaceFile(t, dir, "access.yaml", accessFile("")), ReloadInterval: 10 * time.Millisecond}
		c.History.BookmarkInterval, c.Profiling = 20*time.Millisecond, true
		c.Extensions = append(c.Extensions, func(*api.Backend) (server.Extension, error) {
			return server.Extension{Pattern: "/scheduling/", Handler: http.NotFoundHandler(), Rule: access.ScheduleAll}, nil
		})
	})}
}

func (g guarded) rest(name string) rest {
	return restOf(g.t, g.Server).with("Authorization", "Bearer "+tokenOf(name))
}

func (g guarded) grpc(name string) *client.Client {
	return g.Dial(client.Options{TokenFile: replaceFile(g.t, g.dir, name, tokenOf(name))})
}

// admitted says who, besides root, gets past the role check. It is written apart
// from the server's own table, so that opening a call takes two deliberate edits.
var admitted = map[string]string{
	"ReportNode Heartbeat ReportAllocations":                                            "n1",
	"UpdateNode DeleteNode Import SetQuota DeleteQuota Backup Resume GET_/debug/pprof/": "",
	"DrainNode ApplyRepack CancelRepack":                                                "",
	"PlanDrain ListRepacks":                                                             "viewer batch alice bob",
	"GetNode GetReservation ListReservations Watch WatchNode GetStatus":                 "viewer batch ci carol alice bob n1",
	"ListNodes ListNodeVersions CompareNodeVersions GetReservationHistory":              "viewer batch ci carol alice bob",
	"Place GetCapacity GetFragmentation ListQuotas GetUsage":                            "viewer batch ci carol alice bob",
	"GET_/ GET_/line GET_/teams GET_/teams/usage.csv GET_/reservations":                 "viewer batch ci carol alice bob",
	"GET_/nodes GET_/nodes/n1 GET_/maintenance":                                         "viewer batch alice bob",
	"PlanRepack GET_/map POST_/try GET_/nothing GET_/metrics":                           "viewer batch alice bob",
	"Reserve Confirm Renew Resize":                                                      "batch ci carol alice bob",
	"Release":                                                                           "batch ci carol alice bob n1",
	"Observe":                                                                           "batch ci",
	"GET_/openapi.json":                                                                 "viewer batch ci carol alice bob n1",
	"POST_/scheduling/filter":                                                           "batch",
}

func checkVerdict(t *testing.T, call, via, caller string, got pb.ErrorReason) {
	t.Helper()
	want := "no entry in the test's table"
	for calls, names := range admitted {
		switch {
		case !slices.Contains(strings.Fields(calls), call):
		case callers[caller] == "":
			want = pb.ErrorReason_UNAUTHENTICATED.String()
		case caller == "root" || slices.Contains(strings.Fields(names), caller):
			want = "admitted"
		default:
			want = pb.ErrorReason_FORBIDDEN.String()
		}
	}
	verdict := "admitted"
	if got == pb.ErrorReason_UNAUTHENTICATED || got == pb.ErrorReason_FORBIDDEN {
		verdict = got.String()
	}
	if verdict != want || got == pb.ErrorReason_INTERNAL {
		t.Errorf("%s by %q over %s: got %s (%v), want %s", call, caller, via, verdict, got, want)
	}
}

func everyCaller() []string {
	names := []string{"", "stranger"}
	for name := range callers {
		names = append(names, name)
	}
	return names
}

func TestEveryRPCIsUnderThePolicy(t *testing.T) {
	s := startGuarded(t)
	methods := pb.File_topoplace_v1_service_proto.Services().Get(0).Methods()
	for _, caller := range everyCaller() {
		conn := s.Client.Conn()
		if caller != "" {
			conn = s.grpc(caller).Conn()
		}
		for i := range methods.Len() {
			checkVerdict(t, string(methods.Get(i).Name()), "gRPC", caller, client.ErrorReason(firstAnswer(t.Context(), conn, methods.Get(i))))
		}
	}
}

// firstAnswer calls any RPC, with a name and a namespace that every caller may use.
func firstAnswer(ctx context.Context, conn *grpc.ClientConn, method protoreflect.MethodDescriptor) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := dynamicpb.NewMessage(method.Input())
	for name, value := range map[protoreflect.Name]string{"name": "n1", "namespace": "build"} {
		if field := method.Input().Fields().ByName(name); field != nil {
			request.Set(field, protoreflect.ValueOfString(value))
		}
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err != nil {
		return err
	}
	_ = stream.SendMsg(request) // A refusal comes from RecvMsg.
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}

// routes returns the RPC behind each route in the OpenAPI document, and the pages beside them.
func routes(t *testing.T) map[string]string {
	var document struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	must(t, json.Unmarshal(openapi.JSON, &document))
	all := map[string]string{}
	for path, operations := range document.Paths {
		if strings.HasPrefix(path, "/v1/reservations") {
			path += "?namespace=build"
		}
		for method, operation := range operations {
			route := strings.ToUpper(method) + " " + strings.NewReplacer("{name}", "n1", "{namespace}", "build").Replace(path)
			all[route] = strings.TrimPrefix(operation.OperationID, "PlacementService_")
		}
	}
	if want := pb.File_topoplace_v1_service_proto.Services().Get(0).Methods().Len(); len(all) != want {
		t.Fatalf("%d routes for %d RPCs", len(all), want)
	}
	for calls := range admitted {
		for call := range strings.FieldsSeq(calls) {
			if strings.Contains(call, "/") {
				all[strings.Replace(call, "_", " ", 1)] = call
			}
		}
	}
	return all
}

// reasonOf does not wait for the end of a stream.
func (r rest) reasonOf(route string) pb.ErrorReason {
	r.t.Helper()
	response := r.open(route, "")
	response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return pb.ErrorReason_ERROR_REASON_UNSPECIFIED
	}
	return r.call(route, "").reason()
}

func TestEveryRouteIsUnderThePolicy(t *testing.T) {
	s := startGuarded(t)
	for _, caller := range everyCaller() {
		r := restOf(t, s.Server)
		if caller != "" {
			r = s.rest(caller)
		}
		for route, call := range routes(t) {
			checkVerdict(t, call, "HTTP", caller, r.reasonOf(route))
		}
	}
}

func TestEveryRouteRefusesOtherSites(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	for route := range routes(t) {
		for header, value := range map[string]string{"Origin": "https://other.example", "Host": "other.example", "Sec-Fetch-Site": "cross-site"} {
			if got := r.with(header, value).reasonOf(route); got != pb.ErrorReason_FORBIDDEN {
				t.Errorf("%s with %s %s: %v", route, header, value, got)
			}
		}
	}
}

func TestOnlyProbesNeedNoCredentials(t *testing.T) {
	s := startGuarded(t)
	restOf(t, s.Server).ok("GET /healthz", "")
	restOf(t, s.Server).ok("GET /readyz", "")
	health, err := grpc_health_v1.NewHealthClient(s.Client.Conn()).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("health: %v, %v", health, err)
	}
	for c, want := range map[*client.Client]bool{s.Client: false, s.grpc("viewer"): true} {
		stream, err := grpc_reflection_v1.NewServerReflectionClient(c.Conn()).ServerReflectionInfo(t.Context())
		must(t, err)
		_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
		answer, err := stream.Recv()
		if listed := strings.Contains(answer.String(), "PlacementService"); listed != want {
			t.Errorf("reflection: got %v, %v; want listed %v", answer, err, want)
		}
	}
}

func TestCallersKeepToTheirOwn(t *testing.T) {
	s := startGuarded(t)
	s.rest("n1").ok("PUT /v1/nodes/n1", fourCPUs)
	s.rest("root").ok("PUT /v1/nodes/n2", fourCPUs)
	reserve := func(name, more string) string { return `{"name": "` + name + `", ` + more + job("1") + `}` }
	const post, ok, forbidden = "POST /v1/reservations", http.StatusOK, http.StatusForbidden
	for _, step := range []struct {
		caller, route, body string
		want                int
	}{
		{"n1", "PUT /v1/nodes/n2", fourCPUs, forbidden},
		{"n1", "POST /v1/nodes/n2:heartbeat", "", forbidden},
		{"n1", "PUT /v1/nodes/n2/allocations", "", forbidden},
		{"n1", "GET /v1/nodes/n2", "", forbidden},
		{"alice", post, reserve("here", `"source": "run", "nodes": ["n1"], `), ok},
		{"alice", post, reserve("there", `"source": "run", "nodes": ["n2"], `), ok},
		{"alice", post, reserve("plain", `"nodes": ["n1"], "ttl": "60s", `), ok},
		{"bob", post, reserve("plain", ""), forbidden},
		{"bob", post, reserve("mine", `"replace": [{"namespace": "default", "name": "plain"}], `), forbidden},
		{"bob", "POST /v1/reservations/plain:confirm", "", forbidden},
		{"bob", "POST /v1/reservations/plain:renew", "", forbidden},
		{"bob", "POST /v1/reservations/plain:resize", `{"counts": {"0": 2}}`, forbidden},
		{"bob", "DELETE /v1/reservations/plain", "", forbidden},
		{"bob", "GET /v1/reservations/plain", "", ok},
		{"ci", post, reserve("x", ""), forbidden},
		{"ci", post, `{"manifest": "{kind: Pod, apiVersion: v1, metadata: {name: x, namespace: other}, spec: {containers: [{name: c}]}}"}`, forbidden},
		{"ci", post, reserve("x", `"namespace": "build", "replace": [{"namespace": "default", "name": "plain"}], `), forbidden},
		{"ci", "GET /v1/reservations/plain", "", forbidden},
		{"ci", "GET /v1/reservations/plain/history", "", forbidden},
		{"ci", "DELETE /v1/reservations/plain", "", forbidden},
		{"ci", post, reserve("x", `"namespace": "build", `), ok},
		{"n1", "GET /v1/reservations/there", "", http.StatusNotFound},
		{"n1", "DELETE /v1/reservations/there", "", http.StatusNotFound},
		{"n1", "DELETE /v1/reservations/plain", "", forbidden},
		{"n1", "DELETE /v1/reservations/here", "", ok},
		{"alice", "DELETE /v1/reservations/plain", "", ok},
		{"batch", "DELETE /v1/reservations/there", "", ok},
	} {
		if got := s.rest(step.caller).call(step.route, step.body); got.code != step.want {
			t.Errorf("%s: %s %.60s: got %v, want %d", step.caller, step.route, step.body, got, step.want)
		}
	}
	events := decode(t, &pb.GetReservationHistoryResponse{}, s.rest("viewer").ok("GET /v1/reservations/here/history", "")).GetEvents()
	if len(events) != 2 || events[0].GetActor() != "alice" || events[1].GetActor() != "n1" {
		t.Errorf("the changes do not record who made them: %v", events)
	}
}

func TestReadsShowOnlyWhatTheCallerMaySee(t *testing.T) {
	s := startGuarded(t)
	root := s.rest("root")
	root.ok("PUT /v1/nodes/n1", fourCPUs)
	root.ok("PUT /v1/nodes/hidden", fourCPUs)
	root.ok("PUT /v1/quotas/hidden", `{"hard": {"cpu": "9"}}`)
	root.ok("POST /v1/reservations", `{"name": "secret", "namespace": "hidden", "nodes": ["hidden"], `+job("1")+`}`)
	root.ok("POST /v1/reservations", `{"name": "shown", "namespace": "build", "nodes": ["n1"], `+job("1")+`}`)
	for _, route := range []string{"GET /v1/reservations", "GET /v1/nodes/hidden", "GET /v1/nodes?full=true", "GET /v1/quotas", "GET /v1/usage"} {
		leaks := func(caller string) bool {
			return strings.Contains(strings.ReplaceAll(s.rest(caller).ok(route, ""), " ", ""), `"namespace":"hidden"`)
		}
		if leaks("ci") || !leaks("viewer") {
			t.Errorf("%s: another namespace is shown to ci, or not to a viewer", route)
		}
	}
	if got := s.rest("n1").ok("GET /v1/reservations", ""); strings.Contains(got, "secret") || !strings.Contains(got, "shown") {
		t.Errorf("an agent lists %s", got)
	}
	for caller, want := range map[string]string{"ci": "n1 hidden shown", "n1": "n1 shown"} {
		stream, err := s.grpc(caller).Watch(t.Context(), &pb.WatchRequest{FromRevision: new(int64(0))})
		must(t, err)
		seen := ""
		for !strings.HasSuffix(seen, "shown") {
			e, err := stream.Recv()
			must(t, err)
			seen += " " + e.GetNode().GetName() + e.GetQuota().GetNamespace() + e.GetReservation().GetName()
		}
		if got := strings.Join(strings.Fields(seen), " "); got != want {
			t.Errorf("%s watches %q, want %q", caller, got, want)
		}
	}
}

func TestWatchEndsWithItsToken(t *testing.T) {
	s := startGuarded(t)
	stream, err := s.grpc("viewer").Watch(t.Context(), &pb.WatchRequest{})
	must(t, err)
	_, err = stream.Recv()
	must(t, err)
	replaceFile(t, s.dir, "access.yaml", accessFile("viewer"))
	eventually(t, "the watch ends", func() bool { _, err = stream.Recv(); return err != nil })
	if client.ErrorReason(err) != pb.ErrorReason_UNAUTHENTICATED {
		t.Errorf("got %v", err)
	}
}
