package ledger

import (
	"strconv"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/quota"
)

// Caller says who asks for a change.
type Caller struct {
	// Name is recorded with the change.
	Name string
	// Allow, if set, is shown each existing reservation that the call would
	// change, end or return. Its error refuses the call, and is returned as it
	// is. It may run under the ledger's lock, so it must be quick.
	Allow func(*fleet.Reservation) error
}

// May returns why the caller may not change a reservation, or nil.
func (c Caller) May(r *fleet.Reservation) error {
	if c.Allow == nil {
		return nil
	}
	return c.Allow(r)
}

// SystemActor makes the changes that nobody asks for, such as expiry and staleness.
const SystemActor = "system"

// Txn is one caller's turn under the lock. All its changes share one commit.
type Txn struct {
	*State
	Caller Caller
	Now    time.Time

	changes []*journal.Change
	// dirtyNodes names the nodes whose members may have become degraded, or recovered.
	dirtyNodes []string
	// borrowers names the reclaimable reservations that may have to leave, or may stay after all.
	borrowers map[fleet.Key]struct{}
	// evictionsToReview names the reservations whose eviction by a drain or a repacking plan must be checked again.
	evictionsToReview []fleet.Key
	// repacksDue is set once a repacking plan may have a step to take, and changedRepackNodes names those of its nodes that have changed.
	repacksDue         bool
	changedRepackNodes []string
	// groupsBefore has the memory groups that nodes had before the turn changed them.
	groupsBefore map[string]fleet.MemoryGroups
}

// log gives a change the next revision.
func (t *Txn) log(c *journal.Change) *journal.Change {
	t.revision++
	t.snapshot = nil
	c.Revision, c.Time, c.Actor = t.revision, t.Now, t.Caller.Name
	t.changes = append(t.changes, c)
	t.ended.trim(t.revision)
	return c
}

// Finish makes the changes that follow from the turn's own, and returns the last revision. Every turn ends with it.
func (t *Txn) Finish() int64 {
	t.updateDegraded()
	t.updatePressure()
	t.advanceRepacks()
	t.reviewEvictions()
	t.saveMemoryGroups()
	t.saveUsage()
	return t.revision
}

// Save records next in place of old, which is nil for a new reservation. It
// moves the members that differ, whether or not they fit, charges the quota and
// starts or stops its timers. next must not be shared yet: Save completes it.
func (t *Txn) Save(old, next *fleet.Reservation, cause journal.Cause) *journal.Change {
	c := t.log(&journal.Change{Cause: cause, Record: journal.Reservation{Reservation: next}, Deleted: !next.Live()})
	next.Revision, next.Eviction = c.Revision, t.dueEviction(next)
	var before, after []*fleet.Member
	if old == nil {
		// An epoch has each revision once, so no uid is ever used again.
		next.UID = t.epoch.ID + "-" + strconv.FormatInt(c.Revision, 10)
		next.CreateRevision, next.Created, next.Creator = c.Revision, t.Now, t.Caller.Name
	} else {
		before = old.Members
	}
	if c.Deleted {
		next.Ended = t.Now
		t.noteEnded(next)
	} else {
		after = next.Members
	}
	if len(after) > 0 && (old == nil || old.State != next.State) {
		next.Started = t.Now
	}
	if t.put(next) {
		t.lineVersion++
	}
	if old != nil && !c.Deleted {
		c.Before = journal.Reservation{Reservation: old}
	}
	left, joined := t.moveMembers(before, after)
	more := quota.Charge(next, joined).Minus(quota.Charge(next, left))
	t.charge(next.Namespace, more)
	t.countUsage(ownerOf(next), more, t.Now)
	t.setHoldTimer(old, next)
	t.setLimitTimer(next)
	t.indexNominee(next)
	return c
}

// End frees what a live reservation holds, and returns it as it ended.
func (t *Txn) End(r *fleet.Reservation, as fleet.State, cause journal.Cause) *fleet.Reservation {
	ended := *r
	ended.State = as
	t.Save(r, &ended, cause)
	return &ended
}

// Grant saves a reservation whose members were just placed, and has the packing score learn from it. waiter is nil unless it has waited.
func (t *Txn) Grant(waiter, r *fleet.Reservation, request *journal.Request) {
	t.confirmBeforeDrains(r)
	c := t.Save(waiter, r, journal.CauseReserved)
	t.takeAllotment(r)
	t.Remember(request, c)
	c.Demand = t.fleet.Learn(r.Workload)
	// A tallied kind's example may be an earlier workload. The journal stores only a
	// group number of the granted one, so make that group the example.
	tallied := c.Demand.Tallied
	for group := range r.Workload.Groups {
		if r.Workload.Groups[group].Count > 0 && len(tallied) > 0 {
			tallied[0].Workload, tallied[0].Group = r.Workload, group
			tallied = tallied[1:]
		}
	}
}

// Current returns a reservation that was just saved, with any degraded marks that it gets at once.
func (t *Txn) Current(r *fleet.Reservation) *fleet.Reservation {
	if len(t.dirtyNodes) == 0 {
		return r
	}
	t.updateDegraded()
	return t.Reservation(r.Key)
}
