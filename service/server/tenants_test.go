package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/store/bolt"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// The limited callers may use only the namespace "build". The others' secrets are drawn from
// the same few words as the limited callers' guesses, so that many guesses are right in one fleet only.
var (
	otherNamespaces = []string{"merger", "payroll"}
	guessableNames  = []string{"alpha", "beta", "gamma", "delta", "omega", "sigma"}
	guessableLabels = []string{"titan", "atlas"}
)

const tenantNodes = 3

// startTenantFleet fills the CPUs that layout draws, with reservations whose every other property secrets draws.
func startTenantFleet(t *testing.T, layout, secrets *rand.Rand) guarded {
	g := startGuarded(t)
	root := g.rest("root")
	names := secrets.Perm(len(guessableNames))
	for n := range tenantNodes {
		node := fmt.Sprint("n", n)
		root.ok("PUT /v1/nodes/"+node, strings.Replace(fourCPUs, `"machine": {`, `"machine": {"devices": [{"resource": "x.io/gpu", "id": "g"}], `, 1))
		root.ok("PUT /v1/nodes/"+node+"/allocations", fmt.Sprintf(`{"foreignUses": [{"device": {"resource": "x.io/gpu", "id": "g"}, "user": %q, "command": %q, "pid": %d}]}`,
			pick(secrets, "alice", "bob"), pick(secrets, guessableLabels...), 1+secrets.IntN(999)))
		root.ok("PATCH /v1/nodes/"+node, fmt.Sprintf(`{"setLabels": {"host": %q}}`, node))
		for i, cpus := range []string{pick(layout, "0", "1"), pick(layout, "2", "3")} {
			g.rest(pick(secrets, "root", "batch")).ok("POST /v1/reservations", fmt.Sprintf(`{"namespace": %q, "name": %q, "requestId": %[2]q,
				"labels": {"project": %q}, "assignments": [{"node": %q, "cpus": %q}],
				"workload": {"priority": %d, "groups": [{"labels": {"project": %[3]q}, "resources": {"cpu": "1", "memory": "1Gi"}}]}}`,
				pick(secrets, otherNamespaces...), guessableNames[names[2*n+i]], pick(secrets, guessableLabels...), node, cpus, pick(secrets, 0, 9)))
		}
		// These take no space, and some have ended.
		for i := range secrets.IntN(3) {
			route := fmt.Sprintf("/v1/reservations/idle-%d-%d%%s?namespace=%s", n, i, pick(secrets, otherNamespaces...))
			root.ok("POST "+fmt.Sprintf(route, ":observe"), fmt.Sprintf(`{"workload": {"groups": [{"containers": [{}]}]}, "assignments": [{"node": %q}]}`, node))
			if secrets.IntN(3) == 0 {
				root.ok("DELETE "+fmt.Sprintf(route, ""), "")
			}
		}
	}
	root.ok("PUT /v1/quotas/"+pick(secrets, otherNamespaces...), fmt.Sprintf(`{"hard": {"cpu": "%d"}}`, 9+secrets.IntN(9)))
	return g
}

// probingWorkload may look for other namespaces' members in every way that a workload can.
func probingWorkload(random *rand.Rand) string {
	other := pick(random, otherNamespaces...)
	term := fmt.Sprintf(`{"topologyKey": "host", "labelSelector": {"matchLabels": {"project": %q}}%s}`, pick(random, guessableLabels...), pick(random, "",
		`, "namespaces": ["build"]`, `, "namespaces": ["build", "`+other+`"]`, `, "namespaceSelector": {}`,
		`, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "`+other+`"}}`))
	terms := pick(random, `"requiredDuringSchedulingIgnoredDuringExecution": [`+term+`]`,
		`"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": `+term+`}]`)
	rule := pick(random, "", "", `, "affinity": {"podAffinity": {`+terms+`}}`, `, "affinity": {"podAntiAffinity": {`+terms+`}}`,
		`, "topologySpreadConstraints": [{"topologyKey": "host", "maxSkew": 1, "labelSelector": {"matchLabels": {"project": "titan"}}}]`)
	return fmt.Sprintf(`"workload": {"priority": %d, "groups": [{"labels": {"project": "titan"}, "alignment": "single-numa-node", "resources": {"cpu": "%d", "memory": "1Gi"}%s}]}`,
		pick(random, 0, 5), pick(random, 1, 1, 2), rule)
}

