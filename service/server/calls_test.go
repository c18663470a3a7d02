package server_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func TestPlaceExplainsAndRanks(t *testing.T) {
	_, r := oneNode(t)
	r.ok("PUT /v1/nodes/n2", fourCPUs)
	r.ok("PUT /v1/nodes/n3", fourCPUs)
	r.ok("PATCH /v1/nodes/n1", `{"cordoned": true}`)
	answer := decode(t, &pb.PlaceResponse{}, r.ok("POST /v1/place", `{"explain": true, "candidates": 5, "nodes": ["n1", "n3"], `+job("2")+`}`))
	var got []string
	for _, n := range answer.GetNodes() {
		got = append(got, fmt.Sprint(n.GetName(), " ", n.GetFits(), " ", n.GetReason()))
	}
	if want := "[n1 false CORDONED n3 true ]"; fmt.Sprint(got) != want || len(answer.GetCandidates()) != 1 || answer.GetMembers()[0].GetNode() != "n3" {
		t.Errorf("got %v, want verdicts %s and n3 alone as a candidate", answer, want)
	}
}

func TestPlaceAsIfUnderAKubelet(t *testing.T) {
	_, r := oneNode(t)
	r.ok("POST /v1/reservations", `{"name": "a", `+job("2")+`}`)
	r.ok("POST /v1/reservations", `{"name": "b", `+job("2")+`}`)
	request := func(reserved, cpus string) string {
		return `{"explain": true, "whatIfKubelet": {"cpuManagerPolicy": "static", "topologyManagerPolicy": "single-numa-node",
			"reservedSystemCPUs": "` + reserved + `"}, "workload": {"groups": [{"resources": {"cpu": "` + cpus + `", "memory": "1Gi"}}]}}`
	}
	if got := decode(t, &pb.PlaceResponse{}, r.ok("POST /v1/place", request("0", "2"))); !got.GetFits() || got.GetMembers()[0].GetCpus() != "2-3" {
		t.Errorf("as if empty: %v", got)
	}
	if got := decode(t, &pb.PlaceResponse{}, r.ok("POST /v1/place", request("0", "3"))); got.GetNodes()[0].GetKubeletReason() != "TopologyAffinityError" {
		t.Errorf("across NUMA nodes: %v", got)
	}
	if got := r.call("POST /v1/place", request("99", "1")); got.reason() != pb.ErrorReason_INVALID_FIELD || !strings.Contains(got.body, "whatIfKubelet") {
		t.Errorf("settings that no kubelet starts with: %v", got)
	}
}

func TestManifestNamesTheReservation(t *testing.T) {
	_, r := oneNode(t)
	const pod = "kind: Pod\napiVersion: v1\nmetadata: {name: web, namespace: shop}\nspec: {nodeSelctor: {a: b}, containers: [{name: c}]}"
	got := decode(t, &pb.Reservation{}, r.ok("POST /v1/reservations", `{"manifest": `+strconv.Quote(pod)+`}`))
	if got.GetName() != "web" || got.GetNamespace() != "shop" || !strings.Contains(fmt.Sprint(got.GetWarnings()), "nodeSelctor") {
		t.Errorf("got %v", got)
	}
}

func TestImportTwiceChangesNothing(t *testing.T) {
	_, r := oneNode(t)
	dump := `{"manifest": ` + strconv.Quote(`
{kind: Node, apiVersion: v1, metadata: {name: k1}, status: {allocatable: {cpu: 8, memory: 8Gi, pods: 10}}}
---
{kind: Pod, apiVersion: v1, metadata: {name: p}, spec: {nodeName: k1, containers: [{name: c, resources: {requests: {cpu: 3}}}]}}`) + `}`
	first := decode(t, &pb.ImportResponse{}, r.ok("POST /v1/import", dump))
	second := decode(t, &pb.ImportResponse{}, r.ok("POST /v1/import", dump))
	if first.GetPods().GetAdded() != 1 || second.GetPods().GetUnchanged() != 1 || second.GetRevision() != first.GetRevision() {
		t.Errorf("got %v, then %v", first, second)
	}
	if node := decode(t, &pb.Node{}, r.ok("GET /v1/nodes/k1", "")); node.GetKind() != "totals" || node.GetFree()["cpu"] != "5" {
		t.Errorf("got %v", node)
	}
}

