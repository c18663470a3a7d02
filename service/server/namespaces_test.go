package server_test

import (
	"strconv"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func TestReplaceStaysInTheRequestsNamespace(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	r.ok("PUT /v1/nodes/n", fourCPUs)
	r.ok("POST /v1/reservations", `{"name": "old", `+job("1")+`}`)
	r.ok("POST /v1/reservations", `{"name": "old", "namespace": "lab", `+job("1")+`}`)
	r.ok("POST /v1/reservations", `{"name": "new", "namespace": "lab", "replace": [{"name": "old"}], `+job("1")+`}`)
	for namespace, want := range map[string]string{"default": "active", "lab": "replaced"} {
		if got := decode(t, &pb.Reservation{}, r.ok("GET /v1/reservations/old?namespace="+namespace, "")).GetState(); got != want {
			t.Errorf("%s/old is %s, want %s", namespace, got, want)
		}
	}
}

func TestExactSlotsCountTheQuota(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	r.ok("PUT /v1/nodes/n", fourCPUs)
	r.ok("PUT /v1/quotas/default", `{"hard": {"cpu": "2500m"}}`)
	for left := int32(2); left >= 0; left-- {
		got := decode(t, &pb.GetCapacityResponse{}, r.ok("POST /v1/capacity", `{`+job("1")+`}`))
		if got.GetSlots() != left || !got.GetExact() || got.GetFragmented() != 0 || len(got.GetWarnings()) != 1 {
			t.Errorf("want %d exact slots and a warning: %v", left, got)
		}
		if err := r.call("POST /v1/reservations", `{"name": "j`+strconv.Itoa(int(left))+`", `+job("1")+`}`).err(); (err == nil) != (left > 0) {
			t.Errorf("with %d slots, Reserve gives %v", left, err)
		}
	}
	if got := decode(t, &pb.GetCapacityResponse{}, r.ok("POST /v1/capacity", `{"namespace": "lab", `+job("1")+`}`)); got.GetSlots() != 2 {
		t.Errorf("another namespace has %v", got)
	}
}

func TestRequestsThatWouldMeanNothingAreRefused(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	for _, tc := range []struct{ route, body, want string }{
		{"PUT /v1/quotas/lab", `{"hard": {"requests.nvidia.com/gpu": "4"}}`, `leave out "requests."`},
		{"PUT /v1/quotas/lab", `{"hard": {"limits.nvidia.com/gpu": "4"}}`, `leave out "limits."`},
		{"POST /v1/capacity", `{"workload": {"groups": [{"count": 0, "resources": {"cpu": "1"}}]}}`, "count of zero"},
		{"POST /v1/reservations", `{"name": "j", "ttl": "5m", ` + job("1") + `}`, "in seconds"},
	} {
		if got := r.call(tc.route, tc.body); got.reason() != pb.ErrorReason_INVALID_FIELD || !strings.Contains(got.err().Error(), tc.want) {
			t.Errorf("%s: got %s, want %s", tc.body, got.body, tc.want)
		}
	}
}
