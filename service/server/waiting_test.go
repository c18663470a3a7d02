package server_test

import (
	"strings"
	"testing"
)

func TestEvictionNamesItsWaiterOnlyToThoseWhoMayReadIt(t *testing.T) {
	g := startGuarded(t)
	root := g.rest("root")
	root.ok("PUT /v1/nodes/n1", fourCPUs)
	root.ok("POST /v1/reservations", `{"name": "own", "namespace": "build", `+job("2")+`}`)
	root.ok("POST /v1/reservations", `{"name": "secret", "wait": true, "preempt": true, "workload": {"priority": 1, "groups": [{"count": 2, "resources": {"cpu": "2"}}]}}`)
	for caller, named := range map[string]bool{"batch": true, "ci": false} {
		for _, route := range []string{"/v1/reservations/own?namespace=build", "/v1/reservations/own/history?namespace=build", "/v1/reservations?includeWaiting=true"} {
			if body := g.rest(caller).ok("GET "+route, ""); !strings.Contains(body, "preempted") || strings.Contains(body, "secret") != named {
				t.Errorf("%s reads %s as %s", caller, route, body)
			}
		}
	}
}
