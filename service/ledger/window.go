package ledger

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A window spans at most this many revisions, and fewer where they are of large gangs.
const (
	windowRevisions = 4096
	windowMembers   = 1 << 15
)

// dateAndWeight returns an item's revision, and how many members it keeps in memory.
func dateAndWeight[T dated](item T) (revision int64, members int) {
	c, isChange := any(item).(*change)
	if !isChange {
		r := any(item).(*fleet.Reservation)
		return r.Revision, len(r.Members)
	}
	if r, ok := c.record.(*fleet.Reservation); ok {
		members = len(r.Members)
	}
	return c.revision, members
}

type dated interface{ *change | *fleet.Reservation }

// window holds the latest items, oldest first. It never overwrites one, so
// readers can keep a slice of them.
type window[T dated] struct {
	items []T
	// members is the weight of the items, and behind that of the dropped ones that their array still has.
	members, behind int
}

func (w *window[T]) add(item T) {
	revision, members := dateAndWeight(item)
	w.items, w.members = append(w.items, item), w.members+members
	w.trim(revision)
}

// trim drops what is too old at a revision, or too much.
func (w *window[T]) trim(now int64) {
	for ; len(w.items) > 0; w.items = w.items[1:] {
		revision, members := dateAndWeight(w.items[0])
		if revision > now-windowRevisions && w.members <= windowMembers {
			break
		}
		w.members, w.behind = w.members-members, w.behind+members
	}
	if w.behind > windowMembers {
		w.items, w.behind = slices.Clone(w.items), 0
	}
}
