package history

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sort"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// ListNodes lists nodes by name. Every page reads the revision of the first.
func (h *History) ListNodes(ctx context.Context, selector fleet.Selector, ask PageRequest) (Page[ledger.Node], error) {
	return listing[ledger.Node]{
		name: "nodes",
		mark: func(n ledger.Node, token *pageToken) { token.Name = n.Name },
		after: func(s *ledger.Snapshot, last pageToken) iter.Seq[ledger.Node] {
			return func(yield func(ledger.Node) bool) {
				from := sort.Search(len(s.Nodes), func(i int) bool { return s.Nodes[i].Name > last.Name })
				for _, state := range s.Nodes[from:] {
					if !selector.Matches(state.Labels) {
						continue
					}
					if n, _ := s.Node(state.Name); !yield(n) {
						return
					}
				}
			}
		},
	}.page(ctx, h, ask)
}

// ReservationFilter picks reservations. Its zero value picks every one that is held or active.
type ReservationFilter struct {
	Namespace string
	// Selector is matched against the reservation's labels and each group's.
	Selector                                  fleet.Selector
	Node, Manager                             string
	IncludeEnded, IncludeWaiting, OnlyWaiting bool
	// Visible, if set, hides the reservations for which it is false.
	Visible func(*fleet.Reservation) bool
}

func (f *ReservationFilter) matches(r *fleet.Reservation) bool {
	if waits := r.Waiting != nil; waits != f.OnlyWaiting && (!waits || !f.IncludeWaiting) {
		return false
	}
	return (f.Namespace == "" || r.Namespace == f.Namespace) && (f.Manager == "" || r.Manager == f.Manager) &&
		(f.Node == "" || r.On(f.Node)) && r.Matches(f.Selector) && (f.Visible == nil || f.Visible(r))
}

// reservationList names the list in its page tokens.
const reservationList = "reservations"

// ListReservations lists reservations by namespace, name and age. Every page reads the revision of the first.
func (h *History) ListReservations(ctx context.Context, filter ReservationFilter, ask PageRequest) (Page[*fleet.Reservation], error) {
	return listing[*fleet.Reservation]{
		name:    reservationList,
		members: func(r *fleet.Reservation) int { return len(r.Members) },
		mark: func(r *fleet.Reservation, token *pageToken) {
			token.Namespace, token.Name, token.Created = r.Namespace, r.Name, r.CreateRevision
		},
		after: func(s *ledger.Snapshot, last pageToken) iter.Seq[*fleet.Reservation] {
			key := fleet.Key{Namespace: cmp.Or(last.Namespace, filter.Namespace), Name: last.Name}
			return filter.after(s, &fleet.Reservation{Key: key, CreateRevision: last.Created})
		},
	}.page(ctx, h, ask)
}

func compareReservations(a, b *fleet.Reservation) int {
	return cmp.Or(a.Compare(b.Key), cmp.Compare(a.CreateRevision, b.CreateRevision))
}

// after yields the matching reservations that follow one. Those that have ended
// or wait, and those on a named node, are few and are sorted first. The rest come from the snapshot's tree.
func (f *ReservationFilter) after(s *ledger.Snapshot, last *fleet.Reservation) iter.Seq[*fleet.Reservation] {
	wanted := func(r *fleet.Reservation) bool { return compareReservations(r, last) > 0 && f.matches(r) }
	var few []*fleet.Reservation
	if f.IncludeEnded {
		few = slices.Collect(s.Ended())
	}
	if f.IncludeWaiting || f.OnlyWaiting {
		few = slices.AppendSeq(few, s.Waiters())
	}
	rest := s.ReservationsFrom(last.Key)
	node := s.Snapshot.Node(f.Node)
	if node != nil {
		for _, m := range node.Members {
			few = append(few, s.Reservation(m.Owner))
		}
	}
	if node != nil || f.OnlyWaiting {
		rest = slices.Values([]*fleet.Reservation(nil))
	}
	slices.SortFunc(few, compareReservations)
	few = slices.DeleteFunc(slices.Compact(few), func(r *fleet.Reservation) bool { return !wanted(r) })
	return func(yield func(*fleet.Reservation) bool) {
		for r := range rest {
			if f.Namespace != "" && r.Namespace != f.Namespace {
				break
			}
			for ; len(few) > 0 && compareReservations(few[0], r) < 0; few = few[1:] {
				if !yield(few[0]) {
					return
				}
			}
			if wanted(r) && !yield(r) {
				return
			}
		}
		slices.Values(few)(yield)
	}
}