func probingCall(random *rand.Rand) (route, body string) {
	namespace := pick(random, "build", "build", pick(random, otherNamespaces...))
	name, node := pick(random, guessableNames...), fmt.Sprint("n", random.IntN(tenantNodes))
	reservation := func(verb string) string { return "/v1/reservations/" + name + verb + "?namespace=" + namespace }
	asked := `"namespace": "build", ` + probingWorkload(random)
	assigned := fmt.Sprintf(`"assignments": [{"node": %q, "cpus": "%d"}]`, node, random.IntN(4))
	call := pick(random, [][2]string{
		{"POST /v1/place", `{"explain": true, "candidates": 3, ` + asked + `}`},
		{"POST /v1/place", `{"preempt": true, ` + asked + `}`},
		{"POST /v1/place", `{"preempt": true, "nodes": ["` + node + `"], ` + asked + `}`},
		{"POST /v1/capacity", `{"by": "node", ` + asked + `}`},
		{"POST /v1/capacity", `{"whatIf": {"without": "host=` + node + `", "add": [{"like": "n0"}]}, ` + asked + `}`},
		{"POST /v1/place", `{"preempt": true, "whatIf": {"without": "host=` + node + `"}, ` + asked + `}`},
		{"GET /v1/reservations?endedSince=2020-01-01T00:00:00Z", ""},
		{"POST /v1/repack", `{` + asked + `}`},
		{"POST /v1/reservations", `{"name": "` + name + `", "requestId": "` + name + `", ` + asked + `}`},
		{"POST /v1/reservations", `{"name": "placed", ` + assigned + `, ` + asked + `}`},
		{"POST /v1/reservations", `{"name": "heir", "replace": [{"namespace": "` + namespace + `", "name": "` + name + `"}], ` + asked + `}`},
		{"POST " + reservation(":observe"), `{` + assigned + `, ` + probingWorkload(random) + `}`},
		{"POST " + reservation(":resize"), `{"counts": {"0": 2}}`},
		{"POST " + reservation(":confirm"), ""},
		{"DELETE " + reservation(""), ""},
		{"GET " + reservation(""), ""},
		{"GET " + reservation("/history"), ""},
		{"GET /v1/reservations?includeEnded=true&labelSelector=" + pick(random, "", "project%3Dtitan"), ""},
		{"GET /v1/reservations?node=" + node, ""},
		{"GET /v1/nodes?full=" + pick(random, "true", "false"), ""},
		{"GET /v1/nodes/" + node + pick(random, "", "/versions", "/changes?fromRevision=1"), ""},
		{"GET " + pick(random, "/v1/status", "/v1/quotas", "/v1/fragmentation", "/metrics"), ""},
		{"GET " + pick(random, "/map", "/line", "/reservations?state=ended&sort=name", "/reservations/merger/"+name, "/teams?resource=x.io/gpu"), ""},
	}...)
	return call[0], call[1]
}

// bookkeeping matches the fields that differ between any two stores, and the revisions, which count everyone's changes.
var bookkeeping = regexp.MustCompile(`"(uid|epoch|\w*[tT]ime|\w*[rR]evision)":"[^"]*",?`)

// pageBookkeeping matches the same in a page, with ages and the server's address.
var pageBookkeeping = regexp.MustCompile(`data-(etag|key)="[^"]*"|revision[ =]\d+|<time.*?</time>|--server \S+`)

func withoutBookkeeping(t *testing.T, r reply) reply {
	r.body = pageBookkeeping.ReplaceAllString(r.body, "")
	var value any
	if json.Unmarshal([]byte(r.body), &value) == nil {
		canonical, err := json.Marshal(value)
		must(t, err)
		r.body = bookkeeping.ReplaceAllString(string(canonical), "")
	}
	return r
}

var endedReservation = regexp.MustCompile(`reservation build/(\w+) was \w+ at `)

// withOwnEndTime names the time in a refusal if it is when that server ended the caller's own reservation.
// The two servers are called one after the other, and so may end it in different seconds. Any other time stays.
func withOwnEndTime(t *testing.T, server rest, r reply) reply {
	if match := endedReservation.FindStringSubmatch(r.body); match != nil {
		var ended struct{ EndTime time.Time }
		must(t, json.Unmarshal([]byte(server.ok("GET /v1/reservations/"+match[1]+"?namespace=build", "")), &ended))
		r.body = strings.Replace(r.body, match[0]+ended.EndTime.UTC().Format(time.RFC3339), match[0]+"its end time", 1)
	}
	return r
}

