package ledger

import (
	"time"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// state is the ledger's memory. It runs ahead of the store by the changes that
// wait to be committed, and is used only under the lock.
type state struct {
	revision int64
	identity *identity
	fleet    *place.Fleet

	nodes        *btree.BTreeG[*nodeRecord]
	reservations *btree.BTreeG[*fleet.Reservation]
	ended        window[*fleet.Reservation]
	namespaces   map[string]*namespace
	quotas       map[string]*fleet.Quota
	// requests gives the revision that each remembered request id made.
	requests map[fleet.Digest]int64

	// orphans holds, by node name, the members whose node is not in the fleet.
	orphans  map[string][]*fleet.Member
	hardware map[fleet.Digest]*hardware
	// used is what each namespace's live reservations hold.
	used map[string]fleet.Resources

	// start is the zero of the alarms' monotonic clock.
	start  time.Time
	alarms alarms
	holds  map[fleet.Key]*alarm
	vitals map[string]*vitals

	// latest is the last snapshot taken, until the next change.
	latest *Snapshot
	// probe saves allocating a key for each look-up.
	probe fleet.Reservation
}

const treeDegree = 16

func newState(levels []string) *state {
	return &state{
		fleet:        place.New(levels),
		nodes:        btree.NewG(treeDegree, func(a, b *nodeRecord) bool { return a.name < b.name }),
		reservations: btree.NewG(treeDegree, func(a, b *fleet.Reservation) bool { return a.Compare(b.Key) < 0 }),
		namespaces:   map[string]*namespace{},
		quotas:       map[string]*fleet.Quota{},
		requests:     map[fleet.Digest]int64{},
		orphans:      map[string][]*fleet.Member{},
		hardware:     map[fleet.Digest]*hardware{},
		used:         map[string]fleet.Resources{},
		holds:        map[fleet.Key]*alarm{},
		vitals:       map[string]*vitals{},
	}
}

// live returns the live reservation of a name, or nil.
func (s *state) live(key fleet.Key) *fleet.Reservation {
	s.probe.Key = key
	r, _ := s.reservations.Get(&s.probe)
	return r
}

// node returns a node's record, or nil.
func (s *state) node(name string) *nodeRecord {
	n, _ := s.nodes.Get(&nodeRecord{name: name})
	return n
}

// membersOn returns the members on a node, whether or not the node is known.
func (s *state) membersOn(node string) []*fleet.Member {
	if n := s.fleet.Node(node); n != nil {
		return n.Members
	}
	return s.orphans[node]
}

// txn is one caller's turn under the lock.
//
// A change to a reservation has two steps. First its members are moved with
// addMember, removeMember and replaceMember, which the solver sees at once.
// Then save records it. Moves that no save follows are rolled back.
type txn struct {
	*state
	by      Caller
	now     time.Time
	changes []*change
	// dirty is set once memory has been changed.
	dirty bool
	// moved holds what each move since the last save replaced, oldest first.
	moved []move
	// suspects names the nodes whose members settle must look at again.
	suspects []string
}

// log gives a change the next revision, with the memory groups that the moves before it altered.
func (t *txn) log(c *change) *change {
	t.revision++
	t.dirty, t.latest = true, nil
	c.revision, c.time, c.actor = t.revision, t.now, t.by.Name
	c.groups = t.keepMoves()
	t.changes = append(t.changes, c)
	t.ended.trim(t.revision)
	return c
}

// save records next, a new value, in place of old, which is nil for a new
// reservation. It leaves the members where they are.
func (t *txn) save(old, next *fleet.Reservation, cause Cause) *change {
	c := t.log(&change{cause: cause, record: next, deleted: !next.Live()})
	next.Revision = c.revision
	if old == nil {
		next.UID, next.CreateRevision = t.identity.uid(c.revision), c.revision
		next.Created, next.Creator = t.now, t.by.Name
	} else {
		t.account(old, -1)
	}
	if old != nil && !c.deleted {
		c.before = old
	}
	if c.deleted {
		next.Ended = t.now
		t.reservations.Delete(next)
		t.ended.add(next)
	} else {
		t.reservations.ReplaceOrInsert(next)
		t.account(next, +1)
	}
	if old != nil && old.State == fleet.Held && next.State != fleet.Held {
		t.stopHold(next.Key)
	}
	return c
}

// end frees what a live reservation holds, and returns it as it ended.
func (t *txn) end(r *fleet.Reservation, as fleet.State, cause Cause) *fleet.Reservation {
	for _, m := range r.Members {
		t.removeMember(m)
	}
	return t.saveEnded(r, as, cause)
}

func (t *txn) saveEnded(r *fleet.Reservation, as fleet.State, cause Cause) *fleet.Reservation {
	ended := *r
	ended.State = as
	t.save(r, &ended, cause)
	return &ended
}
