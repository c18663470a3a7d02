package ledger

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// readChanges returns all the changes in (after, upTo], or reports that some are no longer kept.
func readChanges(ctx context.Context, d *decoder, after, upTo int64, logs ...*changeLog) ([]*change, error) {
	entries, err := readEntries(ctx, d.store, after, upTo, logs...)
	changes := make([]*change, len(entries))
	for i := 0; i < len(entries) && err == nil; i++ {
		changes[i], err = d.change(ctx, entries[i])
	}
	return changes, cmp.Or(checkKept(after, logs...), err)
}

// changesAt yields those changes at some revisions that are about the right
// thing. It skips any that compaction takes meanwhile.
func (j *journal) changesAt(ctx context.Context, g *changeLog, revisions []int64, about func(record) bool) iter.Seq2[*change, error] {
	return func(yield func(*change, error) bool) {
		d := newDecoder(j.store)
		for _, revision := range revisions {
			changes, err := readChanges(ctx, d, revision-1, revision, g)
			switch {
			case ReasonOf(err) == ReasonCompacted:
			case err != nil || len(changes) == 0:
				yield(nil, cmp.Or(err, damaged("the change at revision %d is missing", revision)))
				return
			case about(changes[0].record) || about(changes[0].before):
				if !yield(changes[0], nil) {
					return
				}
			}
		}
	}
}

func newestFirst(revisions []int64) []int64 {
	slices.Reverse(revisions)
	return revisions
}

// changesOf yields the kept changes to a reservation name up to a revision, newest first.
func (j *journal) changesOf(ctx context.Context, key fleet.Key, upTo int64) iter.Seq2[*change, error] {
	return j.changesAt(ctx, j.events, newestFirst(j.events.find(reservationSubject(key), 0, upTo)), func(r record) bool {
		reservation, ok := r.(*fleet.Reservation)
		return ok && reservation.Key == key
	})
}

func isNode(name string) func(record) bool {
	return func(r record) bool {
		n, ok := r.(*nodeRecord)
		return ok && n.name == name
	}
}

func isOn(node string) func(record) bool {
	return func(r record) bool {
		reservation, ok := r.(*fleet.Reservation)
		return ok && reservation.On(node)
	}
}

// lastEvents takes up to limit changes, newest first, and returns them as events, oldest first.
func lastEvents(changes iter.Seq2[*change, error], limit int, epoch string) (events []Event, err error) {
	if limit < 0 {
		return nil, fleet.Invalid("limit", "must not be negative")
	}
	for c, err := range changes {
		if err != nil {
			return nil, err
		}
		if events = append(events, c.event(epoch, !c.deleted, c.prior() != nil)); len(events) == pageSize(limit) {
			break
		}
	}
	slices.Reverse(events)
	return events, nil
}

// ReservationHistory returns the last kept events of a name, oldest first. A zero limit is DefaultPageSize.
func (l *Ledger) ReservationHistory(ctx context.Context, key fleet.Key, limit int) ([]Event, error) {
	at := l.feed.position()
	events, err := lastEvents(l.journal.Load().changesOf(ctx, key, at.revision), limit, at.epoch)
	if err == nil && len(events) == 0 {
		// A live reservation can outlast all its events.
		_, err = l.GetReservation(ctx, key)
	}
	return events, err
}

// NodeEvents returns the last kept events of the reservations on a node, oldest first.
func (l *Ledger) NodeEvents(ctx context.Context, name string, limit int) ([]Event, error) {
	at, j := l.feed.position(), l.journal.Load()
	revisions := newestFirst(j.events.find(nodeSubject(name), 0, at.revision))
	return lastEvents(j.changesAt(ctx, j.events, revisions, isOn(name)), limit, at.epoch)
}

// nodeAt is a node's record and members at one revision. Either may be missing.
type nodeAt struct {
	revision int64
	record   *nodeRecord
	state    *fleet.NodeState
	members  []*fleet.Member
}

func (l *Ledger) nodeNow(ctx context.Context, name string) (now nodeAt, err error) {
	err = l.read(ctx, func(s *state) error {
		now = nodeAt{s.revision, s.node(name), s.fleet.Node(name), s.membersOn(name)}
		return nil
	})
	return now, err
}

// GetNode returns a node and its members at a revision, or at present for zero.
func (l *Ledger) GetNode(ctx context.Context, name string, revision int64) (Node, error) {
	now, err := l.nodeNow(ctx, name)
	if err != nil {
		return Node{}, err
	}
	if revision == 0 || revision == now.revision {
		if now.record == nil {
			return Node{}, noSuchNode(name)
		}
		return Node{NodeState: now.state, Revision: now.record.revision}, nil
	}
	j := l.journal.Load()
	record, err := j.recordAt(ctx, name, now, "revision", revision)
	if err != nil {
		return Node{}, err
	}
	if record == nil {
		return Node{}, refuse(ReasonNotFound, "node %q did not exist at revision %d", name, revision)
	}
	members, err := j.membersAt(ctx, name, now, revision)
	compacted := ReasonOf(err) == ReasonCompacted
	if err != nil && !compacted {
		return Node{}, err
	}
	return Node{NodeState: fleet.NewNodeState(record.Node, members, nil), Revision: record.revision, MembersCompacted: compacted}, nil
}

