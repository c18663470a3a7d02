package ledger

import "slices"

// A window spans at most this many revisions, and fewer where they are of large gangs.
const (
	windowRevisions = 4096
	windowMembers   = 1 << 15
)

// dated is something that a window can hold.
type dated interface {
	// dateAndWeight returns its revision, and how many members it keeps in memory.
	dateAndWeight() (revision int64, members int)
}

func (r *Reservation) dateAndWeight() (int64, int) { return r.Revision, len(r.Members) }

func (c *change) dateAndWeight() (revision int64, members int) {
	if r, ok := c.record.(*Reservation); ok {
		members = len(r.Members)
	}
	return c.revision, members
}

// window holds the latest items, oldest first. It never overwrites one, so
// readers can keep a slice of them.
type window[T dated] struct {
	items []T
	// members is the weight of the items, and behind that of the dropped ones that their array still has.
	members, behind int
}

func (w *window[T]) add(item T) {
	revision, members := item.dateAndWeight()
	w.items, w.members = append(w.items, item), w.members+members
	w.trim(revision)
}

// trim drops what is too old at a revision, or too much.
func (w *window[T]) trim(now int64) {
	for ; len(w.items) > 0; w.items = w.items[1:] {
		revision, members := w.items[0].dateAndWeight()
		if revision > now-windowRevisions && w.members <= windowMembers {
			break
		}
		w.members, w.behind = w.members-members, w.behind+members
	}
	if w.behind > windowMembers {
		w.items, w.behind = slices.Clone(w.items), 0
	}
}
