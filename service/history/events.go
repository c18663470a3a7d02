package history

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// EventType says what happened to an object.
type EventType string

// The types of event.
const (
	Added    EventType = "added"
	Modified EventType = "modified"
	Deleted  EventType = "deleted"
	// Bookmark reports progress, and has no object.
	Bookmark EventType = "bookmark"
)

// Event is one change, or a bookmark. At most one of its objects is set, as it
// was after the change or as it ended.
type Event struct {
	Revision int64
	Type     EventType
	Cause    journal.Cause
	Time     time.Time
	Actor    string
	Epoch    string

	// Node has no members.
	Node        *ledger.Node
	Reservation *fleet.Reservation
	Quota       *fleet.Quota
}

// eventOf describes a change to one who sees its object before, afterwards, both or neither.
func eventOf(c *journal.Change, object journal.Record, epoch string, before, after bool) Event {
	e := Event{Revision: c.Revision, Type: Bookmark, Time: c.Time, Epoch: epoch}
	switch {
	case before && after:
		e.Type = Modified
	case after:
		e.Type = Added
	case before:
		e.Type = Deleted
	default:
		return e
	}
	e.Cause, e.Actor = c.Cause, c.Actor
	switch r := object.(type) {
	case *journal.Node:
		e.Node = &ledger.Node{NodeState: fleet.NewNodeState(r.Node, nil, nil), Revision: c.Revision}
	case journal.Reservation:
		e.Reservation = r.Reservation
	case journal.Quota:
		e.Quota = r.Quota
	}
	return e
}

// ReservationHistory returns the kept events of a name or, given a uid, of that
// one reservation. The first page has the newest events, and each page is oldest first.
func (h *History) ReservationHistory(ctx context.Context, ref ledger.Ref, ask PageRequest) (Page[Event], error) {
	page, err := h.eventPage(ctx, "history/"+ref.String(), ask, func(in journal.Span) journal.Entries {
		return h.ledger.Journal().OfReservation(ctx, ref.Key, in)
	}, func(r *fleet.Reservation) bool { return ref.UID == "" || r.UID == ref.UID })
	if err == nil && len(page.Items) == 0 && ask.Token == "" {
		// A live reservation can outlast all its events.
		_, err = h.ledger.GetReservation(ctx, ref)
	}
	return page, err
}

// NodeEvents returns the kept events that added, changed or removed a member on a node, paged as ReservationHistory is.
func (h *History) NodeEvents(ctx context.Context, name string, ask PageRequest) (Page[Event], error) {
	return h.eventPage(ctx, "events/"+name, ask, func(in journal.Span) journal.Entries {
		return h.ledger.Journal().OfMembersOn(ctx, name, in)
	}, func(*fleet.Reservation) bool { return true })
}

func (h *History) eventPage(
	ctx context.Context, list string, ask PageRequest, entries func(journal.Span) journal.Entries, wanted func(*fleet.Reservation) bool,
) (Page[Event], error) {
	at := h.ledger.Position()
	page := Page[Event]{Revision: at.Revision, Epoch: at.Epoch}
	room, token, err := ask.open(list, at.Epoch)
	if err != nil {
		return page, err
	}
	for c, err := range h.decoded(ctx, entries(journal.Span{UpTo: min(cmp.Or(token.Revision, at.Revision), at.Revision), NewestFirst: true})) {
		if err != nil {
			return page, err
		}
		r := c.Record.(journal.Reservation)
		if !wanted(r.Reservation) {
			continue
		}
		if !room.take(len(r.Members)) {
			token.Epoch, token.Revision = at.Epoch, c.Revision
			page.NextToken = token.String()
			break
		}
		page.Items = append(page.Items, eventOf(c, r, at.Epoch, c.Prior() != nil, !c.Deleted))
	}
	slices.Reverse(page.Items)
	return page, nil
}
