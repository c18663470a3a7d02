package server_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/server/servertest"
)

func sharedCPU(cpus string) string {
	return `"workload": {"groups": [{"resources": {"cpu": "` + cpus + `"}, "alignment": "none"}]}`
}

// awaitMetrics waits until each pattern matches a whole line of the metrics, and returns them.
func awaitMetrics(t *testing.T, scrape func() string, patterns ...string) (text string) {
	t.Helper()
	for _, pattern := range patterns {
		eventually(t, "a metric matches "+pattern, func() bool {
			text = scrape()
			return regexp.MustCompile("(?m)^topoplace_" + pattern + "$").MatchString(text)
		})
	}
	return text
}

func TestMetricsFollowTheLine(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	scrape := func() string { return r.ok("GET /metrics", "") }
	r.ok("PUT /v1/nodes/n", fourCPUs)
	r.ok("PUT /v1/quotas/lab", `{"guaranteed": {"cpu": "3"}}`)
	r.ok("POST /v1/reservations", `{"name": "borrows", "namespace": "web", `+sharedCPU("2")+`}`)
	r.ok("POST /v1/reservations", `{"name": "waits", "namespace": "lab", "wait": true, `+sharedCPU("3")+`}`)
	r.ok("POST /v1/reservations", `{"name": "leaves", "namespace": "lab", "wait": true, `+sharedCPU("3")+`}`)
	r.ok("DELETE /v1/reservations/leaves?namespace=lab", "")
	awaitMetrics(t, scrape, `waiting_requests 1`, `oldest_wait_seconds [0.]*[1-9].*`, `namespace_waiting_requests{namespace="lab"} 1`,
		`namespace_held{namespace="web",resource="cpu"} 2`, `namespace_waiting{namespace="lab",resource="cpu"} 3`,
		`namespace_guaranteed{namespace="lab",resource="cpu"} 3`, `evictions_total{reason="reclaimed"} 1`, `wait_duration_seconds_count 0`)
	r.ok("DELETE /v1/reservations/borrows?namespace=web", "")
	awaitMetrics(t, scrape, `waiting_requests 0`, `oldest_wait_seconds 0`, `namespace_held{namespace="lab",resource="cpu"} 3`,
		`wait_duration_seconds_count 1`, `evictions_total{reason="reclaimed"} 1`, `evictions_total{reason="overdue"} 0`)
}

func TestMetricsByNamespaceAreBounded(t *testing.T) {
	r := restOf(t, servertest.Start(t))
	r.ok("PUT /v1/nodes/n", fourCPUs)
	r.ok("PUT /v1/quotas/with-quota", `{"hard": {"cpu": "3"}}`)
	for i := range 103 {
		r.ok("POST /v1/reservations", fmt.Sprintf(`{"name": "j", "namespace": "n%d", %s}`, i, sharedCPU("10m")))
	}
	r.ok("POST /v1/reservations", `{"name": "j", "namespace": "the-largest", `+sharedCPU("500m")+`}`)
	text := awaitMetrics(t, func() string { return r.ok("GET /metrics", "") }, `namespace_held{namespace="with-quota",resource="cpu"} 0`,
		`namespace_held{namespace="the-largest",resource="cpu"} 0.5`, `namespace_held{namespace="\(other\)",resource="cpu"} 0.05`)
	if got := strings.Count(text, "\ntopoplace_namespace_waiting_requests{"); got != 101 {
		t.Errorf("%d namespaces have series, want 100 and the rest", got)
	}
}
