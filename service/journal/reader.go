package journal

import (
	"cmp"
	"context"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/topoplace/topoplace/service/fleet"
)

// Present returns the live reservation of a name, or nil, and a revision on disk at which that is so.
type Present func(context.Context, fleet.Key) (*fleet.Reservation, int64, error)

// Reader decodes entries. It is not safe for concurrent use.
//
// A change that stores only part of a reservation is completed from the version
// on either side of it. A reader keeps the versions that it made last, so
// reading a gang's changes in order, or in reverse, decodes each change once.
type Reader struct {
	journal *Journal
	decoder *decoder
	present Present
	// recent has the last change decoded for each reservation, by key. members counts theirs.
	recent  *simplelru.LRU[string, versions]
	members int
}

// versions is a reservation before and after one change.
type versions struct{ before, after *fleet.Reservation }

// recentMembers bounds the memory of a reader.
const recentMembers = 2 * fleet.MaxMembers

// NewReader returns a reader that asks present where history has no whole version of a reservation.
func (j *Journal) NewReader(present Present) *Reader {
	const recentReservations = 256
	r := &Reader{journal: j, decoder: newDecoder(j.store), present: present}
	// The size is positive.
	r.recent, _ = simplelru.NewLRU(recentReservations, func(_ string, v versions) { r.members -= len(v.after.Members) })
	return r
}

// Decode returns a change with its records whole. It leaves out Writes, Demand and Request, which history does not show.
func (r *Reader) Decode(ctx context.Context, e Entry) (c *Change, err error) {
	in := e.change
	c = &Change{Revision: e.Revision, Time: e.Time(), Actor: in.GetActor(), Cause: Cause(in.GetCause()), Deleted: in.GetDeleted()}
	switch {
	case e.IsReservation():
		var v versions
		v, err = r.reservation(ctx, e)
		c.Record = Reservation{v.after}
		if v.before != nil {
			c.Before = Reservation{v.before}
		}
	case len(in.GetKey()) > 0:
		c.Record, err = r.decoder.record(ctx, in.GetKey(), in.GetRecord())
		if err == nil && len(in.GetBefore()) > 0 {
			c.Before, err = r.decoder.record(ctx, in.GetKey(), in.GetBefore())
		}
	}
	if err != nil {
		// Compaction may have taken what the change refers to.
		return nil, cmp.Or(CheckKept(e.Revision-1, r.journal.logOf(e)), err)
	}
	return c, nil
}

func (r *Reader) reservation(ctx context.Context, e Entry) (v versions, err error) {
	before, after, err := e.reservations()
	if err != nil {
		return v, err
	}
	key := string(e.change.GetKey())
	switch last, known := r.recent.Get(key); {
	case isWhole(after):
		v.after, err = decodeReservation(after, nil, nil)
	case known && last.after.Revision == before.GetRevision():
		v.after, err = decodeReservation(after, before, last.after)
	case known && last.before != nil && last.before.Revision == e.Revision:
		v.after, err = decodeReservation(after, after, last.before)
	default:
		v.after, err = r.seek(ctx, e)
		if err == nil {
			v.after, err = decodeReservation(after, after, v.after)
		}
	}
	if err == nil && before != nil {
		v.before, err = decodeReservation(before, after, v.after)
	}
	if err == nil && !isWhole(after) {
		r.remember(key, v)
	}
	return v, err
}

func (r *Reader) remember(key string, v versions) {
	r.recent.Remove(key)
	r.recent.Add(key, v)
	r.members += len(v.after.Members)
	for r.members > recentMembers {
		r.recent.RemoveOldest()
	}
}

// seek returns a reservation with the members and details that it had after a
// change. It finds the next whole version, and undoes the changes in between.
func (r *Reader) seek(ctx context.Context, e Entry) (*fleet.Reservation, error) {
	whole, upTo, err := r.present(ctx, e.Key())
	if err != nil {
		return nil, err
	}
	for later, err := range r.journal.OfReservation(ctx, e.Key(), Span{After: e.Revision, UpTo: upTo}) {
		if err != nil {
			return nil, err
		}
		_, after, err := later.reservations()
		if err != nil {
			return nil, err
		}
		if isWhole(after) {
			upTo = later.Revision
			whole, err = decodeReservation(after, nil, nil)
			if err != nil {
				return nil, err
			}
			break
		}
	}
	if whole == nil || (Reservation{whole}).key() != string(e.change.GetKey()) {
		return nil, damaged("reservation %s has no whole version after revision %d", e.Key(), e.Revision)
	}
	for later, err := range r.journal.OfReservation(ctx, e.Key(), Span{After: e.Revision, UpTo: upTo, NewestFirst: true}) {
		if err != nil {
			return nil, err
		}
		before, after, err := later.reservations()
		// An ending changes no member, and so has no before.
		if err == nil && before != nil {
			whole, err = decodeReservation(before, after, whole)
		}
		if err != nil {
			return nil, err
		}
	}
	return whole, CheckKept(e.Revision-1, r.journal.Events)
}
