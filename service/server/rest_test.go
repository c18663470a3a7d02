package server_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server/middleware"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func oneNode(t testing.TB) (*servertest.Server, rest) {
	s := servertest.Start(t)
	r := restOf(t, s)
	r.ok("PUT /v1/nodes/n1", fourCPUs)
	return s, r
}

func TestReservationsLifeOverREST(t *testing.T) {
	s, r := oneNode(t)
	const name = "my job é%?"
	route := "/v1/reservations/" + url.PathEscape(name)
	held := decode(t, &pb.Reservation{}, r.ok("POST /v1/reservations?namespace=lab", `{"name": "`+name+`", "ttl": "60s", `+job("2")+`}`))
	if held.GetState() != "held" || held.GetNamespace() != "lab" || held.GetExpireTime() == nil || held.GetMembers()[0].GetContainers()[0].GetCpus() != "0-1" {
		t.Fatalf("got %v", held)
	}
	r.ok("POST "+route+":renew", `{"namespace": "lab"}`)
	r.ok("POST "+route+":confirm?namespace=lab&uid="+held.GetUid(), "")
	s.Restart()
	r.client.CloseIdleConnections()

	node := decode(t, &pb.Node{}, r.ok("GET /v1/nodes/n1", ""))
	if got := fmt.Sprintln(node.GetFree()["cpu"], node.GetNuma()[0].GetFree()["cpu"], node.GetNuma()[1].GetFreeCpus(), node.GetMembers()[0].GetName()); got != "2 0 2-3 "+name+"\n" {
		t.Errorf("after a restart the node has %s", got)
	}
	r.ok("DELETE "+route+"?namespace=lab", "")
	var causes []string
	for _, e := range decode(t, &pb.GetReservationHistoryResponse{}, r.ok("GET "+route+"/history?namespace=lab", "")).GetEvents() {
		causes = append(causes, e.GetCause()+" by "+e.GetActor())
	}
	if want := []string{"reserved by anonymous", "confirmed by anonymous", "released by anonymous"}; !slices.Equal(causes, want) {
		t.Errorf("history %q, want %q", causes, want)
	}
}

func TestErrorsOverREST(t *testing.T) {
	_, r := oneNode(t)
	r.ok("POST /v1/reservations", `{"name": "a", `+job("1")+`}`)
	r.ok("PUT /v1/quotas/small", `{"hard": {"cpu": "0"}}`)
	const place, reserve = "POST /v1/place", "POST /v1/reservations"
	for _, tc := range []struct{ route, body, want string }{
		{reserve, `{"name": "b", ` + job("3") + `}`, "409 NO_FIT"},
		{reserve, `{"name": "b", "namespace": "small", ` + job("1") + `}`, "409 QUOTA_EXCEEDED"},
		{reserve, `{"name": "a", ` + job("2") + `}`, "409 NAME_TAKEN"},
		{reserve, `{` + job("1") + `}`, "400 INVALID_FIELD name"},
		{reserve, `{"name": "a/b", ` + job("1") + `}`, "400 INVALID_FIELD name"},
		{reserve, `{"name": "b", "ttl": "0s", ` + job("1") + `}`, "400 INVALID_FIELD ttl"},
		{reserve, `{"name": "b", "ttl": "soon", ` + job("1") + `}`, "400 INVALID_FIELD ttl"},
		{reserve, `{"name": "b", "source": "kubernetes", ` + job("1") + `}`, "400 INVALID_FIELD source"},
		{place, `{` + job("four") + `}`, "400 INVALID_FIELD workload.groups[0].resources.cpu"},
		{place, `{"workload": {"groups": [{}, {"resources": {"é": "1", "cpu": 4}}]}}`, "400 INVALID_FIELD workload.groups[1].resources.cpu"},
		{place, "{\n\"workload\": {\"groups\": [{\"cuont\": 1}]}}", "400 INVALID_FIELD workload.groups[0].cuont"},
		{place, `{"manifest": "kind: Pod", ` + job("1") + `}`, "400 INVALID_FIELD manifest"},
		{place, `{}`, "400 INVALID_FIELD workload"},
		{place, `{"workload": `, "400 INVALID_FIELD"},
		{place, `{} {}`, "400 INVALID_FIELD"},
		{place, `{"workload": {"groups": [{"count": 99999, "resources": {"cpu": "1"}}]}}`, "429 TOO_LARGE workload.groups[0].count"},
		{place, `{"manifest": "` + strings.Repeat("x", middleware.MaxRequestBytes) + `"}`, "429 TOO_LARGE request bytes"},
		{place, `{"nodes": [` + strings.Repeat(`"",`, middleware.MaxRequestElements) + `""]}`, "429 TOO_LARGE request elements"},
		{"PUT /v1/nodes/n1", `{"name": "n2"}`, "400 INVALID_FIELD name"},
		{"PATCH /v1/nodes/n1", `{"cordoned": true, "ifRevision": "999"}`, "409 GUARD_MISMATCH"},
		{"DELETE /v1/nodes/n1", "", "409 NODE_IN_USE"},
		{"DELETE /v1/reservations/a?uid=other", "", "409 GUARD_MISMATCH"},
		{"DELETE /v1/reservations/a?namspace=x", "", "400 INVALID_FIELD namspace"},
		{"GET /v1/nodes?pageSize=many", "", "400 INVALID_FIELD pageSize"},
		{"GET /v1/nodes?labelSelector=a+in", "", "400 INVALID_FIELD labelSelector"},
		{"GET /v1/nodes/%ff", "", "400 INVALID_FIELD name"},
		{"GET /v1/nodes/n1%2Fversions", "", "400 INVALID_FIELD name"},
		{"GET /v1/nodes/absent", "", "404 NOT_FOUND"},
		{"GET /v1/watch?fromRevision=999", "", "400 COMPACTED"},
		{"GET /v1/watch?epoch=other", "", "400 WRONG_EPOCH"},
		{"GET /v1/watch?kinds=pod", "", "400 INVALID_FIELD kinds[0]"},
		{"GET /v1/nothing", "", "404 UNKNOWN_METHOD"},
		{"GET /v1/place", "", "405 UNKNOWN_METHOD"},
	} {
		answer := r.call(tc.route, tc.body)
		got := strings.TrimSpace(fmt.Sprint(answer.code, " ", answer.reason(), " ", client.ErrorMetadata(answer.err())["field"]))
		if got != tc.want {
			t.Errorf("%s %.80s: got %q, want %q: %s", tc.route, tc.body, got, tc.want, answer.body)
		}
	}
	if live := decode(t, &pb.ListReservationsResponse{}, r.ok("GET /v1/reservations?pageToken=&pageSize=", "")); len(live.GetReservations()) != 1 {
		t.Errorf("refused calls left %v", live)
	}
}

