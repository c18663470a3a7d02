package history

import (
	"context"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// scannedPerPage bounds the changes that one page reads, however few of them match.
const scannedPerPage = 1 << 16

// ListWithEnded lists the live reservations as ListReservations does, and after them those that ended
// at or after a time, in the order in which they ended. A page may be short without being the last.
func (h *History) ListWithEnded(ctx context.Context, filter ReservationFilter, since time.Time, ask PageRequest) (page Page[*fleet.Reservation], err error) {
	room, token, err := ask.open(reservationList, h.ledger.Position().Epoch)
	if err != nil {
		return page, err
	}
	j := h.ledger.Journal()
	if token.Scanned == nil {
		filter.IncludeEnded = false
		page, err = h.ListReservations(ctx, filter, ask)
		if err != nil || page.NextToken != "" {
			return page, err
		}
		for _, r := range page.Items {
			room.take(len(r.Members))
		}
		// Where the time is not kept this is zero, and the scan starts at the oldest change that is.
		before, _, err := j.RevisionAt(ctx, since.Add(-time.Nanosecond), page.Revision)
		if err != nil {
			return page, err
		}
		token = pageToken{List: reservationList, Epoch: page.Epoch, Revision: page.Revision, Scanned: &before}
	}
	page.Revision, page.Epoch = token.Revision, token.Epoch
	scanned := max(*token.Scanned, journal.OldestKept(j.Events))
	reader, left := h.newReader(), scannedPerPage
	for e, err := range j.Between(ctx, scanned, token.Revision, j.Events) {
		var r *fleet.Reservation
		if err == nil && !e.Time().Before(since) {
			r, err = filter.endedBy(ctx, reader, e)
		}
		compacted := ledger.ReasonOf(err) == ledger.ReasonCompacted
		if err != nil && !compacted {
			return page, err
		}
		if compacted || left == 0 || r != nil && !room.take(len(r.Members)) {
			token.Scanned = &scanned
			page.NextToken = token.String()
			break
		}
		if r != nil {
			page.Items = append(page.Items, r)
		}
		scanned, left = e.Revision, left-1
	}
	if dropped := j.Events.DroppedUntil(); !dropped.Before(since) {
		page.KeptSince = dropped
	}
	return page, nil
}

// endedBy returns the matching reservation that a change ended, or nil. It decodes only those that may match.
func (f *ReservationFilter) endedBy(ctx context.Context, reader *journal.Reader, e journal.Entry) (*fleet.Reservation, error) {
	if !e.IsReservation() || !e.Deleted() || f.Namespace != "" && e.Key().Namespace != f.Namespace || f.Node != "" && !e.Touches(f.Node) {
		return nil, nil
	}
	c, err := reader.Decode(ctx, e)
	if err != nil {
		return nil, err
	}
	if r := c.Record.(journal.Reservation).Reservation; f.matches(r) {
		return r, nil
	}
	return nil, nil
}
