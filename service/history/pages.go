package history

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"iter"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// PageRequest asks for one page of a list. A zero Size is DefaultPageSize.
type PageRequest struct {
	Size  int
	Token string
	// Reader names the caller, so that one who opens many lists closes only its own.
	Reader string
}

// The sizes of a page. A larger request gets MaxPageSize.
const (
	DefaultPageSize = 500
	MaxPageSize     = 5000
	// MaxPageMembers ends a page early where its items are large gangs.
	MaxPageMembers = 2 * fleet.MaxMembers
)

// Page is one page of a list.
type Page[T any] struct {
	Items []T
	// NextToken is empty on the last page.
	NextToken string
	Revision  int64
	Epoch     string
	// KeptSince is set where the list was asked to reach further back than history does.
	KeptSince time.Time
}

// pageToken says where a list goes on.
type pageToken struct {
	List     string `json:"l"`
	Epoch    string `json:"e"`
	Revision int64  `json:"r"`
	// Snapshot names the kept snapshot of a list that has one.
	Snapshot string `json:"k,omitempty"`
	// Namespace, Name and Created are those of the last item.
	Namespace string `json:"s,omitempty"`
	Name      string `json:"n,omitempty"`
	Created   int64  `json:"c,omitempty"`
	// Scanned is set once a list has gone on to the log. It is the last revision that was read there.
	Scanned *int64 `json:"a,omitempty"`
}

func (t pageToken) String() string {
	encoded, _ := json.Marshal(t) // Strings and numbers always encode.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// pageRoom counts down what one page may still take.
type pageRoom struct{ items, members int }

// take reports whether an item fits. The first always does, since no reservation is larger than a page.
func (r *pageRoom) take(members int) bool {
	r.items--
	r.members -= members
	return r.items >= 0 && r.members >= 0
}

// open returns the page's room, and its token, which has no epoch on the first page.
func (p PageRequest) open(list, epoch string) (room pageRoom, token pageToken, err error) {
	if p.Size < 0 {
		return room, token, fleet.Invalid("pageSize", "must not be negative")
	}
	room = pageRoom{items: min(cmp.Or(p.Size, DefaultPageSize), MaxPageSize), members: MaxPageMembers}
	if p.Token == "" {
		return room, pageToken{List: list}, nil
	}
	encoded, err := base64.RawURLEncoding.DecodeString(p.Token)
	if err != nil || json.Unmarshal(encoded, &token) != nil || token.List != list || token.Epoch == "" {
		return room, token, fleet.Invalid("pageToken", "is not a token of this list")
	}
	return room, token, checkEpoch(token.Epoch, epoch)
}

func (h *History) snapshotFor(ctx context.Context, token pageToken) (*ledger.Snapshot, error) {
	if kept := h.openLists.snapshot(token.Snapshot); kept != nil {
		return kept, nil
	}
	s, err := h.ledger.Snapshot(ctx)
	if err == nil && token.Epoch != "" && s.Revision != token.Revision {
		return nil, ledger.Errorf(ledger.ReasonCompacted, "the list at revision %d is no longer kept; list again", token.Revision)
	}
	return s, err
}

// A listing is a list of what one snapshot has.
type listing[T any] struct {
	name string
	// after yields the items that follow the one in a token, and mark writes an item into a token.
	after func(*ledger.Snapshot, pageToken) iter.Seq[T]
	mark  func(T, *pageToken)
	// members, if set, weighs an item.
	members func(T) int
}

// page reads the revision of the list's first page.
func (l listing[T]) page(ctx context.Context, h *History, ask PageRequest) (page Page[T], err error) {
	room, token, err := ask.open(l.name, h.ledger.Position().Epoch)
	if err != nil {
		return page, err
	}
	s, err := h.snapshotFor(ctx, token)
	if err != nil {
		return page, err
	}
	page.Revision, page.Epoch = s.Revision, s.Epoch
	for item := range l.after(s, token) {
		members := 0
		if l.members != nil {
			members = l.members(item)
		}
		if !room.take(members) {
			token.Epoch, token.Revision, token.Snapshot = s.Epoch, s.Revision, cmp.Or(token.Snapshot, rand.Text())
			l.mark(page.Items[len(page.Items)-1], &token)
			page.NextToken = token.String()
			h.openLists.keep(token.Snapshot, ask.Reader, s, pageLifetime)
			return page, nil
		}
		page.Items = append(page.Items, item)
	}
	if token.Snapshot != "" {
		h.openLists.keep(token.Snapshot, ask.Reader, s, lastPageLifetime)
	}
	return page, nil
}
