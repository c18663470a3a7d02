package journal_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/memory"
)

// Reservations start and end at random, through several sweeps. Some checkpoints fail, before or after they reach the store.
func TestEndedReservationsStayEndedAndAreSweptOut(t *testing.T) {
	t.Parallel()
	const mostLive, rounds, changesPerRound = 300, 120, 100
	random, workload := rand.New(rand.NewPCG(1, 1)), Must(convert.DecodeWorkload("", ""))
	disk := &TappedStore{Store: memory.New()}
	failing := func(_ store.Batch, apply func() error) error {
		if random.IntN(2) == 0 {
			Must(0, apply())
		}
		return errors.New("the disk failed")
	}
	var live []*fleet.Reservation
	open := func() *journal.Journal {
		var state journal.State
		j := Must(journal.Open(t.Context(), disk, journal.Options{}, &state))
		var got, want []string
		for r := range journal.All[journal.Reservation](&state) {
			got = append(got, r.Name)
		}
		for _, r := range live {
			want = append(want, r.Name)
		}
		Equal(t, "the live reservations", fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(slices.Sorted(slices.Values(want))))
		return j
	}
	j, mostStored, mostLists := open(), 0, 0
	for round := range rounds {
		var changes []*journal.Change
		for revision := j.Revision() + 1; len(changes) < changesPerRound; revision++ {
			r := &fleet.Reservation{Key: fleet.Key{Name: fmt.Sprint(revision)}, State: fleet.Active, Workload: workload, CreateRevision: revision}
			at := random.IntN(2 * mostLive)
			ends := at < len(live)
			if ends {
				r = live[at]
				live = slices.Delete(live, at, at+1)
			} else {
				live = append(live, r)
			}
			changes = append(changes, &journal.Change{Revision: revision, Time: time.Now(), Record: journal.Reservation{Reservation: r}, Deleted: ends})
		}
		Must(0, j.Append(t.Context(), changes))
		if random.IntN(8) == 0 {
			disk.SetTap(failing)
			Equal(t, "the checkpoint failed", j.Checkpoint(t.Context()) != nil, true)
			disk.SetTap(nil)
		} else {
			Must(0, j.Checkpoint(t.Context()))
			Must(0, j.Maintain(t.Context(), time.Now()))
		}
		if reopened := open(); round%37 == 0 {
			j = reopened
		}
		stored, _ := checkpointed(t, disk)
		lists := 0
		Must(0, disk.Scan(t.Context(), store.Range{Table: "tombstones"}, func(store.Record) error {
			lists++
			return nil
		}))
		mostStored, mostLists = max(mostStored, len(stored)), max(mostLists, lists)
	}
	// About 6,000 have ended, and a sweep starts at 1,024.
	if mostStored < 1024 || mostStored > 1024+2*mostLive || mostLists > rounds/2 {
		t.Errorf("the store had up to %d reservations and %d lists of tombstones", mostStored, mostLists)
	}
	Equal(t, "problems", fmt.Sprint(Must(journal.Verify(t.Context(), disk)).Problems), "[]")
}
