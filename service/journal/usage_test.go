package journal_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/journal"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/usage"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
)

func TestAMigratedStoreCountsUsageFromItsLastChange(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := NewIn(t, thaw(t, 1), timeless())
		last := Must(r.Events(r.Revision()-1, history.WatchRequest{}))[0].Time
		var held int64
		for x := range Must(r.Snapshot(r.Ctx)).Reservations() {
			held += quota.Charge(x, x.Members).Get("cpu")
		}
		// The bubble's clock starts long before the store was made.
		r.Stop()
		time.Sleep(time.Until(last.Add(time.Hour)))
		r.Start()
		for _, calls := range []string{"", "restart", "node z1\nrestart", "release gang\ncheckpoint"} {
			r.Run(calls)
			used := Must(Must(r.Usage(r.Ctx)).Report(usage.Query{Until: math.MaxInt32}))[0].Used[0]
			Equal(t, "after "+calls, usage.Amount{Resource: used.Resource, Value: math.Round(used.Value / 3600)}, usage.Amount{Resource: "cpu", Value: float64(held)})
		}
	})
}

// A server drops the frozen readings once they are old, so they are read without one.
func TestFrozenUsageStillReads(t *testing.T) {
	var state journal.State
	Must(0, state.Follow(t.Context(), Must(backup.Read(frozenFile(store.FormatVersion, frozenBackup)))))
	readings := map[usage.Owner]*usage.Reading{}
	for u := range journal.All[journal.Usage](&state) {
		readings[u.Owner] = u.Reading
	}
	lab := readings[usage.Owner{Namespace: "lab", Creator: "alice"}]
	Equal(t, "the CPUs that lab holds", lab.Held.Get("cpu"), 2000)
	Equal(t, "it has used some", lab.Used[0].Resource == "cpu" && lab.Used[0].Value > 0, true)
}