// watched returns the events up to that of a reservation named "last".
func watched(t *testing.T, r rest) (events []string) {
	response := r.open("GET /v1/watch?fromRevision=0", "")
	defer response.Body.Close()
	for lines := json.NewDecoder(response.Body); ; {
		var line json.RawMessage
		must(t, lines.Decode(&line))
		switch event := withoutBookkeeping(t, reply{body: string(line)}).body; {
		case strings.Contains(event, `"name":"last"`):
			return events
		case !strings.Contains(event, `"type":"bookmark"`):
			events = append(events, event)
		}
	}
}

func TestLimitedCallerCannotTellFleetsApartByOtherNamespaces(t *testing.T) {
	const calls = 150
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			seeded := func(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, stream)) }
			a, b := startTenantFleet(t, seeded(0), seeded(1)), startTenantFleet(t, seeded(0), seeded(2))
			callers := map[string][2]rest{}
			for _, name := range []string{"ci", "carol", "viewer"} {
				callers[name] = [2]rest{a.rest(name), b.rest(name)}
			}
			ask := func(caller, route, body string) (reply, reply) {
				answer := func(server rest) reply {
					return withoutBookkeeping(t, withOwnEndTime(t, server, server.call(route, body)))
				}
				return answer(callers[caller][0]), answer(callers[caller][1])
			}
			if inA, inB := ask("viewer", "GET /v1/reservations", ""); inA == inB {
				t.Fatal("the fleets do not differ even to a caller who may see everything")
			}
			random, answered := seeded(3), 0
			for range calls {
				caller := pick(random, "ci", "carol")
				route, body := probingCall(random)
				inA, inB := ask(caller, route, body)
				if inA != inB {
					t.Fatalf("%s: %s %s\n%v\n%v", caller, route, body, inA, inB)
				}
				if inA.code == http.StatusOK {
					answered++
				}
			}
			if answered < calls/4 {
				t.Errorf("only %d of %d calls were answered, so little was compared", answered, calls)
			}
			ask("ci", "POST /v1/reservations", `{"namespace": "build", "name": "last", "workload": {"groups": [{"containers": [{}]}]}}`)
			if diff := cmp.Diff(watched(t, callers["carol"][0]), watched(t, callers["carol"][1])); diff != "" {
				t.Errorf("the watches differ: %s", diff)
			}
		})
	}
}

func TestLimitedCallerIsOfferedVictimsOfItsOwn(t *testing.T) {
	g := startGuarded(t)
	root := g.rest("root")
	root.ok("PUT /v1/nodes/n1", fourCPUs)
	root.ok("POST /v1/reservations", `{"name": "cheapest", "workload": {"priority": -1, "groups": [{"resources": {"cpu": "2", "memory": "1Gi"}}]}}`)
	root.ok("POST /v1/reservations", `{"name": "own", "namespace": "build", `+job("2")+`}`)
	for caller, want := range map[string]string{"batch": "cheapest", "ci": "own"} {
		got := decode(t, &pb.PlaceResponse{}, g.rest(caller).ok("POST /v1/place",
			`{"namespace": "build", "preempt": true, "workload": {"priority": 1, "groups": [{"resources": {"cpu": "2", "memory": "1Gi"}}]}}`))
		if len(got.GetVictims()) != 1 || got.GetVictims()[0].GetName() != want {
			t.Errorf("%s: got %v, want %s", caller, got.GetVictims(), want)
		}
	}
}

func TestLimitedCallerCannotShutOthersOut(t *testing.T) {
	g := startGuarded(t)
	g.rest("root").ok("PUT /v1/nodes/n1", fourCPUs)
	const ok, forbidden = http.StatusOK, http.StatusForbidden
	for i, tc := range []struct {
		scope string
		want  int
	}{{``, ok}, {`, "namespaces": ["build"]`, ok}, {`, "namespaces": ["build", "default"]`, forbidden}, {`, "namespaceSelector": {}`, forbidden}} {
		affinity := `"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
			{"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": "web"}}` + tc.scope + `}]}}`
		workload := `"workload": {"groups": [{"containers": [{}], ` + affinity + `}]}`
		manifest := strconv.Quote(`{"kind": "Pod", "apiVersion": "v1", "metadata": {"name": "p"}, "spec": {"containers": [{"name": "c"}], ` + affinity + `}}`)
		for _, call := range [][2]string{
			{"POST /v1/reservations?name=workload%d", workload},
			{"POST /v1/reservations?name=manifest%d", `"manifest": ` + manifest},
			{"POST /v1/reservations/observed%d:observe", workload + `, "assignments": [{"node": "n1"}]`},
		} {
			if got := g.rest("ci").call(fmt.Sprintf(call[0], i), `{"namespace": "build", `+call[1]+`}`); got.code != tc.want {
				t.Errorf("%s with %s: got %v, want %d", call[0], tc.scope, got, tc.want)
			}
		}
	}
	g.rest("alice").ok("POST /v1/reservations", `{"name": "web", "workload": {"groups": [{"labels": {"app": "web"}, "containers": [{}]}]}}`)
}

