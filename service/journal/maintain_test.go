package journal_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/bolt"
	"github.com/topoplace/topoplace/store/memory"
)

func newKeeping(t *testing.T, options journal.Options) *Rig {
	return NewWith(t, api.BackendOptions{Ledger: ledger.Options{Options: options}})
}

func TestChurnKeepsTheFileLevel(t *testing.T) {
	t.Parallel()
	r := newKeeping(t, journal.Options{Events: journal.Retention{Bytes: 256 << 10}})
	r.Run("node a1 a2")
	size := func() int64 { return Must(os.Stat(filepath.Join(r.Dir, bolt.FileName))).Size() }
	r.Churn(1000)
	early := size()
	r.Churn(4500)
	// The file grows in steps of a mebibyte, and uncompacted this churn would take three.
	if late := size(); late > early+1<<20+64<<10 {
		t.Errorf("the file grew from %d to %d bytes", early, late)
	}
}

func TestCompactedEventsLeaveTheStateAndTheInventory(t *testing.T) {
	t.Parallel()
	r := newKeeping(t, journal.Options{Events: journal.Retention{Bytes: 32 << 10}})
	r.Run("node a1 | | rack=old\nnode a1 a2\nreserve old | cpu=2 node=a1")
	old := Must(r.GetReservation(r.Ctx, Ref("old")))
	r.Churn(320)
	r.Options.Ledger.Events.Bytes = 0 // Nothing more is dropped while the test reads.
	r.Run(`restart
		get old               => active 0@a1
		history old           =>
		events                => COMPACTED
		show a1 labels | at=1 => map[rack:old]`)
	Equal(t, "that version's members are unknown", Must(r.GetNode(r.Ctx, "a1", 1)).MembersCompacted, true)
	r.Refused(ErrorOf(r.RevisionAt(r.Ctx, old.Created)), ledger.ReasonCompacted)
	oldest := Must(r.Status(r.Ctx)).Compacted
	Equal(t, "events since the oldest revision", int64(len(Must(r.Events(oldest, history.WatchRequest{})))), r.Revision()-oldest)
}

func TestAgeCompactsHistoryAndUnusedHardware(t *testing.T) {
	t.Parallel()
	r := newKeeping(t, journal.Options{Inventory: journal.Retention{Age: time.Nanosecond}})
	r.Run("node a1 | cpu=4 memory=8Gi\nreserve job | cpu=2\nnode a1 | cpu=8 memory=8Gi")
	r.Eventually("compaction", func() bool {
		return r.Count("inventory") == 0 && r.Count("current", byte(stored.Kind_KIND_HARDWARE)) == 1
	})
	r.Run(`restart
		place | cpu=6  => 0@a1
		show a1 | at=1 => COMPACTED
		history job    => reserved 0@a1
		# The hardware that was dropped is stored again when it comes back.
		node a1 | cpu=4 memory=8Gi
		restart
		place | cpu=6  => no fit`)
}

// A change to a node names its hardware, which is stored apart and is far larger.
func TestTheInventorysSizeBoundCountsHardware(t *testing.T) {
	t.Parallel()
	const bound = 64 << 10
	r := newKeeping(t, journal.Options{Inventory: journal.Retention{Bytes: bound}})
	for i := range 100 {
		r.Run(fmt.Sprintf("node a1 | 4x cpu=96 threads=2 memory=%dMi gpu=2", 4096+i))
	}
	r.Eventually("the store is within twice the bound", func() bool {
		bytes := 0
		Must(r.Disk.Load(r.Ctx, func(record store.Record) error {
			bytes += len(record.Value)
			return nil
		}))
		return bytes < 2*bound
	})
}

func TestAChangeToAGangAppendsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	calls := []string{"update a1 | taint=drain", "update a1 | untaint=drain", "resize gang | replace=7 id=one", "resize gang | drop=9"}
	appended := func(size int) (bytes []int64) {
		r := New(t)
		r.Run(fmt.Sprintf("node a1 b1 b2 b3\nreserve gang | %dx memory=1Mi | nodes=b1,b2,b3 note=long:%02000d", size, 0))
		r.Run("update b1 | cordon\nupdate b2 | cordon\nupdate b3 | cordon\nresize gang | replace=0 id=first\nupdate b1 | uncordon\nupdate b2 | uncordon")
		var total atomic.Int64
		r.Disk.SetTap(func(b store.Batch, apply func() error) error {
			for _, w := range b.Writes {
				if b.Revision > b.Expect {
					total.Add(int64(len(w.Key) + len(w.Value)))
				}
			}
			return apply()
		})
		for _, call := range calls {
			r.Run(call)
			bytes = append(bytes, total.Swap(0))
		}
		Equal(t, "the gang's events", len(Must(r.ReservationHistory(r.Ctx, Ref("gang"), history.PageRequest{})).Items), 2+len(calls))
		return bytes
	}
	small, large := appended(10), appended(1000)
	for i, call := range calls {
		if large[i] > 1000 || large[i] > small[i]+32 {
			t.Errorf("%q appends %d bytes with 1,000 members, and %d with 10", call, large[i], small[i])
		}
	}
}