func TestCapacityFragmentationAndRepacking(t *testing.T) {
	_, r := oneNode(t)
	r.ok("POST /v1/reservations", `{"name": "a", "assignments": [{"node": "n1", "cpus": "0"}], `+job("1")+`}`)
	r.ok("POST /v1/reservations", `{"name": "b", "assignments": [{"node": "n1", "cpus": "2"}], `+job("1")+`}`)
	slots := decode(t, &pb.GetCapacityResponse{}, r.ok("POST /v1/capacity", `{"by": "rack", `+job("2")+`}`))
	if got := fmt.Sprintln(slots.GetSlots(), slots.GetSlotsByTotals(), slots.GetExact(), slots.GetDomains()[0].GetName()); got != "0 1 true r1\n" {
		t.Errorf("capacity: %v", slots)
	}
	plan := decode(t, &pb.PlanRepackResponse{}, r.ok("POST /v1/repack", `{`+job("2")+`}`))
	if !plan.GetComplete() || len(plan.GetMoves()) != 1 || plan.GetMoves()[0].GetReservation().GetUid() == "" {
		t.Errorf("plan: %v", plan)
	}
	r.ok("PUT /v1/nodes/n2", fourCPUs)
	first := decode(t, &pb.GetFragmentationResponse{}, r.ok("GET /v1/fragmentation?pageSize=1", ""))
	last := decode(t, &pb.GetFragmentationResponse{}, r.ok("GET /v1/fragmentation?pageSize=1&pageToken="+first.GetNextPageToken(), ""))
	if first.GetTotal()[0].GetFree() != "6" || first.GetNodes()[0].GetName() != "n1" || last.GetNodes()[0].GetName() != "n2" || last.GetNextPageToken() != "" {
		t.Errorf("fragmentation: %v, then %v", first, last)
	}
}

func TestObserveKeepsTheReservationsWorkload(t *testing.T) {
	_, r := oneNode(t)
	r.ok("POST /v1/reservations", `{"name": "a", "ttl": "60s", `+job("1")+`}`)
	got := decode(t, &pb.Reservation{}, r.ok("POST /v1/reservations/a:observe", `{"assignments": [{"node": "n1", "cpus": "3"}]}`))
	if got.GetState() != "active" || got.GetMembers()[0].GetCpus() != "3" {
		t.Errorf("got %v", got)
	}
}

func TestPreemptNamesVictimsThatReserveReplaces(t *testing.T) {
	s := startGuarded(t)
	r := s.rest("root")
	r.ok("PUT /v1/nodes/n1", fourCPUs)
	r.ok("POST /v1/reservations", `{"name": "a", `+job("2")+`}`)
	r.ok("POST /v1/reservations", `{"name": "b", `+job("2")+`}`)
	urgent := `"namespace": "build", ` + strings.Replace(job("2"), `{"groups"`, `{"priority": 5, "groups"`, 1)
	if got := decode(t, &pb.PlaceResponse{}, s.rest("ci").ok("POST /v1/place", `{"preempt": true, `+urgent+`}`)); len(got.GetVictims()) > 0 {
		t.Errorf("ci is told of another namespace's reservations: %v", got)
	}
	answer := decode(t, &pb.PlaceResponse{}, r.ok("POST /v1/place", `{"preempt": true, `+urgent+`}`))
	if answer.GetFits() || len(answer.GetVictims()) != 1 {
		t.Fatalf("got %v", answer)
	}
	request := decode(t, &pb.ReserveRequest{}, `{"name": "c", `+urgent+`}`)
	request.Replace = answer.GetVictims()
	_, err := s.grpc("root").Reserve(t.Context(), request)
	must(t, err)
	if got := decode(t, &pb.Reservation{}, r.ok("GET /v1/reservations/"+request.GetReplace()[0].GetName(), "")); got.GetState() != "replaced" {
		t.Errorf("the victim is %v", got)
	}
}

func TestResizeReplacesAndGrows(t *testing.T) {
	_, r := oneNode(t)
	r.ok("POST /v1/reservations", `{"name": "a", `+job("1")+`}`)
	r.ok("PUT /v1/nodes/n2", fourCPUs)
	moved := decode(t, &pb.Reservation{}, r.ok("POST /v1/reservations/a:resize", `{"replace": [{"index": 0}], "requestId": "r"}`))
	grown := decode(t, &pb.Reservation{}, r.ok("POST /v1/reservations/a:resize", `{"counts": {"0": 3}}`))
	if moved.GetMembers()[0].GetNode() != "n2" || len(grown.GetMembers()) != 3 || grown.GetWorkload().GetGroups()[0].GetCount() != 3 {
		t.Errorf("got %v, then %v", moved, grown)
	}
}