// recordAt returns a node's record at a revision, or nil: what the next change after that replaced.
func (j *journal) recordAt(ctx context.Context, name string, now nodeAt, field string, revision int64) (*nodeRecord, error) {
	if revision < 0 {
		return nil, fleet.Invalid(field, "must not be negative")
	}
	if err := checkReached(revision, now.revision); err != nil {
		return nil, err
	}
	if now.record != nil && now.record.revision <= revision {
		return now.record, nil
	}
	var then *nodeRecord
	for c, err := range j.changesAt(ctx, j.inventory, j.inventory.find(nodeSubject(name), revision, now.revision), isNode(name)) {
		if err != nil {
			return nil, err
		}
		then, _ = c.prior().(*nodeRecord)
		break
	}
	if then != nil && then.revision <= revision {
		return then, nil
	}
	return nil, checkKept(revision, j.inventory)
}

// membersAt starts from the members at present, and undoes each reservation's changes since a revision.
func (j *journal) membersAt(ctx context.Context, node string, now nodeAt, revision int64) ([]*fleet.Member, error) {
	if err := checkKept(revision, j.events); err != nil {
		return nil, err
	}
	undone := map[fleet.Key]bool{}
	var members []*fleet.Member
	for c, err := range j.changesAt(ctx, j.events, j.events.find(nodeSubject(node), revision, now.revision), isOn(node)) {
		if err != nil {
			return nil, err
		}
		key := c.record.(*fleet.Reservation).Key
		if then, existed := c.prior().(*fleet.Reservation); existed && !undone[key] {
			members = append(members, then.Members...)
		}
		undone[key] = true
	}
	members = slices.DeleteFunc(members, func(m *fleet.Member) bool { return m.Node != node })
	for _, m := range now.members {
		if !undone[m.Owner] {
			members = append(members, m)
		}
	}
	if err := checkKept(revision, j.events); err != nil {
		return nil, err
	}
	return members, nil
}

// NodeVersions lists the kept versions of a node's record, newest first.
func (l *Ledger) NodeVersions(ctx context.Context, name string, ask PageRequest) (page Page[NodeVersion], err error) {
	now, err := l.nodeNow(ctx, name)
	if err != nil {
		return page, err
	}
	page.Revision, page.Epoch = now.revision, l.feed.position().epoch
	size, token, err := ask.open("versions/"+name, page.Epoch)
	if err != nil {
		return page, err
	}
	j := l.journal.Load()
	upTo := min(cmp.Or(token.Revision, now.revision), now.revision)
	// oldest is the version before those listed. Its own change may have been compacted.
	oldest := now.record
	for c, err := range j.changesAt(ctx, j.inventory, newestFirst(j.inventory.find(nodeSubject(name), 0, upTo)), isNode(name)) {
		if err != nil {
			return page, err
		}
		if len(page.Items) == size {
			token.Epoch, token.Revision = page.Epoch, c.revision
			page.NextToken = token.String()
			return page, nil
		}
		oldest, _ = c.prior().(*nodeRecord)
		version := NodeVersion{Revision: c.revision, Time: c.time, Actor: c.actor, Deleted: c.deleted}
		if !c.deleted {
			version.Changes = diffNodes(oldest, c.record.(*nodeRecord))
		}
		page.Items = append(page.Items, version)
	}
	if len(page.Items) == 0 && ask.Token == "" {
		if oldest == nil {
			return page, noSuchNode(name)
		}
		page.Items = []NodeVersion{{Revision: oldest.revision}}
	}
	return page, nil
}

// CompareNode says how a node differs between two revisions. A zero to is the present.
func (l *Ledger) CompareNode(ctx context.Context, name string, from, to int64) ([]NodeChange, error) {
	now, err := l.nodeNow(ctx, name)
	if err != nil {
		return nil, err
	}
	j := l.journal.Load()
	before, errBefore := j.recordAt(ctx, name, now, "fromRevision", from)
	after, errAfter := j.recordAt(ctx, name, now, "toRevision", cmp.Or(to, now.revision))
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return nil, err
	}
	if before == nil && after == nil {
		return nil, refuse(ReasonNotFound, "node %q existed at neither revision", name)
	}
	return diffNodes(before, after), nil
}

// RevisionAt returns the last revision that was made by a time. Where that is
// before the first change the error is ReasonNotFound.
func (l *Ledger) RevisionAt(ctx context.Context, when time.Time) (int64, error) {
	revision, j := l.feed.position().revision, l.journal.Load()
	for _, g := range j.logs() {
		keys := store.Range{Table: g.table, From: revisionKey(g.firstAfter(when)), To: revisionKey(revision + 1)}
		if err := l.store.Scan(ctx, keys, func(r store.Record) error {
			var c stored.Change
			if err := unmarshal(r.Value, &c); err != nil || !timeFrom(c.GetTime()).After(when) {
				return err
			}
			revision = keyRevision(r.Key) - 1
			return store.ErrStop
		}); err != nil {
			return 0, err
		}
	}
	if revision == 0 {
		return 0, refuse(ReasonNotFound, "nothing had been recorded by %s", when.UTC().Format(time.RFC3339))
	}
	if j.inventory.droppedAfter(when) || j.events.droppedAfter(when) {
		return 0, refuse(ReasonCompacted, "history from %s is no longer kept", when.UTC().Format(time.RFC3339))
	}
	return revision, nil
}
