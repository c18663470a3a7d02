package web

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/importer"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/scheduler"
)

var tester = ledger.Caller{Name: "tester"}

// site is a dashboard on a real ledger.
type site struct {
	*Dashboard
	t      testing.TB
	ledger *api.Backend
	// reader is who asks for the pages.
	reader *access.Principal
}

func newSite(t testing.TB) site {
	l := ledgertest.New(t).Backend
	return site{newDashboard(l), t, l, access.Anonymous}
}

func newDashboard(l *api.Backend) *Dashboard {
	return New(Config{Backend: l, API: api.NewService(l, capacity.NewAnalyzer(), "test")})
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s site) report(name, labels string) {
	s.t.Helper()
	report := &fleet.Report{Machine: fleettest.Machine("2x cpu=16 memory=64Gi gpu=4 switches=2"), Labels: fleettest.Labels(labels)}
	_, _, err := s.ledger.ReportNode(s.t.Context(), tester, name, report)
	s.must(err)
}

func (s site) tryReserve(name string, cpus, gpus int) (*fleet.Reservation, error) {
	w, err := convert.Workload("", &pb.Workload{Groups: []*pb.Group{{
		Alignment: "single-numa-node", Resources: map[string]string{"cpu": fmt.Sprint(cpus), "memory": "1Gi", fleettest.GPU: fmt.Sprint(gpus)},
	}}})
	s.must(err)
	r, _, err := s.ledger.Reserve(s.t.Context(), tester, scheduler.ReserveRequest{Key: keyOf(name), Workload: w})
	return r, err
}

func (s site) reserve(name string, cpus, gpus int) *fleet.Reservation {
	s.t.Helper()
	r, err := s.tryReserve(name, cpus, gpus)
	s.must(err)
	return r
}

func (s site) release(name string) {
	s.t.Helper()
	_, err := s.ledger.Release(s.t.Context(), tester, ledger.Ref{Key: keyOf(name)})
	s.must(err)
}

func keyOf(name string) fleet.Key { return fleet.Key{Namespace: fleet.DefaultNamespace, Name: name} }

// fragmented has one node with two GPUs free on each socket.
func fragmented(t testing.TB) site {
	s := newSite(t)
	s.report("n1", "rack=r1")
	for _, name := range []string{"a", "gap", "b"} {
		s.reserve(name, 4, 2)
	}
	s.release("gap")
	return s
}

func (s site) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r.WithContext(access.NewContext(r.Context(), s.reader)))
	if w.Code == http.StatusSeeOther {
		return s.get(w.Header().Get("Location"))
	}
	return w
}

func (s site) get(target string) *httptest.ResponseRecorder {
	return s.serve(httptest.NewRequest(http.MethodGet, target, nil))
}

var (
	tags  = regexp.MustCompile(`<[^>]*>`)
	links = regexp.MustCompile(`href="(/[^"]*)"`)
)

func textOf(w *httptest.ResponseRecorder) string {
	return html.UnescapeString(strings.Join(strings.Fields(tags.ReplaceAllString(w.Body.String(), " ")), " "))
}

// check wants a status and some text. A text after "!" must be absent.
func (s site) check(w *httptest.ResponseRecorder, status int, texts ...string) {
	s.t.Helper()
	text := textOf(w)
	if w.Code != status {
		s.t.Errorf("status %d, want %d: %s", w.Code, status, text)
	}
	for _, want := range texts {
		if want, absent := strings.CutPrefix(want, "!"); strings.Contains(text, want) == absent {
			s.t.Errorf("has %q: %v, in: %s", want, absent, text)
		}
	}
}

func TestEmptyPagesSayWhatToRun(t *testing.T) {
	s := newSite(t)
	for _, path := range []string{"/", "/map", "/map?colour=slots", "/nodes", "/try", "/try?cpu=1"} {
		s.check(s.get(path), http.StatusOK, "topoplace agent")
	}
	s.check(s.get("/reservations"), http.StatusOK, "topoplace reserve")
	s.check(s.get("/line"), http.StatusOK, "Nobody waits", "--wait")
	s.check(s.get("/teams"), http.StatusOK, "topoplace quota")
	s.check(s.get("/maintenance"), http.StatusOK, "topoplace drain", "No plan has been applied")
}

