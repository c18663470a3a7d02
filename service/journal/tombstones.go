package journal

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// leastSweep is the fewest tombstones that are worth a sweep.
const leastSweep = 1024

// tombstones are the reservations that have ended and are still in tableCurrent, by the revisions that created them.
//
// Reservations end in no order, so deleting each at the next checkpoint would rewrite a page for each.
// A checkpoint only lists them, in tableTombstones. Once there is one for every two live
// reservations, the next checkpoints sweep them out in key order, and so several from each page.
type tombstones struct {
	// waiting are for the next sweep. sweeping are what is left of this one, in order.
	waiting, sweeping []int64
	// sweepUpTo is the last checkpoint whose list the sweep covers, or zero once those lists are gone.
	sweepUpTo int64
}

// getsTombstone reports whether an ended reservation is small enough to share a page with others.
func getsTombstone(r *fleet.Reservation) bool {
	const fewMembers = 4
	return len(r.Members) <= fewMembers && detailsBytes(r) <= smallDetailsBytes
}

// readTombstones returns all that are listed, in order. Some may have been swept already.
func readTombstones(ctx context.Context, s store.Store) (ended []int64, err error) {
	err = s.Scan(ctx, store.Range{Table: tableTombstones}, func(r store.Record) error {
		var in stored.Tombstones
		err := unmarshal(r.Value, &in)
		ended = append(ended, in.GetCreateRevisions()...)
		return err
	})
	slices.Sort(ended)
	return slices.Compact(ended), err
}

// hasTombstone reports whether a key of tableCurrent is among those that readTombstones returned.
func hasTombstone(ended []int64, key []byte) bool {
	if kindOf(key) != stored.Kind_KIND_RESERVATION {
		return false
	}
	_, found := slices.BinarySearch(ended, keyRevision(key[1:]))
	return found
}

// step is the part of the sweep that a checkpoint takes. It is larger than what the checkpoint adds, so that sweeps keep up.
func (t *tombstones) step(ended []int64) []int64 {
	const leastStep = 64
	return t.sweeping[:min(len(t.sweeping), leastStep+len(ended))]
}

// writes returns what a checkpoint writes: its step of the sweep, and the list of what has ended since the last.
func (t *tombstones) writes(checkpoint int64, ended []int64, m *marshaller) (writes []store.Record) {
	for _, created := range t.step(ended) {
		writes = append(writes, store.Record{Table: tableCurrent, Key: []byte(reservationKey(created))})
	}
	if len(ended) > 0 {
		writes = append(writes, store.Record{Table: tableTombstones, Key: revisionKey(checkpoint), Value: m.bytes(&stored.Tombstones{CreateRevisions: ended})})
	}
	return writes
}

// written notes that a checkpoint is on disk, and starts a sweep if one is due.
func (t *tombstones) written(checkpoint int64, ended []int64, liveReservations int) {
	t.waiting, t.sweeping = append(t.waiting, ended...), t.sweeping[len(t.step(ended)):]
	if t.sweepUpTo == 0 && len(t.waiting) >= max(leastSweep, liveReservations/2) {
		slices.Sort(t.waiting)
		*t = tombstones{sweeping: t.waiting, sweepUpTo: checkpoint}
	}
}

// dropSweptLists ends a sweep that has nothing left to delete.
func (t *tombstones) dropSweptLists(ctx context.Context, s store.Store) error {
	if t.sweepUpTo == 0 || len(t.sweeping) > 0 {
		return nil
	}
	err := s.Compact(ctx, revisions(tableTombstones, 0, t.sweepUpTo))
	if err == nil {
		t.sweeping, t.sweepUpTo = nil, 0
	}
	return err
}
