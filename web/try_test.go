package web

import (
	"fmt"
	"html"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger"
)

// randomQuestion returns one question, as a reader puts it to the page and as a program puts it to Place.
func randomQuestion(r *rand.Rand) (*http.Request, *pb.PlaceRequest) {
	cpu, gpu, count := fleettest.OneOf(r, "1", "2", "6", "1500m"), fleettest.OneOf(r, "1", "1", "2", "4"), fleettest.OneOf(r, 1, 1, 2, 3)
	rack := fleettest.OneOf(r, "", "", "r0", "r1")
	if r.IntN(3) == 0 {
		rules := fleettest.OneOf(r, "", "tolerations: [{operator: Exists}],", "priority: 9,",
			"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, labelSelector: {matchLabels: {app: x}}}]}},")
		if rack != "" {
			rules += "nodeSelector: {rack: " + rack + "},"
		}
		manifest := fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: tried, namespace: %s%s}, spec: {parallelism: %d, template: {
  metadata: {labels: {app: x}}, spec: {%s containers: [{name: c, resources: {limits: {cpu: %s, memory: 1Gi, %s: %s}}}]}}}}`,
			fleettest.OneOf(r, "default", "capped"), fleettest.OneOf(r, "", ", annotations: {topoplace/time-limit: 1h}"),
			count, rules, cpu, fleettest.GPU, gpu)
		post := httptest.NewRequest(http.MethodPost, "/try", strings.NewReader(url.Values{"manifest": {manifest}}.Encode()))
		post.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		return post, &pb.PlaceRequest{Manifest: manifest}
	}
	g := &pb.Group{
		Count: new(int32(count)), Resources: map[string]string{"cpu": cpu, "memory": "1Gi", fleettest.GPU: gpu},
		Alignment: fleettest.OneOf(r, "best-effort", "single-numa-node", "single-socket", "none"),
	}
	request := &pb.PlaceRequest{Workload: &pb.Workload{Groups: []*pb.Group{g}}}
	form := url.Values{"cpu": {cpu}, "memory": {"1Gi"}, "gpu": {gpu}, "gpuResource": {fleettest.GPU}, "count": {fmt.Sprint(count)}, "alignment": {g.GetAlignment()}}
	if rack != "" {
		g.NodeSelector, form["selector"] = map[string]string{"rack": rack}, []string{"rack=" + rack}
	}
	if r.IntN(3) == 0 {
		request.Workload.Within, form["within"] = []*pb.Within{{TopologyKey: "rack", Required: true}}, []string{"rack"}
	}
	if limit := fleettest.OneOf(r, 0, time.Hour, 10*time.Hour); limit > 0 {
		request.TimeLimit, form["limit"] = durationpb.New(limit), []string{limit.String()}
	}
	return httptest.NewRequest(http.MethodGet, "/try?"+form.Encode(), nil), request
}

var (
	memberCells = regexp.MustCompile(`(?s)<td class="name"><a href="/nodes/([^"]*)".*?class="ids">([^<]*)<.*?class="ids">([^<]*)<`)
	ownLink     = regexp.MustCompile(`href="([^"]*)">Link<`)
)

// checkAgainst wants of a Try page the verdict, the members, and the causes that Place gave.
func (s site) checkAgainst(w *httptest.ResponseRecorder, answer *pb.PlaceResponse) (outcome string) {
	s.t.Helper()
	switch noFit := answer.GetNoFit(); {
	case noFit.GetOverQuota():
		s.check(w, http.StatusOK, "It is over its quota", noFit.GetMessage()[1:])
		return "quota"
	case noFit != nil:
		s.check(w, http.StatusOK, "It does not fit", "!It fits")
		if slices.ContainsFunc(noFit.GetCauses(), func(c *pb.CauseCount) bool { return c.GetReason() == string(fleet.CauseEarmarked) }) {
			s.check(w, http.StatusOK, "is earmarked for a waiting request")
			return "earmarked"
		}
		return "no room"
	}
	s.check(w, http.StatusOK, "It fits")
	var got, want []string
	for _, cells := range memberCells.FindAllStringSubmatch(w.Body.String(), -1) {
		if strings.HasSuffix(cells[2], " shared") {
			cells[2] = ""
		}
		got = append(got, strings.ReplaceAll(strings.Join(cells[1:], "|"), " ", ""))
	}
	for _, m := range answer.GetMembers() {
		var devices []string
		for _, d := range m.GetContainers()[0].GetDevices() {
			devices = append(devices, d.GetId())
		}
		want = append(want, m.GetNode()+"|"+m.GetCpus()+"|"+strings.Join(devices, ","))
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the page has the members %q, and Place %q", got, want)
	}
	return "fits"
}

func TestTryAndPlaceAgree(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range 4 {
		// The line's searches end before each question, so that both answers see the same earmarks.
		synctest.Test(t, func(t *testing.T) {
			s, r := newSite(t), fleettest.Rand(seed)
			s.reader = &access.Principal{Name: "ann", Role: fleettest.OneOf(r, access.Admin, access.User)}
			service, ctx := api.NewService(s.ledger, capacity.NewAnalyzer(), "test"), access.NewContext(t.Context(), s.reader)
			for i := range 5 {
				s.report(fmt.Sprint("n", i), fmt.Sprint("rack=r", i%2))
			}
			_, err := s.ledger.UpdateNode(ctx, tester, "n4", ledger.NodeUpdate{SetTaints: []fleet.Taint{{Key: "kept", Effect: fleet.NoSchedule}}})
			s.must(err)
			_, err = s.ledger.SetQuota(ctx, tester, &fleet.Quota{Namespace: "capped", Hard: map[string]int64{fleettest.GPU: 3 * fleet.Whole}})
			s.must(err)
			for step := 0; step < 40 && !t.Failed(); step++ {
				// Refusals and names that are not live only leave the fleet as it is.
				_, job := randomQuestion(r)
				if step%8 == 3 {
					// A gang of whole nodes waits, and earmarks what is free on them.
					job = &pb.PlaceRequest{Workload: &pb.Workload{Groups: []*pb.Group{{Count: new(int32(4)), Resources: map[string]string{fleettest.GPU: "8"}}}}}
				}
				_, _ = service.Release(ctx, &pb.ReleaseRequest{Name: fmt.Sprint("job-", step-r.IntN(8))})
				_, _ = service.Reserve(ctx, &pb.ReserveRequest{
					Name: fmt.Sprint("job-", step), Workload: job.GetWorkload(), Manifest: job.GetManifest(), Wait: true, TimeLimit: durationpb.New(5 * time.Hour),
				})
				synctest.Wait()
				asked, request := randomQuestion(r)
				answer, err := service.Place(ctx, request)
				s.must(err)
				page := s.serve(asked)
				outcomes[s.checkAgainst(page, answer)]++
				s.checkAgainst(s.get(html.UnescapeString(ownLink.FindStringSubmatch(page.Body.String())[1])), answer)
				if t.Failed() {
					t.Logf("seed %d, step %d: %v", seed, step, request)
				}
			}
		})
	}
	for _, outcome := range []string{"fits", "no room", "quota", "earmarked"} {
		if outcomes[outcome] < 5 {
			t.Errorf("too few questions ended in %q: %v", outcome, outcomes)
		}
	}
}