func TestPendingJobIsExplained(t *testing.T) {
	s := fragmented(t)
	if _, err := s.tryReserve("big", 4, 4); ledger.ReasonOf(err) != ledger.ReasonNoFit {
		t.Fatalf("got %v, want no fit", err)
	}
	s.check(s.get("/"), http.StatusOK, "big cannot start", "4 GPUs free, but no NUMA node has more than 2", "100% of 2 pinned reservations aligned")
	s.check(s.get("/try?gpu=4&cpu=4&alignment=single-numa-node"), http.StatusOK,
		"It does not fit", "1 move would open 1 slot", "Nearest miss: n1", "Free totals alone would promise 1")
	s.check(s.get("/try?gpu=4&cpu=4"), http.StatusOK, "It fits, on n1", "Spread out")
	s.release("a")
	s.check(s.get("/"), http.StatusOK, "!cannot start", "Refused big")
	s.reserve("big", 4, 4)
	s.check(s.get("/"), http.StatusOK, "!Refused")
}

func TestPagesGiveTheCauseThatPlaceGives(t *testing.T) {
	s := fragmented(t)
	_, err := s.ledger.UpdateNode(t.Context(), tester, "n1", ledger.NodeUpdate{Cordoned: new(true)})
	s.must(err)
	if _, err := s.tryReserve("small", 1, 1); err == nil {
		t.Fatal("a cordoned node took a job")
	}
	s.check(s.get("/"), http.StatusOK, "small cannot start", "1 cordoned")

	_, err = s.ledger.SetQuota(t.Context(), tester, &fleet.Quota{Namespace: fleet.DefaultNamespace, Hard: map[string]int64{fleettest.GPU: 4 * fleet.Whole}})
	s.must(err)
	s.check(s.get("/try?gpu=1"), http.StatusOK, "It is over its quota", "!What to move")
}

func TestNodeAsItWas(t *testing.T) {
	s := newSite(t)
	s.report("n1", "rack=r1")
	night := s.reserve("night-job", 4, 1)
	during := time.Now().Format(time.RFC3339Nano)
	s.release("night-job")
	s.report("n1", "rack=r2")
	s.check(s.get("/nodes/n1"), http.StatusOK, "Nothing is reserved here", "Released night-job", "r1 → r2")
	s.check(s.get(fmt.Sprint("/nodes/n1?revision=", night.Revision)), http.StatusOK, "night-job 0-3", "rack=r1", "as it was")
	s.check(s.get("/nodes/n1?at="+url.QueryEscape(during)), http.StatusOK, "night-job 0-3")
	s.check(s.get("/reservations/default/night-job"), http.StatusOK, "Released", "Reserved")
}

func TestReservationsFilterSortAndPage(t *testing.T) {
	s := newSite(t)
	for i := range 4 {
		s.report(fmt.Sprint("n", i), "")
	}
	for i := range 60 {
		s.reserve(fmt.Sprintf("job-%02d", i), 1+i/59, 0)
	}
	s.release("job-30")
	for query, want := range map[string][]string{
		"":                      {"Age job-59", "1–50 of 59", "!job-00"},
		"sort=name":             {"Age job-00", "!job-59"},
		"sort=name&page=2":      {"Age job-51", "51–59 of 59"},
		"sort=name&page=999":    {"Age job-51"},
		"sort=-cpu&q=JOB":       {"Age job-59"},
		"q=job-07":              {"job-07", "!job-08"},
		"state=ended":           {"job-30 Released", "!job-31"},
		"state=held":            {"No reservation matches"},
		"namespace=other":       {"No reservation matches"},
		"labels=team%3Dnothing": {"No reservation matches"},
	} {
		s.check(s.get("/reservations?"+query), http.StatusOK, want...)
	}
}

func TestPastedManifest(t *testing.T) {
	s := fragmented(t)
	post := func(text string) *httptest.ResponseRecorder {
		r := httptest.NewRequest(http.MethodPost, "/try", strings.NewReader(url.Values{"manifest": {text}}.Encode()))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		return s.serve(r)
	}
	const pod = "apiVersion: v1\r\nkind: Pod\r\nmetadata: {name: p}\r\nspec: {containers: [{name: c, resources: {limits: {cpu: 3, memory: 1Gi}}}]}\r\n"
	answer := post(pod)
	s.check(answer, http.StatusOK, "It fits, on n1", "3 CPUs, 1Gi memory")
	source := regexp.MustCompile(`data-source="([^"]*)"`).FindStringSubmatch(answer.Body.String())[1]
	s.check(s.get(html.UnescapeString(source)), http.StatusOK, "It fits, on n1", "3 CPUs, 1Gi memory")
	s.check(post("{kind: Deployment, apiVersion: apps/v1, spec: {replicas: 0, template: {spec: {containers: [{name: c}]}}}}"), http.StatusBadRequest, "no members")
	s.check(post("kind: [unclosed"), http.StatusBadRequest, "kind: [unclosed")
	s.check(post(strings.Repeat("#", mostPosted)), http.StatusBadRequest, "limit of 1 MiB")
}

