package server_test

import (
	"fmt"
	"net/http"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

func TestAPlanShowsOnlyWhatTheCallerMaySee(t *testing.T) {
	s := startGuarded(t)
	root := s.rest("root")
	root.ok("PUT /v1/nodes/n1", fourCPUs)
	root.ok("POST /v1/reservations", `{"name": "secret", "namespace": "hidden", `+job("1")+`}`)
	root.ok("POST /v1/reservations", `{"name": "shown", "namespace": "build", `+job("1")+`}`)
	for _, tc := range []struct{ caller, node, want string }{
		{"n1", "n1", "2-3[secret shown]"},
		{"carol", "n1", "2-3[shown]"},
		{"n1", "n2", "FORBIDDEN"},
	} {
		stream, err := s.grpc(tc.caller).WatchNode(t.Context(), &pb.WatchNodeRequest{Name: tc.node})
		must(t, err)
		plan, err := stream.Recv()
		got := fmt.Sprint(plan.GetSharedCpus(), convert.Map(plan.GetMembers(), (*pb.PlannedMember).GetName))
		if err != nil {
			got = client.ErrorReason(err).String()
		}
		if got != tc.want {
			t.Errorf("%s watches %s: got %s, want %s", tc.caller, tc.node, got, tc.want)
		}
	}
}

func TestAnNRINodeNeedsASystemCPU(t *testing.T) {
	s := startGuarded(t)
	for _, more := range []string{"", `"systemReserve": {"cpus": "0"}, "kubelet": {}, `} {
		if got := s.rest("n1").call("PUT /v1/nodes/n1", `{"nri": true, `+more+fourCPUs[1:]); got.code != http.StatusBadRequest {
			t.Errorf("with %q: got %v", more, got)
		}
	}
	s.rest("n1").ok("PUT /v1/nodes/n1", `{"nri": true, "systemReserve": {"cpus": "0"}, `+fourCPUs[1:])
}