func TestNodeHistory(t *testing.T) {
	_, r := oneNode(t)
	before := strconv.FormatInt(decode(t, &pb.Node{}, r.ok("GET /v1/nodes/n1", "")).GetRevision(), 10)
	r.ok("PATCH /v1/nodes/n1", `{"setLabels": {"rack": "r2"}, "ifRevision": "`+before+`"}`)
	past := decode(t, &pb.Node{}, r.ok("GET /v1/nodes/n1?revision="+before, ""))
	versions := decode(t, &pb.ListNodeVersionsResponse{}, r.ok("GET /v1/nodes/n1/versions", ""))
	changes := decode(t, &pb.CompareNodeVersionsResponse{}, r.ok("GET /v1/nodes/n1/changes?fromRevision="+before, ""))
	if past.GetLabels()["rack"] != "r1" || len(versions.GetVersions()) != 2 || changes.GetChanges()[0].GetAfter() != "r2" {
		t.Errorf("got %v\n%v\n%v", past, versions, changes)
	}
}

func TestMetrics(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	before := r.ok("GET /metrics", "")
	r.ok("PUT /v1/nodes/n1", fourCPUs)
	r.ok("POST /v1/reservations", `{"name": "a", `+job("1")+`}`)
	r.call("POST /v1/reservations", `{"name": "b", `+job("3")+`}`)
	r.call("GET /v1/made-up-by-a-caller", "")
	r.call("GET /made-up-page", "")
	r.call("GET /v1/nodes/made-up-node", "")
	text := r.ok("GET /metrics", "")
	for _, want := range []string{
		`topoplace_request_duration_seconds_count{method="Reserve"} 2`,
		`topoplace_request_errors_total{method="Reserve",reason="NO_FIT"} 1`,
		`topoplace_refusals_total{cause="ALIGNMENT"} 1`,
		`topoplace_resource_allocated{resource="cpu"} 1`,
		`topoplace_resource_free{resource="cpu"} 3`,
		`topoplace_resource_stranded{resource="cpu"} 0`,
		`topoplace_nodes{state="ready"} 1`,
		`topoplace_reservations{state="active"} 1`,
		`topoplace_predictions_total{outcome="exact"} 0`,
		`topoplace_ready 1`,
		`topoplace_revision 2`,
		`topoplace_commit_failures_total 0`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("no line %s", want)
		}
	}
	// The report and the reservation were each a commit, so these have risen by two.
	for _, name := range []string{"topoplace_commit_duration_seconds_count", "topoplace_committed_changes_total"} {
		if rise := metricValue(t, text, name) - metricValue(t, before, name); rise != 2 {
			t.Errorf("%s rose by %v, want 2", name, rise)
		}
	}
	if strings.Contains(text, "made-up") {
		t.Errorf("a caller made a series:\n%s", text)
	}
}

func TestMetricsCountACheckpointsPause(t *testing.T) {
	const pauses, changesPerCheckpoint = "topoplace_maintenance_pause_seconds_count", 256
	_, r := oneNode(t)
	if got := metricValue(t, r.ok("GET /metrics", ""), pauses); got != 0 {
		t.Errorf("%v pauses before any checkpoint", got)
	}
	// The checkpoint comes between two commits, so it is over by the last reply.
	for range changesPerCheckpoint/2 + 1 {
		r.ok("POST /v1/reservations", `{"name": "a", `+job("1")+`}`)
		r.ok("DELETE /v1/reservations/a", "")
	}
	if got := metricValue(t, r.ok("GET /metrics", ""), pauses); got != 1 {
		t.Errorf("%v pauses after one checkpoint", got)
	}
}

func metricValue(t *testing.T, page, name string) float64 {
	t.Helper()
	found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(page)
	if found == nil {
		t.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	must(t, err)
	return value
}

func TestMetricsKeepToFewResources(t *testing.T) {
	_, r := oneNode(t)
	var devices []string
	for i := range 100 {
		devices = append(devices, fmt.Sprintf(`{"resource": "a.io/kind%d", "id": "d"}`, i))
	}
	r.ok("PUT /v1/nodes/n1", strings.Replace(fourCPUs, `"machine": {`, `"machine": {"devices": [`+strings.Join(devices, ",")+`],`, 1))
	text := r.ok("GET /metrics", "")
	if n := strings.Count(text, "topoplace_resource_free{"); n != 32 || !strings.Contains(text, `topoplace_resource_free{resource="cpu"}`) {
		t.Errorf("%d series, want 32 with cpu among them", n)
	}
}
