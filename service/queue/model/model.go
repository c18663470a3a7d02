// Package model is a queue.World in memory, with a clock that its user moves.
// The simulator and the queue's tests run the real line on it.
package model

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/usage"
)

// Cluster is a fleet with its reservations and its line.
type Cluster struct {
	Fleet *place.Fleet
	// Status is the line as of the last Settle.
	Status *queue.Status
	// OnStart, if set, is told of each reservation that is granted, and OnEvict of each that is asked to leave.
	OnStart, OnEvict func(*fleet.Reservation)

	options           queue.Options
	line              *queue.Line
	now               time.Time
	position          int
	version, revision int64

	live, waiters, evicted map[fleet.Key]*fleet.Reservation
	accounts               map[string]quota.Account
	shares                 usage.Shares
}

// New returns a cluster on a fleet that has no members yet.
func New(f *place.Fleet, now time.Time, options queue.Options) *Cluster {
	type byKey = map[fleet.Key]*fleet.Reservation
	c := &Cluster{
		Fleet: f, Status: &queue.Status{}, options: options, now: now,
		live: byKey{}, waiters: byKey{}, evicted: byKey{}, accounts: map[string]quota.Account{}, shares: usage.NewShares(),
	}
	c.Restart()
	return c
}

// Restart forgets all that the line does not store.
func (c *Cluster) Restart() { c.line, c.position = queue.New(c.Fleet.Levels(), c.options), 0 }

// Settle makes passes over the line until none is due.
func (c *Cluster) Settle(ctx context.Context) {
	for again := true; again && ctx.Err() == nil; {
		var status *queue.Status
		status, again = c.line.Pass(ctx, c)
		if status != nil {
			c.Status = status
		}
	}
}

// SetTime moves the clock. Nothing becomes overdue by that alone.
func (c *Cluster) SetTime(now time.Time) { c.now = now }

// SetQuota replaces a namespace's quota.
func (c *Cluster) SetQuota(q *fleet.Quota) {
	account := c.Account(q.Namespace)
	account.Quota = q
	c.accounts[q.Namespace] = account
	c.version++
}

// Submit adds a reservation that either has its Waiting or its Members, and completes it.
func (c *Cluster) Submit(r *fleet.Reservation) {
	c.revision++
	r.UID, r.CreateRevision, r.Created, r.State = strconv.FormatInt(c.revision, 10), c.revision, c.now, fleet.Waiting
	if r.Waiting == nil {
		c.start(r, r.Members, time.Time{})
	} else {
		c.put(r)
	}
}

// Release ends a live reservation.
func (c *Cluster) Release(key fleet.Key) {
	ended := *c.live[key]
	ended.State = fleet.Released
	c.Fleet.Remove(ended.Members...)
	c.charge(&ended, -1)
	c.put(&ended)
}

func (c *Cluster) start(r *fleet.Reservation, members []*fleet.Member, confirmBy time.Time) {
	next := r.Granted(members, confirmBy)
	next.Started = c.now
	c.Fleet.Add(members...)
	c.Fleet.Learn(r.Workload)
	c.charge(next, +1)
	c.put(next)
	if c.OnStart != nil {
		c.OnStart(next)
	}
}

func (c *Cluster) charge(r *fleet.Reservation, sign int) {
	change, account := quota.Charge(r, r.Members).Times(sign), c.Account(r.Namespace)
	account.Held = account.Held.Plus(change)
	c.accounts[r.Namespace] = account
	c.shares.Add(usage.Owner{Namespace: r.Namespace, Creator: r.Creator}, change, c.now)
}

func (c *Cluster) put(r *fleet.Reservation) {
	file := func(in map[fleet.Key]*fleet.Reservation, belongs bool) (concerned bool) {
		concerned = belongs || in[r.Key] != nil
		delete(in, r.Key)
		if belongs {
			in[r.Key] = r
		}
		return concerned
	}
	file(c.live, r.Live())
	if waits, evicted := file(c.waiters, r.State == fleet.Waiting), file(c.evicted, r.Live() && r.Eviction != nil); waits || evicted {
		c.version++
	}
}