func TestRefusalCarriesItsExplanation(t *testing.T) {
	_, r := oneNode(t)
	n := client.NoFit(r.call("POST /v1/reservations", `{"name": "b", `+job("3")+`}`).err())
	if got := fmt.Sprintln(n.GetNearest().GetName(), n.GetNearest().GetReason(), n.GetNearest().GetNeed(), n.GetNearest().GetFree()); got != "n1 ALIGNMENT 3 2\n" {
		t.Errorf("got %v", n)
	}
}

func TestBodyIsJSONInUTF8(t *testing.T) {
	_, r := oneNode(t)
	body := "{\r\n" + job("1") + "\r\n}\r\n"
	r.ok("POST /v1/place", body)
	wide := "\xff\xfe" + strings.Join(strings.Split(body, ""), "\x00") + "\x00"
	for _, saved := range []string{"\ufeff" + body, wide} {
		if got := r.call("POST /v1/place", saved); got.code != http.StatusBadRequest || !strings.Contains(got.body, "UTF-8 without a byte order mark") {
			t.Errorf("got %v", got)
		}
	}
}

func TestUnknownFieldFromANewerAgentIsAWarning(t *testing.T) {
	_, r := oneNode(t)
	body := strings.Replace(fourCPUs, `"machine": {`, `"machine": {"fans": 4, `, 1)
	if got := r.call("PUT /v1/nodes/n2", body); got.code != http.StatusBadRequest {
		t.Errorf("without a version: %v", got)
	}
	answer := decode(t, &pb.ReportNodeResponse{}, r.ok("PUT /v1/nodes/n2", `{"agentVersion": "v9", `+body[1:]))
	if len(answer.GetWarnings()) != 1 || !strings.Contains(answer.GetWarnings()[0], "machine.fans") {
		t.Errorf("with a version: %v", answer)
	}
}

func TestWatchStreamsOverREST(t *testing.T) {
	_, r := oneNode(t)
	response := r.open("GET /v1/watch?fromRevision=0&kinds=node&kinds=reservation", "")
	defer response.Body.Close()
	r.ok("POST /v1/reservations", `{"name": "a", `+job("1")+`}`)
	var got []string
	for lines := bufio.NewScanner(response.Body); len(got) < 2 && lines.Scan(); {
		var line struct{ Result json.RawMessage }
		must(t, json.Unmarshal(lines.Bytes(), &line))
		if e := decode(t, &pb.Event{}, string(line.Result)); e.GetType() != "bookmark" {
			got = append(got, e.GetCause()+" "+e.GetNode().GetName()+e.GetReservation().GetName())
		}
	}
	if want := []string{"reported n1", "reserved a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
