package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

func TestUsageIsDrawnByDayAndAddsUpToTheCSV(t *testing.T) {
	// The clock starts at midnight on 1 January 2000.
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.report("n1", "")
		s.reserve("long", 2, 2)
		for i := range 10 {
			key := fleet.Key{Namespace: fmt.Sprint("team-", i), Name: "job"}
			w, err := trySection.address().with("namespace", key.Namespace).with("workload", workloadToken(s.reserve("model", 1, 1).Workload)).workload()
			s.must(err)
			s.release("model")
			_, _, err = s.ledger.Reserve(t.Context(), tester, scheduler.ReserveRequest{Key: key, Workload: w})
			s.must(err)
			time.Sleep(3 * time.Hour)
			_, err = s.ledger.Release(t.Context(), tester, ledger.Ref{Key: key})
			s.must(err)
		}
		page := s.get("/teams?days=7")
		s.check(page, http.StatusOK, "11 namespaces", "90 GPU-hours in 7 days", "2000-01-01: 72 GPU-hours default: 48 team-0: 3", "2000-01-02: 18 GPU-hours", "All others 9")
		s.check(s.get("/teams?namespace=team-9&resource=memory"), http.StatusOK, "3 GiB-hours in 30 days", "tester 3", "It holds nothing")
		s.check(s.get("/teams?resource=example.com/none"), http.StatusOK, "None was held")
		lines := strings.Split(strings.TrimSpace(s.get(usageCSVPath+"?days=7").Body.String()), "\n")
		if len(lines) != 13 || lines[1] != "2000-01-01,default,48.000000,24.000000,48.000000" {
			t.Errorf("the CSV is %q", lines)
		}
	})
}
