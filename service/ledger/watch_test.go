package ledger

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestWatchHasEveryRevisionOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.nodes("a1", "a2")
	r.ok(r.SetNamespace(r.ctx, alice, "default", "", nil))
	// The watch starts in the store and has to catch up with the writers.
	r.churn(320)
	r.restart()
	const cycles = 1280
	until, done := r.revision()+2*cycles, errors.New("done")
	ended := make(chan error)
	go func() {
		next := int64(0)
		ended <- r.Watch(r.ctx, WatchRequest{From: new(int64(0))}, func(e Event) error {
			switch {
			case e.Type == Bookmark && e.Revision == next-1:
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
	r.churn(cycles)
	equal(t, "the watch's end", <-ended, done)
}

func TestWatchFilters(t *testing.T) {
	r := newRig(t, Options{BookmarkInterval: 5 * time.Millisecond})
	r.nodes("a1", "b1")
	r.update("b1", NodeUpdate{SetLabels: fleettest.Labels("rack=a")})
	r.update("a1", NodeUpdate{RemoveLabels: []string{"rack"}})
	r.reserve("job", "cpu=2")
	must(r.SetQuota(r.ctx, alice, "team", map[string]int64{"cpu": 1}))
	for _, from := range []string{"memory", "the store"} {
		for _, tc := range []struct {
			ask  WatchRequest
			want string
		}{
			{WatchRequest{Kinds: []Kind{KindReservation}}, "added job reserved"},
			{WatchRequest{Kinds: []Kind{KindReservation, KindQuota}, Namespace: "team"}, "added team updated"},
			{WatchRequest{Kinds: []Kind{KindNode}, Selector: fleettest.Selector("rack=a")}, "added a1 reported, added b1 updated, deleted a1 updated"},
		} {
			got := without(convert.Map(must(r.events(0, tc.ask)), spell), "bookmark")
			equal(t, "from "+from, strings.Join(got, ", "), tc.want)
		}
		r.restart()
	}
	r.refused(errorOf(r.events(99, WatchRequest{})), ReasonCompacted)
	r.refused(errorOf(r.events(0, WatchRequest{Epoch: "other"})), ReasonWrongEpoch)
}

func TestSlowWatcherIsDroppedAndResumes(t *testing.T) {
	r := newRig(t, Options{MaxWatchLag: 100})
	r.nodes("a1", "a2")
	from := r.revision()
	// The writers finish while the watcher is stuck in send, so it holds up nobody.
	err := r.Watch(r.ctx, WatchRequest{}, func(Event) error {
		r.churn(64)
		return nil
	})
	r.refused(err, ReasonSlowWatcher)
	dropped, _ := errors.AsType[*Error](err)
	equal(t, "revision to resume from", dropped.Revision, from)
	equal(t, "events on resuming", len(must(r.events(dropped.Revision, WatchRequest{}))), 128)
}

func TestCloseEndsWatches(t *testing.T) {
	r := newRig(t, Options{})
	r.refused(r.Watch(r.ctx, WatchRequest{}, func(Event) error { return r.Close() }), ReasonNotReady)
	r.refused(errorOf(r.try("late", "cpu=1")), ReasonNotReady)
}
