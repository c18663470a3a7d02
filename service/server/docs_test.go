package server_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// Callers program against these lists, so none may grow without its page.
func TestManualListsEveryRPCReasonAndMetric(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/api.md")
	must(t, err)
	metrics, err := os.ReadFile("../../docs/reference/metrics.md")
	must(t, err)
	var want []string
	methods := pb.File_topoplace_v1_service_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		want = append(want, "| "+string(methods.Get(i).Name())+" |")
	}
	for reason, number := range pb.ErrorReason_value {
		if number != 0 {
			want = append(want, "| `"+reason+"` |")
		}
	}
	_, r := oneNode(t)
	r.call("POST /v1/reservations", `{"name": "a", `+job("9")+`}`)
	for _, metric := range regexp.MustCompile(`# TYPE (topoplace_\w+)`).FindAllStringSubmatch(r.ok("GET /metrics", ""), -1) {
		want = append(want, "`"+metric[1]+"`")
	}
	for _, entry := range want {
		if !strings.Contains(string(page)+string(metrics), entry) {
			t.Errorf("neither api.md nor metrics.md in docs/reference has %s", entry)
		}
	}
}