func TestBadAddressesAreExplained(t *testing.T) {
	s := fragmented(t)
	for _, tc := range []struct {
		target string
		status int
		want   string
	}{
		{"/nowhere", http.StatusNotFound, "no page"},
		{"/nodes/n9", http.StatusNotFound, "n9"},
		{"/reservations/default/x", http.StatusNotFound, "default/x"},
		{"/nodes/n1?revision=abc", http.StatusBadRequest, "not a number"},
		{"/nodes/n1?revision=9999", http.StatusGone, "has not been reached"},
		{"/nodes/n1?at=yesterday", http.StatusBadRequest, "not a time"},
		{"/nodes/n1?at=2001-01-01T00:00", http.StatusNotFound, "othing had been recorded"},
		{"/nodes/n1?versions=junk", http.StatusBadRequest, "oken"},
		{"/map?labels=a+in", http.StatusBadRequest, "cannot be read"},
		{"/map?colour=slots&workload=%21", http.StatusBadRequest, "damaged"},
		{"/reservations?labels=%3D", http.StatusBadRequest, "cannot be read"},
		{"/nodes?labels=a+in", http.StatusBadRequest, "cannot be read"},
		{"/nodes?by=shelf", http.StatusBadRequest, "shelf"},
		{"/teams?days=-1", http.StatusBadRequest, "is not 7"},
		{"/teams/usage.csv?days=many", http.StatusBadRequest, "is not 7"},
		{"/try?cpu=1&limit=soon", http.StatusBadRequest, "not a duration"},
		{"/try?cpu=1&limit=-1h", http.StatusBadRequest, "more than zero"},
		{"/try?cpu=four", http.StatusBadRequest, "cpu"},
		{"/try?cpu=-1", http.StatusBadRequest, "negative"},
		{"/try?cpu=1&count=0", http.StatusBadRequest, "members"},
		{"/try?cpu=1&other=cpu%3D2", http.StatusBadRequest, "twice"},
		{"/try?cpu=&gpu=", http.StatusBadRequest, "some CPUs"},
		{"/try?workload=AAAA", http.StatusBadRequest, "workload"},
	} {
		s.check(s.get(tc.target), tc.status, tc.want)
	}
}

func TestOnlyReads(t *testing.T) {
	s := fragmented(t)
	revision := func() int64 {
		snap, err := s.ledger.Snapshot(t.Context())
		s.must(err)
		return snap.Revision
	}
	before := revision()
	s.check(s.get("/try?gpu=4&alignment=single-numa-node"), http.StatusOK, "1 move")
	s.check(s.get("/try?gpu=1"), http.StatusOK, "It fits")
	s.check(s.serve(httptest.NewRequest(http.MethodDelete, "/nodes/n1", nil)), http.StatusMethodNotAllowed)
	if after := revision(); after != before {
		t.Errorf("the revision went from %d to %d", before, after)
	}
}

func TestUnchangedPageIsNotDrawnAgain(t *testing.T) {
	s := fragmented(t)
	again := func(etag string) int {
		r := httptest.NewRequest(http.MethodGet, "/map", nil)
		r.Header.Set("If-None-Match", etag)
		return s.serve(r).Code
	}
	// The clock can tick between two requests, but not between every two.
	spared := false
	for range 10 {
		spared = spared || again(s.get("/map").Header().Get("ETag")) == http.StatusNotModified
	}
	etag := s.get("/map").Header().Get("ETag")
	s.release("a")
	if code := again(etag); !spared || code != http.StatusOK {
		t.Errorf("an unchanged page was spared: %v; a changed one had status %d", spared, code)
	}
}

