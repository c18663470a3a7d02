package ledger

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// ReportAllocations records what an agent sees in use on its node. An
// unchanged observation writes nothing.
func (l *Ledger) ReportAllocations(ctx context.Context, by Caller, seen Observation) (revision int64, warnings []string, err error) {
	foreign := slices.SortedFunc(slices.Values(seen.Foreign), func(a, b fleet.ForeignUse) int {
		return cmp.Or(a.Compare(b.DeviceRef), cmp.Compare(a.PID, b.PID))
	})
	err = l.write(ctx, by, func(t *txn) error {
		n := t.node(seen.Node)
		switch {
		case n == nil || n.Report == nil:
			return refuse(ReasonNotFound, "node %q has not been reported", seen.Node)
		case n.Report.BootID != seen.BootID:
			return refuse(ReasonGuardMismatch, "node %q was last reported in boot %q, not %q; report it again", seen.Node, n.Report.BootID, seen.BootID)
		}
		layers := n.Layers
		layers.Status.ObservedBootID, layers.Status.Foreign = seen.BootID, foreign
		if _, err := t.editNode(layers, CauseObserved); err != nil {
			return err
		}
		if n.Report.Kubelet != nil {
			warnings = podWriter{t, &l.scorecard, l.options.Logger}.observePods(seen)
		} else if len(seen.Pods) > 0 {
			warnings = []string{"the pods are ignored, since the node was reported without kubelet settings"}
		}
		t.settle()
		revision = t.revision
		return nil
	})
	return revision, warnings, err
}
