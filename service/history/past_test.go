package history_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func TestRevisionAtATime(t *testing.T) {
	r := New(t)
	before := time.Now()
	r.Refused(ErrorOf(r.RevisionAt(r.Ctx, before)), ledger.ReasonNotFound)
	times := map[int64]time.Time{}
	for _, call := range []string{"node a1", "reserve job | cpu=4", "checkpoint\nnode a2", "release job", "checkpoint\nnode a3"} {
		r.Run(call)
		times[r.Revision()] = time.Now()
	}
	for revision, when := range times {
		Equal(t, "the revision then", Must(r.RevisionAt(r.Ctx, when)), revision)
	}
	r.Refused(ErrorOf(r.RevisionAt(r.Ctx, before)), ledger.ReasonNotFound)
}

func TestCompareNode(t *testing.T) {
	r := New(t)
	r.Run("node a1\nupdate a1 | label=rack:b\nupdate a1 | label=rack:c\nrestart")
	for _, tc := range []struct {
		name     string
		from, to int64
		want     string
	}{
		{"two past versions", 1, 2, "[{label rack a b false}]"},
		{"zero is the present", 1, 0, "[{label rack a c false}]"},
		{"backwards", 3, 2, "[{label rack c b false}]"},
		{"a version with itself", 2, 2, "[]"},
	} {
		Equal(t, tc.name, fmt.Sprint(Must(r.CompareNode(r.Ctx, "a1", tc.from, tc.to))), tc.want)
	}
	r.Refused(ErrorOf(r.CompareNode(r.Ctx, "a1", 1, 99)), ledger.ReasonCompacted)
	r.Refused(ErrorOf(r.CompareNode(r.Ctx, "never", 1, 2)), ledger.ReasonNotFound)
}
