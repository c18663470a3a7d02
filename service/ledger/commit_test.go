package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/store"
)

// stall holds up the next commit. It returns once a goroutine's write is in it.
func (r *rig) stall(write func(), outcome func(apply func() error) error) (proceed func()) {
	entered, gate := make(chan struct{}), make(chan struct{})
	r.disk.setTap(func(_ store.Batch, apply func() error) error {
		r.disk.setTap(nil)
		close(entered)
		<-gate
		return outcome(apply)
	})
	go write()
	<-entered
	return func() { close(gate) }
}

func (r *rig) waiting() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pending.changes)
}

func TestNothingIsShownBeforeItIsDurable(t *testing.T) {
	var commits []int
	r := newRig(t, Options{OnCommit: func(c CommitStats) { commits = append(commits, c.Changes) }})
	r.nodes("a1")
	replies := make(chan error, 16)
	proceed := r.stall(func() { replies <- errorOf(r.try("most", "cpu=24")) }, func(apply func() error) error { return apply() })
	for name, read := range map[string]func(context.Context) error{
		"GetReservation": func(ctx context.Context) error { return errorOf(r.GetReservation(ctx, key("most"))) },
		"GetNode":        func(ctx context.Context) error { return errorOf(r.GetNode(ctx, "a1", 0)) },
		"ListNodes":      func(ctx context.Context) error { return errorOf(r.ListNodes(ctx, fleet.Selector{}, PageRequest{})) },
		"Status":         func(ctx context.Context) error { return errorOf(r.Status(ctx)) },
		"Place": func(ctx context.Context) error {
			return errorOf(r.Place(ctx, PlaceRequest{Request: place.Request{Workload: job("cpu=1")}}))
		},
		"a refusal": func(ctx context.Context) error {
			return lastOf(r.Reserve(ctx, alice, ReserveRequest{Key: key("more"), Workload: job("cpu=24")}))
		},
		"Watch": func(ctx context.Context) error {
			return r.Watch(ctx, WatchRequest{From: new(int64(1))}, func(e Event) error { return checkReached(e.Revision, 1) })
		},
	} {
		ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
		if err := read(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s did not wait for the commit: %v", name, err)
		}
		cancel()
	}
	for i := range 8 {
		go func() { replies <- errorOf(r.try(fmt.Sprint("small-", i), "cpu=1")) }()
	}
	r.eventually("eight writes wait", func() bool { return r.waiting() == 8 })
	equal(t, "early replies", len(replies), 0)
	proceed()
	for range 9 {
		r.ok(<-replies)
	}
	equal(t, "changes in each commit", fmt.Sprint(commits), "[1 1 8]")
}

func TestFailedCommitRebuildsFromTheStore(t *testing.T) {
	for want, outcome := range map[string]func(apply func() error) error{
		"old":       func(func() error) error { return errors.New("the disk is full") },
		"first old": func(apply func() error) error { return errors.Join(apply(), errors.New("the reply was lost")) },
	} {
		r := newRig(t, Options{})
		r.nodes("a1")
		from := r.reserve("old", "cpu=2").Revision
		replies := make(chan error)
		proceed := r.stall(func() { replies <- errorOf(r.try("first", "cpu=2", requestID("id"))) }, outcome)
		go func() { replies <- errorOf(r.try("second", "cpu=2")) }()
		r.eventually("the second write waits", func() bool { return r.waiting() == 1 })
		proceed()
		r.refused(<-replies, ReasonOutcomeUnknown)
		r.refused(<-replies, ReasonOutcomeUnknown)
		r.eventually("recovery", func() bool { return r.Ready() == nil })
		equal(t, "live", r.names(), want)
		r.reserve("first", "cpu=2", requestID("id"))
		equal(t, "events", r.story(from), "added first reserved")
	}
}

func TestFailedCheckpointLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{Events: Retention{Age: time.Nanosecond}})
	r.nodes("a1")
	var once sync.Once
	failed := make(chan struct{})
	r.disk.setTap(func(b store.Batch, apply func() error) (err error) {
		if err = apply(); b.Revision == b.Expect {
			once.Do(func() {
				err = errors.New("the reply was lost")
				close(failed)
			})
		}
		return err
	})
	r.reserve("brief", "cpu=2")
	<-failed
	r.release("brief")
	r.reserve("lasting", "cpu=2")
	r.eventually("a later checkpoint", func() bool { return r.count(tableEvents, 0) == 0 })
	r.restart()
	equal(t, "live", r.names(), "lasting")
}

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	r.reserve("one", "cpu=2")
	r.reserve("two", "cpu=2")
	faulty := Caller{Allow: func(victim *fleet.Reservation) error {
		if victim.Name == "two" {
			panic("a fault")
		}
		return nil
	}}
	func() {
		defer func() { equal(t, "panic", recover(), "a fault") }()
		_, _, _ = r.Reserve(r.ctx, faulty, ReserveRequest{Key: key("new"), Workload: job("cpu=2"), Replace: []Ref{ref("one"), ref("two")}})
	}()
	r.eventually("recovery", func() bool { return r.Ready() == nil })
	equal(t, "CPUs held", r.node("a1").Used.CPUs.Len(), 4)
}

func TestMissingChangeIsDamage(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	lost := r.reserve("one", "cpu=2").Revision
	r.reserve("two", "cpu=2")
	r.ok(r.Close())
	r.ok(r.disk.Compact(r.ctx, store.Range{Table: tableEvents, To: revisionKey(lost + 1)}))
	if _, err := Open(r.ctx, r.disk, r.options); !errors.Is(err, store.ErrDamaged) {
		t.Errorf("got %v, want ErrDamaged", err)
	}
}

func TestRestoredCopyHasANewEpochAndWaits(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	r.reserve("job", "cpu=2")
	r.reserve("hold", "cpu=2", ttl(time.Hour))
	epoch := must(r.Status(r.ctx)).Epoch
	token := must(r.ListReservations(r.ctx, ReservationFilter{}, PageRequest{Size: 1})).NextToken

	r.restore(r.backup())

	equal(t, "live", r.names(), "hold job")
	r.refused(errorOf(r.try("new", "cpu=2")), ReasonPaused)
	r.refused(lastOf(r.Resize(r.ctx, alice, ResizeRequest{Ref: ref("job"), Counts: map[string]int{"0": 2}})), ReasonPaused)
	r.refused(errorOf(r.events(1, WatchRequest{Epoch: epoch})), ReasonWrongEpoch)
	r.refused(errorOf(r.ListReservations(r.ctx, ReservationFilter{}, PageRequest{Token: token})), ReasonWrongEpoch)
	must(r.Renew(r.ctx, alice, ref("hold"), time.Nanosecond))
	r.release("job")
	r.reserve("running", "cpu=2", func(ask *ReserveRequest) { ask.Assignments = assigning("a1", "30-31") })
	r.release("running")
	equal(t, "live while paused", r.names(), "hold")
	must(r.Resume(r.ctx, alice))
	r.eventually("the hold expires", func() bool { return r.names() == "" })
	r.restart()
	r.reserve("new", "cpu=2")
}

// After a failed sync the commit can be read from the kernel's cache, and still be lost with the power.
func TestFailedCommitThatCanBeReadIsSyncedBeforeItIsShown(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	tried := make(chan error, 1)
	r.disk.setTap(func(b store.Batch, apply func() error) error {
		if b.Revision == b.Expect {
			r.disk.setTap(nil)
			tried <- r.Ready()
		}
		return errors.Join(apply(), errors.New("the sync failed"))
	})
	r.refused(errorOf(r.try("job", "cpu=2")), ReasonOutcomeUnknown)
	r.eventually("recovery", func() bool { return r.Ready() == nil })
	equal(t, "further commits before it was ready", len(tried), 1)
	r.refused(<-tried, ReasonNotReady)
	equal(t, "live", r.names(), "job")
}
