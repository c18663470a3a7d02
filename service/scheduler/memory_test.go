package scheduler_test

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func TestAnIdleSolverKeepsNoPastStateOfANode(t *testing.T) {
	for _, tc := range []struct{ name, request string }{
		{"small", "reserve first | 2x cpu=1"},
		{"large write", "reserve first | 20x cpu=1"},
		{"large read", "place | 20x cpu=1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rig := ledgertest.New(t)
				rig.Run("node a1 a2\nreserve anchor | cpu=1 | nodes=a1")
				past := weak.Make(ledgertest.Must(rig.Snapshot(t.Context())).Snapshot.Node("a2"))
				rig.Run(tc.request + "\nreserve later | cpu=1 | nodes=a2")
				time.Sleep(time.Minute)
				runtime.GC()
				if past.Value() != nil {
					t.Error("the node's state from before the last grant is still in memory")
				}
			})
		})
	}
}
