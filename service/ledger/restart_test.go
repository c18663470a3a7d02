package ledger_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/journal"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func sameView(t *testing.T, when string, want, got View) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", when, diff)
	}
}

// Two ledgers get the same calls, and one is restarted again and again. Afterwards its past is read back.
func TestRestartsChangeNothing(t *testing.T) {
	t.Parallel()
	for seed := range 3 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			// With so few bytes checkpoints are frequent, and still nothing is dropped.
			steady, restarted := New(t), NewWith(t, keeping(journal.Retention{Bytes: 256 << 10}))
			random := fleettest.Rand(seed)
			past := map[int64]View{}
			for step := range 220 {
				line := RandomCall(random)
				outcome := func(r *Rig) string {
					answer, err := r.Call(line)
					return answer + strings.Split(fmt.Sprint(err), " at 2")[0] // A message can end in a time.
				}
				Equal(t, line, outcome(restarted), outcome(steady))
				if random.IntN(8) == 0 {
					restarted.Restart()
					past[steady.Revision()] = steady.View()
					sameView(t, fmt.Sprint("after step ", step), steady.View(), restarted.View())
					restarted.CheckNothingGrantedTwice()
				}
			}
			Equal(t, "checkpoints were made", restarted.Count("eventsindex") > 0, true)
			delete(past, 0)
			for revision, view := range past {
				for _, name := range RandomNodes {
					if diff := gocmp.Diff(view.Nodes[name], restarted.ViewNode(name, revision)); diff != "" {
						t.Fatalf("%s at revision %d (-then +read back):\n%s", name, revision, diff)
					}
				}
			}
			// The steady ledger's watchers read memory, and the other's the store.
			restarted.Restart()
			spell := func(r *Rig, from int64) []string {
				return convert.Map(Must(r.Events(from, history.WatchRequest{})), func(e history.Event) string {
					if e.Reservation != nil {
						return SpellEvent(e) + ViewReservation(e.Reservation)
					}
					return SpellEvent(e)
				})
			}
			for from := int64(0); from < steady.Revision(); from += 37 {
				if diff := gocmp.Diff(spell(steady, from), spell(restarted, from)); diff != "" {
					t.Fatalf("events after revision %d (-from memory +from the store):\n%s", from, diff)
				}
			}
			restarted.Run("verify =>")
		})
	}
}

func takeOver(r *Rig, standby *journal.State) {
	r.Options.Ledger.Standby = standby
	r.Restart()
	r.Options.Ledger.Standby = nil
}

// The standby follows now and then, so that it is behind by any amount, and past checkpoints and compaction.
func TestTakeoverChangesNothing(t *testing.T) {
	t.Parallel()
	for seed, retention := range []journal.Retention{{}, {Bytes: 64 << 10}, {Bytes: 4 << 10}} {
		t.Run(fmt.Sprint("keeping ", retention.Bytes), func(t *testing.T) {
			t.Parallel()
			r, standby := NewWith(t, keeping(retention)), &journal.State{}
			random := fleettest.Rand(seed)
			for range 250 {
				_, _ = r.Call(RandomCall(random))
				switch random.IntN(16) {
				case 0, 1, 2:
					r.OK(r.Close()) // The store must hold still.
					r.OK(standby.Follow(r.Ctx, r.Disk))
					r.Restart()
					Equal(t, "the standby's revision", standby.Revision(), r.Revision())
				case 3:
					before := r.View()
					takeOver(r, standby)
					sameView(t, "after a takeover", before, r.View())
				}
			}
		})
	}
}

func TestStandbyNoticesAnotherHistory(t *testing.T) {
	t.Parallel()
	for _, nodes := range []string{"b1", "b1 b2", "b1 b2 b3"} {
		followed, other, standby := New(t), New(t), &journal.State{}
		followed.Run("node a1 a2")
		followed.OK(standby.Follow(followed.Ctx, followed.Disk))
		other.Run("node " + nodes)
		before := other.View()
		takeOver(other, standby)
		sameView(t, "after a takeover", before, other.View())
	}
}

// The history is so short that checkpoints and compaction run between the commits.
func TestBackupsUnderLoadAreConsistentAndRestoreTheState(t *testing.T) {
	t.Parallel()
	r := NewWith(t, keeping(journal.Retention{Bytes: 32 << 10}))
	var callers sync.WaitGroup
	for seed := range 4 {
		callers.Go(func() {
			for random, left := fleettest.Rand(seed), 200; left > 0; left-- {
				_, _ = r.Call(RandomCall(random))
			}
		})
	}
	for range 30 {
		r.Run(fmt.Sprint("node c1 | | at=", r.Revision()))
		acknowledged, image := r.Revision(), r.TakeBackup()
		Equal(t, "it has what was acknowledged", image.Info.Revision >= acknowledged, true)
		Equal(t, "problems", r.Problems(image), "")
	}
	callers.Wait()
	r.CheckNothingGrantedTwice()
	want := r.View()
	r.Run("restore")
	sameView(t, "after a restore", want, r.View())
}