// Changes is part of queue.World.
func (c *Cluster) Changes() (changes place.Changes) {
	changes, c.position = c.Fleet.ChangesSince(c.position)
	return changes
}

// Now is part of queue.World.
func (c *Cluster) Now() time.Time { return c.now }

// Version is part of queue.World.
func (c *Cluster) Version() int64 { return c.version }

// Paused is part of queue.World. A model is never restored from a backup.
func (*Cluster) Paused() bool { return false }

// Kept is part of queue.World. A model applies no plans.
func (*Cluster) Kept() *queue.Kept { return nil }

// Waiters is part of queue.World.
func (c *Cluster) Waiters() iter.Seq[*fleet.Reservation] { return maps.Values(c.waiters) }

// Evicted is part of queue.World.
func (c *Cluster) Evicted() iter.Seq[*fleet.Reservation] {
	return slices.Values(slices.SortedFunc(maps.Values(c.evicted), func(a, b *fleet.Reservation) int { return a.Compare(b.Key) }))
}

// Reservation is part of queue.World.
func (c *Cluster) Reservation(key fleet.Key) *fleet.Reservation { return c.live[key] }

// Reservations is part of queue.World.
func (c *Cluster) Reservations() iter.Seq[*fleet.Reservation] {
	return func(yield func(*fleet.Reservation) bool) {
		for _, r := range c.live {
			if r.Waiting == nil && !yield(r) {
				return
			}
		}
	}
}

// ReservationsIn is part of queue.World.
func (c *Cluster) ReservationsIn(namespace string) iter.Seq[*fleet.Reservation] {
	return slices.Values(slices.DeleteFunc(slices.Collect(c.Reservations()), func(r *fleet.Reservation) bool { return r.Namespace != namespace }))
}

// Account is part of queue.World.
func (c *Cluster) Account(namespace string) quota.Account {
	account := c.accounts[namespace]
	account.Namespace = namespace
	return account
}

// NamespaceUse is part of queue.World.
func (c *Cluster) NamespaceUse(namespace string) fleet.Resources {
	return c.shares.Namespace(namespace, c.now)
}

// CreatorUse is part of queue.World.
func (c *Cluster) CreatorUse(creator string) fleet.Resources { return c.shares.Creator(creator, c.now) }

// Grant is part of queue.World.
func (c *Cluster) Grant(waiter *fleet.Reservation, confirmBy time.Time, recheck func(place.Changes) []*fleet.Member) bool {
	members := recheck(c.Changes())
	if len(members) > 0 {
		c.start(c.live[waiter.Key], members, confirmBy)
	}
	return len(members) > 0
}

// Copy returns holdings that later changes leave as they are.
func (c *Cluster) Copy() queue.Holdings {
	return &Cluster{live: maps.Clone(c.live), accounts: maps.Clone(c.accounts)}
}

// Search is part of queue.World. It returns when the search has ended, so that a run can be repeated.
func (c *Cluster) Search(search func(queue.Holdings)) { search(c) }

// HoldOtherGrants is part of queue.World. Nothing else runs during a pass.
func (*Cluster) HoldOtherGrants() (release func()) { return func() {} }

// StoreEarmark is part of queue.World.
func (c *Cluster) StoreEarmark(waiter *fleet.Reservation, earmark []*fleet.Member) {
	c.put(c.live[waiter.Key].WithEarmark(earmark))
}

// Evict is part of queue.World.
func (c *Cluster) Evict(r *fleet.Reservation, eviction *fleet.Eviction) {
	next := *c.live[r.Key]
	next.Eviction = eviction
	c.put(&next)
	if eviction != nil && c.OnEvict != nil {
		c.OnEvict(&next)
	}
}
