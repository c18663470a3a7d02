package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
)

// stall holds up the next commit. It returns once a goroutine's call is in it.
func stall(r *Rig, call func(), outcome func(apply func() error) error) (proceed func()) {
	entered, gate := make(chan struct{}), make(chan struct{})
	r.Disk.SetTap(func(_ store.Batch, apply func() error) error {
		r.Disk.SetTap(nil)
		close(entered)
		<-gate
		return outcome(apply)
	})
	go call()
	<-entered
	return func() { close(gate) }
}

// applied returns the revision in memory, without waiting for the disk.
func applied(r *Rig) (revision int64) {
	r.Apply(Alice, func(t *ledger.Txn) error {
		revision = t.Revision()
		return nil
	})
	return revision
}

func TestNothingIsShownBeforeItIsDurable(t *testing.T) {
	var commits []int
	r := NewWith(t, api.BackendOptions{Ledger: ledger.Options{OnCommit: func(c ledger.CommitStats) { commits = append(commits, len(c.Changes)) }}})
	r.Run("node a1")
	replies := make(chan error, 16)
	proceed := stall(r, func() { replies <- ErrorOf(r.Call("reserve most | cpu=24")) }, func(apply func() error) error { return apply() })
	for _, read := range []string{"get most", "show a1", "list", "place | cpu=1", "reserve more | cpu=24"} {
		ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
		_, err := (&Rig{Backend: r.Backend, T: t, Ctx: ctx}).Call(read)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%q did not wait for the commit: %v", read, err)
		}
		cancel()
	}
	Equal(t, "the revision that watchers see", r.Position().Revision, 1)
	for i := range 8 {
		go func() { replies <- ErrorOf(r.Call(fmt.Sprintf("reserve small-%d | cpu=1", i))) }()
	}
	r.Eventually("eight writes wait", func() bool { return applied(r) == 10 })
	Equal(t, "early replies", len(replies), 0)
	proceed()
	for range 9 {
		r.OK(<-replies)
	}
	Equal(t, "changes in each commit", fmt.Sprint(commits), "[1 1 8]")
}

func TestFailedCommitRebuildsFromTheStore(t *testing.T) {
	for want, outcome := range map[string]func(apply func() error) error{
		"old":       func(func() error) error { return errors.New("the disk is full") },
		"first old": func(apply func() error) error { return errors.Join(apply(), errors.New("the reply was lost")) },
	} {
		r := New(t)
		r.Run("node a1\nreserve old | cpu=2\nmark")
		replies := make(chan error)
		proceed := stall(r, func() { replies <- ErrorOf(r.Call("reserve first | cpu=2 | id=id")) }, outcome)
		go func() { replies <- ErrorOf(r.Call("reserve second | cpu=2")) }()
		r.Eventually("the second write waits", func() bool { return applied(r) == 4 })
		proceed()
		r.Refused(<-replies, ledger.ReasonOutcomeUnknown)
		r.Refused(<-replies, ledger.ReasonOutcomeUnknown)
		r.Run("until list => " + want + `
			reserve first | cpu=2 | id=id
			events => added first reserved
			reserve rest | cpu=28 => active 0@a1`)
	}
}

// After a failed sync the commit can be read from the kernel's cache, and still be lost with the power.
func TestFailedCommitThatCanBeReadIsSyncedBeforeItIsShown(t *testing.T) {
	r := New(t)
	r.Run("node a1")
	tried := make(chan error, 1)
	r.Disk.SetTap(func(b store.Batch, apply func() error) error {
		if b.Revision == b.Expect {
			r.Disk.SetTap(nil)
			tried <- r.Ready()
		}
		return errors.Join(apply(), errors.New("the sync failed"))
	})
	r.Run("reserve job | cpu=2 => OUTCOME_UNKNOWN\nuntil list => job")
	Equal(t, "further commits before it was ready", len(tried), 1)
	r.Refused(<-tried, ledger.ReasonNotReady)
}

func TestFailedCheckpointLosesNothing(t *testing.T) {
	t.Parallel()
	r := NewWith(t, keeping(journal.Retention{Age: time.Nanosecond}))
	r.Run("node a1")
	var once sync.Once
	failed := make(chan struct{})
	r.Disk.SetTap(func(b store.Batch, apply func() error) error {
		err := apply()
		if b.Revision == 2 && b.Expect == 2 {
			once.Do(func() {
				err = errors.New("the reply was lost")
				close(failed)
			})
		}
		return err
	})
	r.Run("reserve brief | cpu=2")
	<-failed
	r.Run("release brief\nreserve lasting | cpu=2")
	r.Eventually("a later checkpoint", func() bool { return r.Count("events") == 0 })
	r.Run("restart\nlist => lasting")
}

func keeping(retention journal.Retention) api.BackendOptions {
	return api.BackendOptions{Ledger: ledger.Options{Options: journal.Options{Inventory: retention, Events: retention}}}
}

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve job | cpu=2")
	func() {
		defer func() { Equal(t, "panic", recover(), "a fault") }()
		r.Apply(Alice, func(t *ledger.Txn) error {
			t.End(t.Reservation(Key("job")), fleet.Released, journal.CauseReleased)
			panic("a fault")
		})
	}()
	r.Run("until list => job\nreserve rest | cpu=31 => NO_FIT")
}

// The lock is held from before the renewal arrives until after the hold and the node would have run out.
func TestRenewalsAndHeartbeatsCountFromTheirArrival(t *testing.T) {
	t.Parallel()
	r := New(t)
	r.Run("node a1 | | interval=400ms\nreserve kept | cpu=2 | ttl=1200ms\nmark\nreserve abandoned | cpu=2 | ttl=100ms")
	var calls sync.WaitGroup
	r.Apply(Alice, func(*ledger.Txn) error {
		calls.Go(func() { r.Run("renew kept => held 0@a1") })
		calls.Go(func() { r.Run("heartbeat a1") })
		time.Sleep(1500 * time.Millisecond)
		return nil
	})
	calls.Wait()
	r.Run("until get abandoned => expired 0@a1\nevents => added abandoned reserved, deleted abandoned expired")
}

func TestAPlainRenewalAndARestartMoveTheExpiry(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve job | cpu=2 | ttl=1h")
	for _, call := range []string{"renew job", "restart"} {
		before := Must(r.GetReservation(r.Ctx, Ref("job"))).Expires
		r.Run(call)
		Equal(t, "later after "+call, Must(r.GetReservation(r.Ctx, Ref("job"))).Expires.After(before), true)
	}
}

func TestRequestIDIsForgottenInTime(t *testing.T) {
	t.Parallel()
	r := NewWith(t, api.BackendOptions{Ledger: ledger.Options{RequestMemory: time.Millisecond}})
	r.Run("node a1\nreserve job | cpu=4 | id=one\nrelease job\nuntil reserve job | cpu=4 | id=one => active 0@a1")
}

func TestIdenticalHardwareIsShared(t *testing.T) {
	r := New(t)
	r.Run("node a1 a2\nrestart\nnode a3\nnode b1 | cpu=4 memory=8Gi")
	nodes := Must(r.Snapshot(r.Ctx)).Nodes
	Equal(t, "one machine in memory", nodes[0].Machine == nodes[1].Machine && nodes[1].Machine == nodes[2].Machine, true)
	Equal(t, "machines stored", r.Count("current", 2), 2)
}
