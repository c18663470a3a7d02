package journal_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/history"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/usage"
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
