package server_test

import (
	"slices"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func TestGangOnOneKubeletSaysWhereOrderMatters(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	r.ok("PUT /v1/nodes/k", strings.Replace(fourCPUs, "{", `{"kubelet": {"cpuManagerPolicy": "static", "reservedSystemCPUs": "3",
		"topologyManagerPolicy": "single-numa-node"},`, 1))
	const order = "the prediction holds if the gang's pods reach this kubelet in the order big/0, small/0"
	for _, tc := range []struct {
		name, small, big, certainty string
		caveats                     []string
	}{
		{"the small pod could take the only NUMA node with two CPUs", "1", "2", "depends-on-timing", []string{order}},
		{"equal pods are interchangeable", "1", "1", "exact", nil},
		{"shared CPU is in nobody's way", "500m", "2", "exact", nil},
	} {
		got := decode(t, &pb.PlaceResponse{}, r.ok("POST /v1/place", `{"workload": {"groups": [
			{"name": "small", "resources": {"cpu": "`+tc.small+`", "memory": "1Gi"}}, {"name": "big", "resources": {"cpu": "`+tc.big+`", "memory": "1Gi"}}]}}`))
		if len(got.GetMembers()) != 2 || slices.ContainsFunc(got.GetMembers(), func(m *pb.Member) bool {
			return m.GetCertainty() != tc.certainty || !slices.Equal(m.GetCaveats(), tc.caveats)
		}) {
			t.Errorf("%s: %v", tc.name, got)
		}
	}
}
