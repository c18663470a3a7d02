package ledger

import (
	"context"
	"math"

	"github.com/topoplace/topoplace/service/fleet"
)

// SnapshotWithQuota also says how many more copies of a workload, at its least
// size, the namespace's quota allows at the snapshot's revision.
func (l *Ledger) SnapshotWithQuota(ctx context.Context, w *fleet.Workload) (snapshot *Snapshot, copies int, err error) {
	var least fleet.Resources
	for i := range w.Groups {
		least = least.Plus(w.Groups[i].Shape.Peak.Times(w.Groups[i].Least()))
	}
	most := int64(math.MaxInt32)
	err = l.read(ctx, func(s *state) error {
		snapshot = s.snapshot()
		q := s.quotas[w.Namespace]
		if q == nil {
			return nil
		}
		for _, amount := range least {
			if hard, capped := q.Hard[amount.Resource]; capped && amount.Value > 0 {
				most = min(most, max(0, hard-s.used[w.Namespace].Get(amount.Resource))/amount.Value)
			}
		}
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	return snapshot, int(most), nil
}
