package ledger

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// takeOver stops the ledger, and opens its store again from a standby.
func (r *rig) takeOver(standby *Standby) {
	r.t.Helper()
	r.options.Standby = standby
	r.restart()
	r.options.Standby = nil
}

func sameView(t *testing.T, want, got ledgerView) {
	t.Helper()
	// Compaction runs at its own pace, and any start forgets the endings that it has dropped.
	for _, v := range []ledgerView{want, got} {
		maps.DeleteFunc(v.Reservations, func(name string, _ []memberView) bool {
			return !strings.Contains(name, string(fleet.Active)) && !strings.Contains(name, string(fleet.Held))
		})
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-before +after the takeover):\n%s", diff)
	}
}

// The standby follows now and then, so that it is behind by any amount, and past checkpoints and compaction.
func TestTakeoverChangesNothing(t *testing.T) {
	t.Parallel()
	for seed, retention := range []Retention{{}, {Bytes: 64 << 10}, {Bytes: 4 << 10}} {
		t.Run(fmt.Sprint("keeping ", retention.Bytes), func(t *testing.T) {
			t.Parallel()
			r, standby := newRig(t, Options{Events: retention, Inventory: retention}), &Standby{}
			random := fleettest.Rand(seed)
			for range 250 {
				_ = randomCall(random, r) // Many are refused.
				switch random.IntN(16) {
				case 0, 1, 2:
					r.ok(r.Close()) // The store must hold still.
					r.ok(standby.Follow(r.ctx, r.disk))
					r.restart()
					equal(t, "the standby's revision", standby.Revision(), r.revision())
				case 3:
					before := r.view()
					r.takeOver(standby)
					sameView(t, before, r.view())
				}
			}
		})
	}
}

func TestStandbyNoticesAnotherHistory(t *testing.T) {
	t.Parallel()
	for _, nodes := range [][]string{{"b1"}, {"b1", "b2"}, {"b1", "b2", "b3"}} {
		followed, other, standby := newRig(t, Options{}), newRig(t, Options{}), &Standby{}
		followed.nodes("a1", "a2")
		followed.ok(standby.Follow(followed.ctx, followed.disk))
		other.nodes(nodes...)
		before := other.view()
		other.takeOver(standby)
		sameView(t, before, other.view())
	}
}
