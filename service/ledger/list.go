package ledger

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// A list's snapshot is kept for its next page this long, and for this many lists.
const (
	pageLifetime = 5 * time.Minute
	maxOpenLists = 128
	// A snapshot keeps a past fleet in memory, so once its lists are read it waits only for a repeat of a last page.
	lastPageLifetime = 15 * time.Second
)

// pageToken says where a list goes on.
type pageToken struct {
	List     string `json:"l"`
	Epoch    string `json:"e"`
	Revision int64  `json:"r"`
	// Namespace, Name and Created are those of the last item.
	Namespace string `json:"s,omitempty"`
	Name      string `json:"n,omitempty"`
	Created   int64  `json:"c,omitempty"`
}

func (t pageToken) String() string {
	encoded, _ := json.Marshal(t) // Strings and numbers always encode.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

func pageSize(asked int) int { return min(cmp.Or(asked, DefaultPageSize), MaxPageSize) }

// open returns the page's size, and its token, which has no epoch on the first page.
func (p PageRequest) open(list, epoch string) (size int, token pageToken, err error) {
	if p.Size < 0 {
		return 0, token, fleet.Invalid("pageSize", "must not be negative")
	}
	size = pageSize(p.Size)
	if p.Token == "" {
		return size, pageToken{List: list}, nil
	}
	encoded, err := base64.RawURLEncoding.DecodeString(p.Token)
	if err != nil || json.Unmarshal(encoded, &token) != nil || token.List != list || token.Epoch == "" {
		return 0, token, fleet.Invalid("pageToken", "is not a token of this list")
	}
	return size, token, checkEpoch(token.Epoch, epoch)
}

// pageCache keeps the snapshots of lists that have more pages, least recently used first.
type pageCache struct {
	mu   sync.Mutex
	open []openList
}

type openList struct {
	*Snapshot
	used time.Time
	// readers counts the lists that have begun and not reached their last page.
	readers int
}

func (o openList) expired(now time.Time) bool {
	idle := now.Sub(o.used)
	return idle > pageLifetime || o.readers == 0 && idle > lastPageLifetime
}

// keep notes that a page was read, which may be the first or the last of its list, but not both.
func (c *pageCache) keep(s *Snapshot, first, last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := openList{Snapshot: s, used: time.Now()}
	if at := slices.IndexFunc(c.open, func(o openList) bool { return o.Revision == s.Revision }); at >= 0 {
		kept.readers = c.open[at].readers
		c.open = slices.Delete(c.open, at, at+1)
	}
	switch {
	case first:
		kept.readers++
	case last:
		kept.readers = max(0, kept.readers-1)
	default:
		kept.readers = max(1, kept.readers)
	}
	c.open = append(slices.Delete(c.open, 0, max(0, len(c.open)+1-maxOpenLists)), kept)
}

func (c *pageCache) find(revision int64) *Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := slices.IndexFunc(c.open, func(o openList) bool { return o.Revision == revision }); at >= 0 {
		return c.open[at].Snapshot
	}
	return nil
}

func (c *pageCache) expire(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = slices.DeleteFunc(c.open, func(o openList) bool { return o.expired(now) })
}

func (l *Ledger) snapshotFor(ctx context.Context, token pageToken) (*Snapshot, error) {
	if token.Epoch == "" {
		return l.Snapshot(ctx)
	}
	if s := l.pages.find(token.Revision); s != nil {
		return s, nil
	}
	s, err := l.Snapshot(ctx)
	if err == nil && s.Revision != token.Revision {
		return nil, refuse(ReasonCompacted, "the list at revision %d is no longer kept; list again", token.Revision)
	}
	return s, err
}

