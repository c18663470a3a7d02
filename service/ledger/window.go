package ledger

import (
	"slices"
)

// A window spans at most this many revisions, and fewer where they keep many members in memory.
const (
	windowRevisions = 4096
	windowMembers   = 1 << 15
)

// A window holds the latest items, oldest first. It never overwrites one, so
// readers can keep a slice of them.
type window[T any] struct {
	items []T
	// sizes is parallel to items.
	sizes []itemSize
	// members counts those of the items, and dropped those of the earlier items that their array still refers to.
	members, dropped int
}

type itemSize struct {
	revision int64
	members  int
}

func (w *window[T]) add(item T, revision int64, members int) {
	w.items, w.sizes = append(w.items, item), append(w.sizes, itemSize{revision, members})
	w.members += members
	w.trim(revision)
}

// trim drops what is too old at a revision, or too much.
func (w *window[T]) trim(now int64) {
	for len(w.items) > 0 && (w.sizes[0].revision <= now-windowRevisions || w.members > windowMembers) {
		w.members -= w.sizes[0].members
		w.dropped += w.sizes[0].members
		w.items, w.sizes = w.items[1:], w.sizes[1:]
	}
	if w.dropped > windowMembers {
		w.items, w.dropped = slices.Clone(w.items), 0
	}
}
