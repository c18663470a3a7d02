package history_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
)

// The watch starts in the store, and has to catch up with the writers.
func TestWatchHasEveryRevisionOnce(t *testing.T) {
	t.Parallel()
	r := New(t)
	r.Run("node a1 a2\nimport prod | ns:lab")
	r.Churn(320)
	r.Restart()
	const cycles = 1280
	until, done := r.Revision()+2*cycles, errors.New("done")
	ended := make(chan error)
	go func() {
		next := int64(0)
		ended <- r.Watch(r.Ctx, history.WatchRequest{From: new(int64(0))}, func(e history.Event) error {
			switch {
			case e.Type == history.Bookmark && e.Revision == next-1:
				return nil
			case e.Revision != next:
				return fmt.Errorf("got revision %d, want %d", e.Revision, next)
			case next == until:
				return done
			}
			next++
			return nil
		})
	}()
	r.Churn(cycles)
	Equal(t, "the watch's end", <-ended, done)
}

// The writers finish while the watcher is stuck in send, so it holds up nobody.
func TestSlowWatcherIsDroppedAndResumes(t *testing.T) {
	r := NewWith(t, api.BackendOptions{History: history.Options{MaxWatchLag: 100}})
	r.Run("node a1 a2")
	from := r.Revision()
	err := r.Watch(r.Ctx, history.WatchRequest{}, func(history.Event) error {
		r.Churn(64)
		return nil
	})
	r.Refused(err, ledger.ReasonSlowWatcher)
	dropped, _ := errors.AsType[*ledger.Error](err)
	Equal(t, "the revision to resume from", dropped.Revision, from)
	Equal(t, "events on resuming", len(Must(r.Events(dropped.Revision, history.WatchRequest{}))), 128)
}

func TestCloseEndsWatches(t *testing.T) {
	r := New(t)
	r.Refused(r.Watch(r.Ctx, history.WatchRequest{}, func(history.Event) error { return r.Close() }), ledger.ReasonNotReady)
	r.Run("reserve late | cpu=1 => NOT_READY")
}

// A stored change to a gang is completed by undoing the later ones, and a reload replaces the index that finds those.
func TestAWatchThatOutlastsAReloadShowsNoLaterChangeEarly(t *testing.T) {
	r := New(t)
	r.Run("node a1 a2 a3\nreserve gang | 3x cpu=32\nupdate a1 | taint=drain\nrestart")
	done := errors.New("done")
	err := r.Watch(r.Ctx, history.WatchRequest{From: new(int64(0))}, func(e history.Event) error {
		switch SpellEvent(e) {
		case "added gang reserved":
			r.Disk.SetTap(func(store.Batch, func() error) error {
				r.Disk.SetTap(nil)
				return errors.New("the disk is full")
			})
			r.Run("node b1 => OUTCOME_UNKNOWN\nuntil list => gang\nupdate a3 | taint=drain")
		case "modified gang degraded":
			Equal(t, "the marks of the member whose node was tainted later", len(e.Reservation.Members[2].Degraded), 0)
			return done
		}
		return nil
	})
	if !errors.Is(err, done) {
		r.Refused(err, ledger.ReasonNotReady)
	}
}
