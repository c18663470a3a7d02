package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/scheduler"
	"github.com/topoplace/topoplace/store"
)

// A hookedContext lets a test act in the middle of a solve, which asks again and again whether its caller has gone.
type hookedContext struct {
	context.Context
	asked atomic.Int64
	hook  func(times int64)
}

func (c *hookedContext) Err() error {
	// The first time comes before the request has a solver.
	if times := c.asked.Add(1) - 1; times > 0 {
		c.hook(times)
	}
	return c.Context.Err()
}

// hooked returns a rig on the same ledger whose solves call hook.
func hooked(r *Rig, hook func(times int64)) *Rig {
	return &Rig{Backend: r.Backend, T: r.T, Ctx: &hookedContext{Context: r.Ctx, hook: hook}}
}

// meanwhile returns a rig whose first solve waits, after it has taken its snapshot, until a script has run.
func meanwhile(r *Rig, script string) *Rig {
	return hooked(r, func(times int64) {
		if times == 1 {
			r.Run(script)
		}
	})
}

func TestAPlanIsRecheckedAsItCommits(t *testing.T) {
	for _, tc := range []struct{ name, before, call, meanwhile string }{
		{"its room is taken", "", "reserve gang | 20x cpu=3 => NO_FIT", "reserve small | cpu=8"},
		{"its node is cordoned", "", "reserve gang | 20x cpu=3 => NO_FIT", "update a1 | cordon"},
		{"its node is deleted", "", "reserve gang | 20x cpu=3 => NO_FIT", "delete a1"},
		{"its name is taken", "", "reserve gang | 20x cpu=1 => NAME_TAKEN", "reserve gang | cpu=1"},
		{"its quota is used up", "quota default | cpu=20", "reserve gang | 20x cpu=1 => QUOTA_EXCEEDED", "reserve small | cpu=1"},
		{"its quota is lowered", "", "reserve gang | 20x cpu=1 => QUOTA_EXCEEDED", "quota default | cpu=19"},
		{"a pod that it avoids comes to another node of the rack", "", "reserve gang | 20x cpu=1 node=a1 apart=web => NO_FIT", "reserve web | cpu=1 node=a2 app=web"},
		{"a pod that avoids it comes to another node of the rack", "", "reserve gang | 20x cpu=1 node=a1 app=web => NO_FIT", "reserve shy | cpu=1 node=a2 apart=web"},
		{"its victim ends", "reserve old | cpu=1", "reserve gang | 20x cpu=1 | replace=old => NOT_FOUND", "release old"},
		{"a Resize's room is taken", "reserve gang | cpu=3", "resize gang | count=20 => NO_FIT", "reserve small | cpu=8"},
		{"a Resize's quota is used up", "quota default | cpu=20\nreserve gang | cpu=1", "resize gang | count=20 => QUOTA_EXCEEDED", "reserve small | cpu=1"},
		{"a Resize's gang is resized", "reserve gang | 2x cpu=1 node=a1", "resize gang | count=3 => active 0@a1 1@a1 2@a1", "resize gang | count=1"},
		{"a small request is slow", "", "reserve slow | cpu=32 node=a1 => NO_FIT", "reserve quick | cpu=1 node=a1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := New(t)
			r.Run("node a1 a2\n" + tc.before)
			meanwhile(r, tc.meanwhile).Run(tc.call)
			r.CheckNothingGrantedTwice()
		})
	}
}

// A failed commit's revision is used again, so it does not tell the lost version of a gang from the next.
func TestAPlanOnAVersionThatWasLostIsMadeAgain(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve gang | 2x cpu=1")
	stalled, proceed, failed := make(chan struct{}), make(chan struct{}), make(chan struct{})
	r.Disk.SetTap(func(store.Batch, func() error) error {
		r.Disk.SetTap(nil)
		close(stalled)
		<-proceed
		return errors.New("the disk is full")
	})
	go func() {
		defer close(failed)
		r.Run("resize gang | count=3 => OUTCOME_UNKNOWN")
	}()
	<-stalled
	hooked(r, func(times int64) {
		if times == 1 {
			close(proceed)
			<-failed
			r.Run("until resize gang | count=1 => active 0@a1")
		}
	}).Run("resize gang | count=4 => active 0@a1 1@a1 2@a1 3@a1")
}

