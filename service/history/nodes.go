package history

import (
	"cmp"
	"context"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// NodeVersion is one version of a node's record.
type NodeVersion struct {
	Revision int64
	Time     time.Time
	Actor    string
	// Changes compares it with the version before.
	Changes []NodeChange
	Deleted bool
	// Reported is set where the node's agent made the change, as for any change of hardware.
	Reported bool
}

// presentNode is a node's record, state and members at the newest revision. Any may be missing.
type presentNode struct {
	name     string
	revision int64
	record   *journal.Node
	state    *fleet.NodeState
	members  []*fleet.Member
}

func (h *History) readNode(ctx context.Context, name string) (now presentNode, err error) {
	err = h.ledger.Read(ctx, func(s *ledger.State) error {
		now = presentNode{name, s.Revision(), s.NodeRecord(name), s.Node(name), s.MembersOn(name)}
		return nil
	})
	return now, err
}

// GetNode returns a node and its members at a revision, or at present for zero.
func (h *History) GetNode(ctx context.Context, name string, revision int64) (ledger.Node, error) {
	now, err := h.readNode(ctx, name)
	if err != nil {
		return ledger.Node{}, err
	}
	if revision == 0 || revision == now.revision {
		if now.record == nil {
			return ledger.Node{}, ledger.NoSuchNode(name)
		}
		return ledger.Node{NodeState: now.state, Revision: now.record.Revision}, nil
	}
	record, err := h.recordAt(ctx, now, "revision", revision)
	if err != nil {
		return ledger.Node{}, err
	}
	if record == nil {
		return ledger.Node{}, ledger.Errorf(ledger.ReasonNotFound, "node %q did not exist at revision %d", name, revision)
	}
	members, err := h.membersAt(ctx, now, revision)
	compacted := ledger.ReasonOf(err) == ledger.ReasonCompacted
	if err != nil && !compacted {
		return ledger.Node{}, err
	}
	return ledger.Node{NodeState: fleet.NewNodeState(record.Node, members, nil), Revision: record.Revision, MembersCompacted: compacted}, nil
}

// recordAt returns a node's record at a revision, or nil. That is what the next change after it replaced.
func (h *History) recordAt(ctx context.Context, now presentNode, field string, revision int64) (*journal.Node, error) {
	if revision < 0 {
		return nil, fleet.Invalid(field, "must not be negative")
	}
	if err := checkReached(revision, now.revision); err != nil {
		return nil, err
	}
	if now.record != nil && now.record.Revision <= revision {
		return now.record, nil
	}
	j := h.ledger.Journal()
	for c, err := range h.decoded(ctx, j.OfNode(ctx, now.name, journal.Span{After: revision, UpTo: now.revision})) {
		if err != nil {
			return nil, err
		}
		if then, existed := c.Prior().(*journal.Node); existed && then.Revision <= revision {
			return then, nil
		}
		break
	}
	return nil, journal.CheckKept(revision, j.Inventory)
}

// membersAt starts from the members at present. For each reservation that has
// changed on the node since a revision, it takes those that the first such change replaced.
func (h *History) membersAt(ctx context.Context, now presentNode, revision int64) ([]*fleet.Member, error) {
	j, reader := h.ledger.Journal(), h.newReader()
	if err := journal.CheckKept(revision, j.Events); err != nil {
		return nil, err
	}
	undone := map[fleet.Key]bool{}
	var members []*fleet.Member
	for e, err := range j.OfMembersOn(ctx, now.name, journal.Span{After: revision, UpTo: now.revision}) {
		if err != nil {
			return nil, err
		}
		first := !undone[e.Key()]
		undone[e.Key()] = true
		if !first || !e.Deleted() && !e.Modifies() {
			continue
		}
		c, err := reader.Decode(ctx, e)
		if err != nil {
			return nil, err
		}
		for _, m := range c.Prior().(journal.Reservation).Members {
			if m.Node == now.name {
				members = append(members, m)
			}
		}
	}
	for _, m := range now.members {
		if !undone[m.Owner] {
			members = append(members, m)
		}
	}
	if err := journal.CheckKept(revision, j.Events); err != nil {
		return nil, err
	}
	return members, nil
}

// NodeVersions lists the kept versions of a node's record, newest first.
func (h *History) NodeVersions(ctx context.Context, name string, ask PageRequest) (page Page[NodeVersion], err error) {
	now, err := h.readNode(ctx, name)
	if err != nil {
		return page, err
	}
	page.Revision, page.Epoch = now.revision, h.ledger.Position().Epoch
	room, token, err := ask.open("versions/"+name, page.Epoch)
	if err != nil {
		return page, err
	}
	in := journal.Span{UpTo: min(cmp.Or(token.Revision, now.revision), now.revision), NewestFirst: true}
	for c, err := range h.decoded(ctx, h.ledger.Journal().OfNode(ctx, name, in)) {
		if err != nil {
			return page, err
		}
		if !room.take(0) {
			token.Epoch, token.Revision = page.Epoch, c.Revision
			page.NextToken = token.String()
			break
		}
		version := NodeVersion{Revision: c.Revision, Time: c.Time, Actor: c.Actor, Deleted: c.Deleted, Reported: c.Cause == journal.CauseReported}
		if !c.Deleted {
			before, _ := c.Before.(*journal.Node)
			version.Changes = diffNodes(before, c.Record.(*journal.Node))
		}
		page.Items = append(page.Items, version)
	}
	if len(page.Items) == 0 && ask.Token == "" {
		if now.record == nil {
			return page, ledger.NoSuchNode(name)
		}
		// The change that made the present version has been compacted.
		page.Items = []NodeVersion{{Revision: now.record.Revision}}
	}
	return page, nil
}

// CompareNode says how a node differs between two revisions. A zero to is the present.
func (h *History) CompareNode(ctx context.Context, name string, from, to int64) ([]NodeChange, error) {
	now, err := h.readNode(ctx, name)
	if err != nil {
		return nil, err
	}
	before, errBefore := h.recordAt(ctx, now, "fromRevision", from)
	after, errAfter := h.recordAt(ctx, now, "toRevision", cmp.Or(to, now.revision))
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return nil, err
	}
	if before == nil && after == nil {
		return nil, ledger.Errorf(ledger.ReasonNotFound, "node %q existed at neither revision", name)
	}
	return diffNodes(before, after), nil
}