func TestOnlyASchedulersAssignmentsGetPastTheRules(t *testing.T) {
	for name, tc := range map[string]struct {
		bar  func(*testing.T, guarded)
		want string
	}{
		"cordon": {func(_ *testing.T, g guarded) { g.rest("root").ok("PATCH /v1/nodes/n1", `{"cordoned": true}`) }, "CORDONED"},
		"taint": {func(_ *testing.T, g guarded) {
			g.rest("root").ok("PATCH /v1/nodes/n1", `{"setTaints": [{"key": "k", "effect": "NoSchedule"}]}`)
		}, "TAINT"},
		"staleness": {func(t *testing.T, g guarded) {
			root := g.rest("root")
			root.ok("PUT /v1/nodes/n1", `{"reportInterval": "0.01s", `+fourCPUs[1:])
			eventually(t, "the node is stale", func() bool { return decode(t, &pb.Node{}, root.ok("GET /v1/nodes/n1", "")).GetStale() })
		}, "STALE"},
		"paused store": {restoreFromBackup, "PAUSED"},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGuarded(t)
			g.rest("root").ok("PUT /v1/nodes/n1", fourCPUs)
			g.rest("alice").ok("POST /v1/reservations", `{"name": "before", "assignments": [{"node": "n1"}], `+job("1")+`}`)
			tc.bar(t, g)
			request := `{"name": "after", "assignments": [{"node": "n1"}], ` + job("1") + `}`
			if got := g.rest("alice").call("POST /v1/reservations", request); got.code != http.StatusConflict || !strings.Contains(got.body, tc.want) {
				t.Errorf("a user got %v, want %s", got, tc.want)
			}
			g.rest("batch").ok("POST /v1/reservations", request)
		})
	}
}

func TestAgentCanNeitherSpendAQuotaNorTryOutNames(t *testing.T) {
	g := startGuarded(t)
	root, agent := g.rest("root"), g.rest("n1")
	root.ok("PUT /v1/nodes/n2", fourCPUs)
	root.ok("PUT /v1/quotas/build", `{"hard": {"cpu": "2"}}`)
	agent.ok("PUT /v1/nodes/n1", `{"kubelet": {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}, `+fourCPUs[1:])
	root.ok("POST /v1/reservations", `{"name": "real", "namespace": "build", "nodes": ["n1"], `+job("1")+`}`)
	// It invents one pod, and says that the real one has more than it asked for.
	agent.ok("PUT /v1/nodes/n1/allocations", `{"pods": [{"namespace": "build", "name": "invented", "containers": [{"name": "c", "cpus": "3"}]},
		{"namespace": "build", "name": "real", "containers": [{"name": "main", "cpus": "1-2"}]}]}`)
	if got := decode(t, &pb.Node{}, root.ok("GET /v1/nodes/n1", "")).GetMemberCount(); got != 2 {
		t.Errorf("the node has %d members, want both pods", got)
	}
	g.rest("carol").ok("POST /v1/reservations", `{"name": "elsewhere", "namespace": "build", "nodes": ["n2"], `+job("1")+`}`)

	for _, method := range []string{"GET", "DELETE"} {
		live, absent := agent.call(method+" /v1/reservations/elsewhere?namespace=build", ""), agent.call(method+" /v1/reservations/absent?namespace=build", "")
		if live != absent || live.code != http.StatusNotFound {
			t.Errorf("%s: a name in use elsewhere gives %v, and an unused one %v", method, live, absent)
		}
	}
}

// restoreFromBackup restarts a server on a restored copy of its store, which is paused.
func restoreFromBackup(t *testing.T, g guarded) {
	g.Stop()
	old := filepath.Join(t.TempDir(), "old")
	must(t, os.Rename(g.Data(), old))
	from, err := bolt.OpenReadOnly(old)
	must(t, err)
	into, err := bolt.Open(g.Data())
	must(t, err)
	_, err = journal.Restore(t.Context(), from, into, "root")
	must(t, errors.Join(err, from.Close(), into.Close()))
	g.Restart()
}
