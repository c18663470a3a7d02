package server_test

import (
	"strings"
	"testing"
)

func TestAnswersNameNoReservationOfAnotherNamespace(t *testing.T) {
	g := startGuarded(t)
	root, ci := g.rest("root"), g.rest("ci")
	root.ok("PUT /v1/nodes/k", strings.Replace(fourCPUs, "{", `{"kubelet": {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0",
		"topologyManagerPolicy": "single-numa-node"},`, 1))
	root.ok("POST /v1/reservations", `{"name": "secret", "ttl": "600s", "workload": {"groups": [{"resources": {"cpu": "1", "memory": "1Gi"}}]}}`)
	other := `"namespace": "build", "workload": {"groups": [{"resources": {"cpu": "1", "memory": "2Gi"}}]}`
	root.ok("PUT /v1/nodes/d", fourCPUs)
	for _, key := range []string{"secret-2:observe", "mine:observe?namespace=build"} {
		root.ok("POST /v1/reservations/"+key, `{`+job("1")+`, "assignments": [{"node": "d", "cpus": "0"}]}`)
	}
	root.ok("PUT /v1/nodes/m", strings.Replace(fourCPUs, "{", `{"kubelet": {"memoryManagerPolicy": "Static", "topologyManagerPolicy": "restricted",
		"reservedMemory": [{"numaNode": 0, "limits": {"memory": "100Mi"}}]},`, 1))
	root.ok("POST /v1/reservations", `{"name": "secret-3", "nodes": ["m"], "workload": {"groups": [{"resources": {"cpu": "1", "memory": "10Gi"}}]}}`)

	for _, tc := range []struct{ what, route, body string }{
		{"a caveat", "POST /v1/place", `{"nodes": ["k"], ` + other + `}`},
		{"a verdict", "POST /v1/place", `{"nodes": ["m"], "explain": true, ` + other + `}`},
		{"a refusal", "POST /v1/reservations", `{"name": "x", "nodes": ["m"], ` + other + `}`},
		{"a conflict", "GET /v1/reservations?namespace=build", ""},
		{"a past conflict", "GET /v1/reservations/mine/history?namespace=build", ""},
	} {
		if got := ci.call(tc.route, tc.body).body; strings.Contains(got, "secret") || !strings.Contains(got, "a reservation in another namespace") {
			t.Errorf("%s, for a caller kept to one namespace: %s", tc.what, got)
		}
		if got := root.call(tc.route, tc.body).body; !strings.Contains(got, "default/secret") {
			t.Errorf("%s, for an admin: %s", tc.what, got)
		}
	}
}
