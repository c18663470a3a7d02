package ledger

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/store"
)

// load replaces the state with the store's, exactly as it was recorded. It leaves records empty.
func (l *Ledger) load(ctx context.Context, records *journal.State) error {
	j, err := journal.Open(ctx, l.store, l.options.Options, records)
	if err != nil {
		return err
	}
	defer func() { *records = journal.State{} }()
	s, err := restoreState(records, l.options.Levels)
	if err != nil {
		return err
	}
	s.restoreUsage(records, j.LastChanged(records))
	s.requests, err = j.RequestIDs(ctx, j.Revision(), math.MaxInt)
	if err := cmp.Or(err, s.readEnded(ctx, j)); err != nil {
		return err
	}
	// A commit whose sync failed can be read and yet not be on disk. One that succeeds after it settles that.
	if known := l.Journal(); known != nil && known.Revision() < j.Revision() {
		if err := j.Sync(ctx); err != nil {
			return err
		}
	}
	s.startTimers()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal.Store(j)
	l.steady.Store(s.steady)
	l.feed.reset(s.revision, s.epoch.ID)
	l.state, l.newest, l.reloading = s, nil, false
	signal(l.timersMoved)
	return nil
}

func restoreState(records *journal.State, levels []string) (*State, error) {
	s := newState(levels)
	s.revision, s.epoch = records.Revision(), records.Epoch()
	for ns := range journal.All[*journal.Namespace](records) {
		s.namespaces[ns.Name] = ns
		s.fleet.SetNamespace(ns.Name, ns.Labels)
	}
	for q := range journal.All[journal.Quota](records) {
		s.putAccount(quota.Account{Namespace: q.Namespace, Quota: q.Quota})
	}
	for n := range journal.All[*journal.DepartedNode](records) {
		s.departed[n.Name] = n
	}
	if err := s.restoreReservations(records); err != nil {
		return nil, err
	}
	groups := map[string]fleet.MemoryGroups{}
	for g := range journal.All[*journal.MemoryGroups](records) {
		groups[g.Node] = g.Groups
	}
	for n := range journal.All[*journal.Node](records) {
		s.nodes.ReplaceOrInsert(n)
	}
	for n := range ascend(s.nodes) {
		s.fleet.Put(fleet.NewNodeState(n.Node, s.nodeless[n.Name], groups[n.Name]))
		delete(s.nodeless, n.Name)
		if n.Report != nil {
			s.machines.Add(n.Hardware, n.Machine)
		}
	}
	s.restoreRepacks(records)
	s.fleet.SetLearning(records.Learning())
	return s, nil
}

// restoreReservations leaves every member without a node. The nodes then take theirs.
func (s *State) restoreReservations(records *journal.State) error {
	// In key order a tree fills from one end, which stays in the CPU's cache. The keys are copied for the same reason.
	type keyed struct {
		key fleet.Key
		*fleet.Reservation
	}
	var sorted []keyed
	for r := range journal.All[journal.Reservation](records) {
		sorted = append(sorted, keyed{r.Key, r.Reservation})
	}
	slices.SortFunc(sorted, func(a, b keyed) int { return a.key.Compare(b.key) })
	for i, each := range sorted {
		r := each.Reservation
		if i > 0 && sorted[i-1].key == r.Key {
			return fmt.Errorf("%w: reservation %s is recorded twice", store.ErrDamaged, r.Key)
		}
		s.put(r)
		s.charge(r.Namespace, quota.Charge(r, r.Members))
		s.indexNominee(r)
		for _, m := range r.Members {
			s.nodeless[m.Node] = append(s.nodeless[m.Node], m)
		}
	}
	return nil
}

// readEnded fills the window of reservations that ended recently.
func (s *State) readEnded(ctx context.Context, j *journal.Journal) error {
	reader := j.NewReader(nil) // An ending stores its reservation whole.
	for e, err := range j.Between(ctx, max(s.revision-windowRevisions, journal.OldestKept(j.Events)), s.revision, j.Events) {
		if err != nil {
			return err
		}
		if !e.IsReservation() || !e.Deleted() {
			continue
		}
		c, err := reader.Decode(ctx, e)
		if err != nil {
			return err
		}
		s.noteEnded(c.Record.(journal.Reservation).Reservation)
	}
	s.ended.trim(s.revision)
	return nil
}

// startTimers gives every hold, heartbeat and toleration a full interval.
func (s *State) startTimers() {
	s.start = time.Now()
	t := &Txn{State: s, Now: s.start}
	for _, r := range slices.AppendSeq(slices.Collect(s.Reservations()), s.Waiters()) {
		if mustBeRenewed(r) {
			t.extendHold(r)
		}
		t.setLimitTimerAt(r, s.steady.at(t.Now))
	}
	for n := range ascend(s.nodes) {
		t.setTaintTimers(n.Node)
		t.expectHeartbeat(n.Node)
		t.followDrain(n.Name)
		if s.Node(n.Name).Overdrawn() {
			t.expectMeasurement(n.Node)
		}
		if timers := t.nodeTimers[n.Name]; len(timers.taintedAt) > 0 {
			t.timers.set(&timers.toleration, 0)
		}
	}
}
