package ledger_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/topoplace/topoplace/service/api"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/memory"
)

type scanCounter struct {
	store.Store
	scans atomic.Int64
}

func (s *scanCounter) Scan(ctx context.Context, keys store.Range, visit store.Visitor) error {
	s.scans.Add(1)
	return s.Store.Scan(ctx, keys, visit)
}

// In etcd each read is a round trip, so a retry that read the name's whole history would never be answered in time.
func TestAnEndedReservationIsFoundWithoutReadingItsSuccessors(t *testing.T) {
	disk := &scanCounter{Store: memory.New()}
	r := &Rig{Backend: Must(api.OpenBackend(t.Context(), disk, api.BackendOptions{})), T: t, Ctx: t.Context()}
	defer r.Close()
	r.Run("node a1\nreserve job | cpu=1\nrelease job\nreserve job | 2x cpu=1 | id=early\nrelease job")
	r.Run(strings.Repeat("reserve job | cpu=1\nrelease job\n", 50))
	disk.scans.Store(0)
	r.Run("reserve job | 2x cpu=1 | id=early => released 0@a1 1@a1\nget job | uid=other => NOT_FOUND\nget job | uid=other-4 => NOT_FOUND")
	if scans := disk.scans.Load(); scans > 10 {
		t.Errorf("three calls took %d reads", scans)
	}
}