// TestEveryLinkWorks crawls the demo, taking a few addresses of each kind.
func TestEveryLinkWorks(t *testing.T) {
	s := newSite(t)
	_, err := demo.Start(t.Context(), s.ledger, 1)
	s.must(err)
	inline := regexp.MustCompile(`<style|\sstyle=|\son[a-z]+=|<script>|(src|href)="(https?:)?//`)
	visited, ofKind := map[string]bool{}, map[string]int{}
	for queue := []string{"/"}; len(queue) > 0; queue = queue[1:] {
		w := s.get(queue[0])
		if w.Code != http.StatusOK || !strings.HasPrefix(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Fatalf("%s: status %d, headers %v: %s", queue[0], w.Code, w.Header(), textOf(w))
		}
		if !strings.HasPrefix(w.Header().Get("Content-Type"), "text/html") {
			continue
		}
		if found := inline.FindString(w.Body.String()); found != "" {
			t.Errorf("%s has %q, which the policy forbids", queue[0], found)
		}
		for _, match := range links.FindAllStringSubmatch(w.Body.String(), -1) {
			target := html.UnescapeString(match[1])
			kind := regexp.MustCompile(`=[^&]*|[-0-9]+`).ReplaceAllString(target, "")
			if !visited[target] && ofKind[kind] < 3 {
				visited[target], queue = true, append(queue, target)
				ofKind[kind]++
			}
		}
	}
	if len(visited) < 80 {
		t.Errorf("only %d addresses were reached", len(visited))
	}
}

func TestNodesWithoutHardware(t *testing.T) {
	s := newSite(t)
	half := fleettest.Resources("cpu=8 memory=32Gi gpu=2")
	_, err := s.ledger.Import(t.Context(), tester, importer.Chunk{
		Nodes: map[string]*fleet.ClusterNode{"plain": {Allocatable: half.Times(2), MaxPods: 110}, "zoned": {Allocatable: half.Times(2), MaxPods: 110}},
		Zones: map[string]*fleet.Zones{"zoned": {Policy: fleet.TopologySingleNUMANode, List: []fleet.Zone{
			{NUMA: 0, Capacity: half, Allocatable: half, Available: half}, {NUMA: 1, Capacity: half, Allocatable: half, Available: half},
		}}},
	})
	s.must(err)
	s.reserve("job", 4, 1)
	s.check(s.get("/nodes/plain"), http.StatusOK, "Totals only", "Whole node 4 of 4 free")
	s.check(s.get("/nodes/zoned"), http.StatusOK, "NUMA 0 1 of 2 free", "NUMA 1 2 of 2 free", "1 GPU")
	s.check(s.get("/map"), http.StatusOK, "plain 0/4", "zoned 1/4", "topoplace label")
	s.check(s.get("/try?gpu=3&cpu=1&alignment=single-numa-node"), http.StatusOK, "It does not fit", "Nearest miss")
	s.check(s.get("/try?gpu=3&cpu=1"), http.StatusOK, "It fits, on plain", "!Its place is in colour")
	s.check(s.get("/"), http.StatusOK, "2 nodes")
}

func TestDriftAndForeignUseNeedAttention(t *testing.T) {
	s := fragmented(t)
	_, _, err := s.ledger.ReportAllocations(t.Context(), tester, pods.Observation{Node: "n1", Foreign: []fleet.ForeignUse{
		{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: "gpu2"}, User: "eve", Command: "miner", PID: 7},
	}})
	s.must(err)
	s.check(s.get("/"), http.StatusOK, "n1 has gpu2 in use without a reservation, by miner (pid 7, user eve)", "!Kubelet predictions")
	s.check(s.get("/nodes/n1"), http.StatusOK, "gpu2 GPU foreign use")
	s.check(s.get("/map?state=attention"), http.StatusOK, "1 of 1 node")

	w := httptest.NewRecorder()
	s.must(agreementView(pods.Agreement{Counts: map[pods.Outcome]int64{pods.OutcomeExact: 299, pods.OutcomeElsewhere: 1}}).Render(t.Context(), w))
	s.check(w, http.StatusOK, "99% agreed", "Agreed 299 Drifted 1")
}

func TestSuggestedCommandsKeepUsersTextAsText(t *testing.T) {
	words := []string{"plain", "", "two words", `it's "quoted"`, "$(id) `id` ; | * ~", "a\nb"}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", shellLine(append([]string{"printf", "[%s]"}, words...)...)).Output()
	if want := "[" + strings.Join(words, "][") + "]"; err != nil || string(out) != want {
		t.Errorf("the shell read %s (%v), want %s", out, err, want)
	}
}