func TestSmallRequestsFinishDuringALongPlace(t *testing.T) {
	for _, workload := range []string{"20x cpu=1", "cpu=1"} {
		r := New(t)
		r.Run("node a1 a2")
		long := meanwhile(r, "reserve job | cpu=2\nplace | cpu=2\nresize job | count=2\nrelease job\nheartbeat a1")
		placed := Must(long.Place(long.Ctx, scheduler.PlaceRequest{Request: place.Request{Workload: Job("", workload)}}))
		Equal(t, "changes made while the Place was solved", r.Revision()-placed.Revision, 3)
	}
}

// So many members are on each node that one change there voids a plan, and both nodes change in the middle of every solve.
func TestALargeGangFinishesAgainstAStreamOfSmallWrites(t *testing.T) {
	t.Parallel()
	r := New(t)
	r.Run("node a1 a2")
	idle := make(chan struct{}, 1)
	idle <- struct{}{}
	defer func() { <-idle }()
	slow := hooked(r, func(int64) {
		select {
		case <-idle:
		default:
			return // The gang is holding the last writes back.
		}
		written := make(chan struct{})
		go func() {
			defer close(written)
			r.Run("reserve small | 2x cpu=20\nrelease small")
			idle <- struct{}{}
		}()
		select {
		case <-written:
		case <-time.After(200 * time.Millisecond):
		}
	})
	for _, call := range []string{"reserve gang | 60x memory=1Mi", "resize gang | count=120"} {
		slow.Run(call)
	}
	Equal(t, "members", len(Must(r.GetReservation(r.Ctx, Ref("gang"))).Members), 120)
}

func TestConcurrentRequestsBreakNoRule(t *testing.T) {
	t.Parallel()
	r := New(t)
	r.Run("node a1 a2 b1 b2\nquota capped | cpu=44")
	// Yielding in the middle of solves makes them overlap on any number of CPUs.
	yielding := hooked(r, func(int64) { runtime.Gosched() })
	var callers sync.WaitGroup
	var largeGrants atomic.Int64
	for caller := range 8 {
		callers.Go(func() {
			random := fleettest.Rand(caller)
			for range 40 {
				name := fmt.Sprint(fleettest.OneOf(random, "capped", "capped", "default"), "/job", caller)
				size := fleettest.OneOf(random, 1, 2, 17, 20)
				_, err := yielding.Call(fmt.Sprintf("reserve %s | %dx cpu=1 %s", name, size, fleettest.OneOf(random, "", "app=web", "apart=web")))
				if err == nil && size > 16 {
					largeGrants.Add(1)
				}
				if err == nil && random.IntN(3) == 0 {
					_, err = yielding.Call(fmt.Sprintf("resize %s | count=%d", name, size+3))
				}
				if !errors.As(err, new(*place.NoFit)) && !errors.As(err, new(*quota.ExceededError)) && err != nil {
					t.Errorf("%s: %v", name, err)
				}
				checkQuotaAndRacks(r)
				_, _ = r.Call("release " + name) // It may have been refused.
			}
		})
	}
	callers.Wait()
	Equal(t, "large gangs were granted", largeGrants.Load() > 10, true)
}

func checkQuotaAndRacks(r *Rig) {
	r.CheckNothingGrantedTwice()
	s := Must(r.Snapshot(r.Ctx))
	if held := s.Account("capped").Held.Get(fleet.ResourceCPU); held > 44*fleet.Whole {
		r.T.Errorf("at revision %d the namespace holds %dm CPUs", s.Revision, held)
	}
	web, shy := map[string]bool{}, map[string]bool{}
	for _, n := range s.Nodes {
		for _, m := range n.Members {
			// The rule is about the pods of its own namespace.
			where := m.Owner.Namespace + " in rack " + n.Labels["rack"]
			web[where] = web[where] || m.Spec().Labels["app"] == "web"
			shy[where] = shy[where] || len(m.Spec().PodRules.AntiAffinity) > 0
			if web[where] && shy[where] {
				r.T.Errorf("at revision %d, %s has a pod beside one that it avoids", s.Revision, where)
			}
		}
	}
}
