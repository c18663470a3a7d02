package journal

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/store"
)

// maxReplay is how many changes a State may be behind before reading the checkpoint again is the shorter way.
const maxReplay = 1 << 15

// decodeBatch is how many reservations are read before they are decoded side by side.
const decodeBatch = 1 << 14

var errDiverged = errors.New("the store's history is not the one that was followed")

// State is the current records of a store, decoded. A standby replica keeps one
// up to date, so that taking over has only the newest changes left to read.
//
// Its zero value is empty. It is not safe for concurrent use.
type State struct {
	decoder *decoder
	// records is by key. It is nil while the state is empty.
	records map[string]Record
	demand  demand
	// revision is that of the last change applied. Its time tells it from the same revision of another epoch.
	revision, time int64
}

// Revision returns how far the state has followed.
func (s *State) Revision() int64 { return s.revision }

// Epoch returns the store's epoch, which has no ID in a new store.
func (s *State) Epoch() Epoch {
	epoch, _ := s.records[Epoch{}.key()].(Epoch)
	return epoch
}

// Learning returns what the packing score has learned.
func (s *State) Learning() place.Learning { return s.demand.learning() }

// All yields the records of one kind, in no order.
func All[R Record](s *State) iter.Seq[R] {
	return func(yield func(R) bool) {
		for _, record := range s.records {
			if r, ok := record.(R); ok && !yield(r) {
				return
			}
		}
	}
}

// Follow catches up with a store, which must not change meanwhile. The state
// stays empty while the store has an older format, which only its writer may migrate.
func (s *State) Follow(ctx context.Context, from store.Store) error {
	upTo, errRevision := from.Revision(ctx)
	progress, errProgress := readProgress(ctx, from)
	if err := cmp.Or(errRevision, errProgress); err != nil {
		return err
	}
	if progress.GetFormat() < store.FormatVersion {
		*s = State{}
		return nil
	}
	if s.records != nil && s.revision <= upTo && upTo-s.revision <= maxReplay {
		s.decoder.store = from
		if err := s.replay(ctx, upTo, false); !errors.Is(err, errDiverged) {
			return err
		}
	}
	*s = State{decoder: newDecoder(from), records: map[string]Record{}, demand: newDemand(place.Learning{}), revision: progress.GetCheckpoint()}
	err := s.readCheckpoint(ctx)
	if err == nil {
		err = s.replay(ctx, upTo, true)
	}
	if errors.Is(err, errDiverged) {
		err = damaged("it is at revision %d, but its changes end at %d", upTo, s.revision)
	}
	if err != nil {
		*s = State{}
	}
	return err
}

func (s *State) readCheckpoint(ctx context.Context) error {
	ended, err := readTombstones(ctx, s.decoder.store)
	if err != nil {
		return err
	}
	var reservations []store.Record
	for r, err := range scan(ctx, s.decoder.store, store.Range{Table: tableCurrent}, loadPageBytes) {
		switch {
		case err != nil, hasTombstone(ended, r.Key):
		case kindOf(r.Key) == stored.Kind_KIND_HARDWARE: // Nodes read their own.
		case kindOf(r.Key) == stored.Kind_KIND_DEMAND:
			s.demand, err = decodeDemand(r.Value)
		case kindOf(r.Key) == stored.Kind_KIND_RESERVATION:
			reservations = append(reservations, r)
			if len(reservations) == decodeBatch {
				err, reservations = s.writeReservations(ctx, reservations), reservations[:0]
			}
		default:
			err = s.write(ctx, r.Key, r.Value)
		}
		if err != nil {
			return err
		}
	}
	return s.writeReservations(ctx, reservations)
}

// writeReservations decodes on every CPU, since reservations are most of a store and do not use the decoder.
func (s *State) writeReservations(ctx context.Context, encoded []store.Record) error {
	const perTask = 256
	decoded := make([]Record, len(encoded))
	var tasks errgroup.Group
	tasks.SetLimit(runtime.GOMAXPROCS(0))
	for start := 0; start < len(encoded); start += perTask {
		tasks.Go(func() (err error) {
			for i := start; i < min(start+perTask, len(encoded)) && err == nil; i++ {
				decoded[i], err = decodeReservationRecord(ctx, nil, encoded[i].Value)
			}
			return err
		})
	}
	if err := tasks.Wait(); err != nil {
		return err
	}
	for i, r := range decoded {
		s.records[string(encoded[i].Key)] = r
	}
	return nil
}

// write sets a record, or deletes it if there is no value.
func (s *State) write(ctx context.Context, key, value []byte) error {
	if len(value) == 0 {
		delete(s.records, string(key))
		return nil
	}
	record, err := s.decoder.record(ctx, key, value)
	if err == nil {
		s.records[string(key)] = record
	}
	return err
}

// replay applies the changes up to a revision. It starts with the last one that
// it has applied, to see that the store still has the same history. Right after
// reading the checkpoint it does not yet know that change's time, and has nothing to doubt.
func (s *State) replay(ctx context.Context, upTo int64, fromCheckpoint bool) error {
	verified := false
	for e, err := range merge(ctx, s.decoder.store, s.revision-1, upTo, loadPageBytes, tableInventory, tableEvents) {
		switch {
		case err != nil:
		case e.Revision == s.revision && (fromCheckpoint || s.time == e.change.GetTime()):
			s.time = e.change.GetTime()
		case e.Revision != s.revision+1:
			err = errDiverged
		case !verified:
			err = s.checkEpoch(ctx)
		}
		if err == nil && e.Revision > s.revision {
			err = s.apply(ctx, e)
		}
		if err != nil {
			return err
		}
		verified = true
	}
	if s.revision != upTo {
		return errDiverged
	}
	if !verified {
		return s.checkEpoch(ctx)
	}
	return nil
}

// checkEpoch is for when the last change applied has been compacted. The checkpoint is then past it, and tells the epoch.
func (s *State) checkEpoch(ctx context.Context) error {
	var in stored.Identity
	_, err := readRecord(ctx, s.decoder.store, tableCurrent, []byte(Epoch{}.key()), &in)
	if err == nil && in.GetEpoch() != s.Epoch().ID {
		return errDiverged
	}
	return err
}

func (s *State) apply(ctx context.Context, e Entry) (err error) {
	switch c := e.change; {
	case c.GetDeleted():
		delete(s.records, string(c.GetKey()))
	case e.IsReservation():
		err = s.applyToReservation(e)
	case len(c.GetKey()) > 0:
		err = s.write(ctx, c.GetKey(), c.GetRecord())
	}
	for _, w := range e.change.GetWrites() {
		err = cmp.Or(err, s.write(ctx, w.GetKey(), w.GetValue()))
	}
	if err == nil {
		s.revision, s.time = e.Revision, e.change.GetTime()
	}
	return err
}

func (s *State) applyToReservation(e Entry) error {
	before, after, err := e.reservations()
	if err != nil {
		return err
	}
	key := string(e.change.GetKey())
	old, _ := s.records[key].(Reservation)
	r, err := decodeReservation(after, before, old.Reservation)
	if err != nil {
		return err
	}
	delta, err := decodeDemandDelta(e.change.GetLesson(), r.Workload)
	if err != nil {
		return err
	}
	s.records[key] = Reservation{r}
	s.demand.add(delta)
	return nil
}