// paginate builds a page from the items after a token. The function mark writes an item's position into a token.
func paginate[T any](ctx context.Context, l *Ledger, list string, ask PageRequest,
	after func(*Snapshot, pageToken) iter.Seq[T], mark func(T, *pageToken),
) (page Page[T], err error) {
	size, token, err := ask.open(list, l.feed.position().epoch)
	if err != nil {
		return page, err
	}
	s, err := l.snapshotFor(ctx, token)
	if err != nil {
		return page, err
	}
	page.Revision, page.Epoch = s.Revision, s.Epoch
	first := token.Epoch == ""
	for item := range after(s, token) {
		if len(page.Items) == size {
			token.Epoch, token.Revision = s.Epoch, s.Revision
			mark(page.Items[size-1], &token)
			page.NextToken = token.String()
			break
		}
		page.Items = append(page.Items, item)
	}
	if last := page.NextToken == ""; !first || !last {
		l.pages.keep(s, first, last)
	}
	return page, nil
}

// ListNodes lists nodes by name. Every page reads the revision of the first.
func (l *Ledger) ListNodes(ctx context.Context, selector fleet.Selector, ask PageRequest) (Page[Node], error) {
	return paginate(ctx, l, "nodes", ask, func(s *Snapshot, last pageToken) iter.Seq[Node] {
		return func(yield func(Node) bool) {
			s.nodes.AscendGreaterOrEqual(&nodeRecord{name: last.Name}, func(n *nodeRecord) bool {
				return n.name == last.Name || !selector.Matches(n.Labels) || yield(Node{NodeState: s.Snapshot.Node(n.name), Revision: n.revision})
			})
		}
	}, func(n Node, token *pageToken) { token.Name = n.Name })
}

// ListReservations lists reservations by namespace, name and age. Every page reads the revision of the first.
func (l *Ledger) ListReservations(ctx context.Context, filter ReservationFilter, ask PageRequest) (Page[*fleet.Reservation], error) {
	return paginate(ctx, l, "reservations", ask, func(s *Snapshot, last pageToken) iter.Seq[*fleet.Reservation] {
		after := &fleet.Reservation{Key: fleet.Key{Namespace: cmp.Or(last.Namespace, filter.Namespace), Name: last.Name}, CreateRevision: last.Created}
		return s.reservationsAfter(after, &filter)
	}, func(r *fleet.Reservation, token *pageToken) {
		token.Namespace, token.Name, token.Created = r.Namespace, r.Name, r.CreateRevision
	})
}

func compareReservations(a, b *fleet.Reservation) int {
	return cmp.Or(a.Compare(b.Key), cmp.Compare(a.CreateRevision, b.CreateRevision))
}

func (s *Snapshot) reservationsAfter(after *fleet.Reservation, filter *ReservationFilter) iter.Seq[*fleet.Reservation] {
	wanted := func(r *fleet.Reservation) bool { return compareReservations(r, after) > 0 && filter.matches(r) }
	// The few that are found without the tree are merged into its order.
	var few []*fleet.Reservation
	if filter.IncludeEnded {
		few = slices.Clone(s.ended)
	}
	node := s.Snapshot.Node(filter.Node)
	if node != nil {
		for _, m := range node.Members {
			few = append(few, s.Reservation(m.Owner))
		}
	}
	slices.SortFunc(few, compareReservations)
	few = slices.DeleteFunc(slices.Compact(few), func(r *fleet.Reservation) bool { return !wanted(r) })
	return func(yield func(*fleet.Reservation) bool) {
		more := true
		yieldFewBefore := func(r *fleet.Reservation) {
			for ; more && len(few) > 0 && (r == nil || compareReservations(few[0], r) < 0); few = few[1:] {
				more = yield(few[0])
			}
		}
		if node == nil {
			s.reservations.AscendGreaterOrEqual(after, func(r *fleet.Reservation) bool {
				if yieldFewBefore(r); more && wanted(r) {
					more = yield(r)
				}
				return more && (filter.Namespace == "" || r.Namespace == filter.Namespace)
			})
		}
		yieldFewBefore(nil)
	}
}

func (f *ReservationFilter) matches(r *fleet.Reservation) bool {
	return (f.Namespace == "" || r.Namespace == f.Namespace) && (f.Manager == "" || r.Manager == f.Manager) &&
		(f.Node == "" || r.On(f.Node)) && r.Matches(f.Selector) && (f.Visible == nil || f.Visible(r))
}
