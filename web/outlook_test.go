package web

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
)

func TestAnOutlookIsSharedThroughItsRestAndThenDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := outlooks{analyzer: capacity.NewAnalyzer()}
		snap := &ledger.Snapshot{Snapshot: place.New(nil).Snapshot()}
		first, began := c.of(snap), time.Now()
		time.Sleep(time.Second)
		c.charge(began)

		time.Sleep(outlookRest * time.Second)
		if c.of(snap) != first {
			t.Error("a costly outlook was dropped early")
		}
		time.Sleep(outlookGrace)
		if c.of(snap) == first {
			t.Error("an outlook keeps its snapshot for good")
		}
	})
}