var keepOneDay = journal.Options{Events: journal.Retention{Age: 24 * time.Hour}}

// loseReply makes a write that reaches the store, and fails.
func loseReply(_ store.Batch, apply func() error) error {
	return errors.Join(apply(), errors.New("the reply was lost"))
}

// Compaction records the last checkpoint too, so it must not put an older one over the records of a newer.
func TestAFailedCheckpointIsRepeatedAlthoughTheClockGoesBack(t *testing.T) {
	t.Parallel()
	start, disk := time.Now(), &TappedStore{Store: memory.New()}
	j := Must(journal.Open(t.Context(), disk, keepOneDay, &journal.State{}))
	gang := &fleet.Reservation{Key: Key("gang"), State: fleet.Active, Workload: Job("", "3x cpu=1"), CreateRevision: 1}
	for i := range 3 {
		gang.Members = append(gang.Members, &fleet.Member{Workload: gang.Workload, Index: i, Node: "a1"})
	}
	shrunk := new(*gang)
	shrunk.Members = gang.Members[:2]
	for i, c := range []*journal.Change{
		{Time: start.Add(-48 * time.Hour), Record: journal.Reservation{Reservation: gang}},
		{Time: start, Record: journal.Reservation{Reservation: shrunk}, Before: journal.Reservation{Reservation: gang}},
		{Time: start, Record: journal.Reservation{Reservation: shrunk}, Deleted: true},
	} {
		c.Revision = int64(i + 1)
		Must(0, j.Append(t.Context(), []*journal.Change{c}))
		if i == 0 {
			Must(0, j.Checkpoint(t.Context()))
		}
	}
	disk.SetTap(loseReply)
	Equal(t, "the checkpoint failed", j.Maintain(t.Context(), start.Add(2*time.Hour)) != nil, true)
	disk.SetTap(nil)
	Must(0, j.Maintain(t.Context(), start))
	found, err := journal.Verify(t.Context(), disk)
	Equal(t, "what Verify finds", fmt.Sprint(found.Reservations, found.Problems, err), "0 [] <nil>")
}

// appendQuota appends a change that was made two days ago.
func appendQuota(t *testing.T, j *journal.Journal) {
	quota := journal.Quota{Quota: &fleet.Quota{Namespace: "lab"}}
	Must(0, j.Append(t.Context(), []*journal.Change{{Revision: j.Revision() + 1, Time: time.Now().Add(-48 * time.Hour), Record: quota}}))
}

func TestHistoryThatLostItsIndexInAFailedCompactionStaysCompacted(t *testing.T) {
	t.Parallel()
	disk := &TappedStore{Store: memory.New()}
	j := Must(journal.Open(t.Context(), disk, keepOneDay, &journal.State{}))
	appendQuota(t, j)
	Must(0, j.Checkpoint(t.Context()))
	disk.SetTap(loseReply)
	Equal(t, "the compaction failed", j.Maintain(t.Context(), time.Now()) != nil, true)
	disk.SetTap(nil)
	appendQuota(t, j)
	Must(0, j.Checkpoint(t.Context()))
	j = Must(journal.Open(t.Context(), disk, keepOneDay, &journal.State{}))
	Equal(t, "compacted up to", journal.OldestKept(j.Events), 1)
}

func TestAStandbyWhoseLastChangeIsCompactedSeesARestoreToThatRevision(t *testing.T) {
	t.Parallel()
	disk, restored, standby := memory.New(), memory.New(), &journal.State{}
	j := Must(journal.Open(t.Context(), disk, keepOneDay, &journal.State{}))
	appendQuota(t, j)
	epoch := Must(journal.Restore(t.Context(), disk, restored, "alice"))
	appendQuota(t, j)
	Must(0, j.Maintain(t.Context(), time.Now()))
	Must(0, errors.Join(standby.Follow(t.Context(), disk), standby.Follow(t.Context(), restored)))
	Equal(t, "the standby's epoch", standby.Epoch(), journal.Epoch{ID: epoch, Paused: true})
}
