package ledger

import (
	"sync"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// Position is how far commits have come.
type Position struct {
	// Revision is the newest that is on disk.
	Revision int64
	Epoch    string
	// Recent has the latest changes, and ends at Revision. Older ones are in the journal.
	Recent []*journal.Change
	// Changed is closed after the next commit.
	Changed <-chan struct{}
}

// Position returns how far commits have come. Watchers ask at their own pace,
// so a commit costs the same however many there are, and however slow.
func (l *Ledger) Position() Position {
	f := &l.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return Position{f.revision, f.epoch, f.recent.items, f.changed}
}

// Changed returns a channel that is closed after the next commit.
func (l *Ledger) Changed() <-chan struct{} { return l.Position().Changed }

// The feed holds the latest changes that are on disk.
type feed struct {
	mu       sync.Mutex
	revision int64
	epoch    string
	recent   window[*journal.Change]
	// changed is nil until somebody waits.
	changed chan struct{}
}

func (f *feed) publish(changes []*journal.Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range changes {
		f.recent.add(c, c.Revision, membersKept(c))
	}
	f.advance(changes[len(changes)-1].Revision)
}

// membersKept estimates the memory that a change keeps alive, in members.
func membersKept(c *journal.Change) int {
	// Versions of a gang share the members that they have in common, and so many pointers take the room of one member.
	const pointersPerMember = 64
	after, isReservation := c.Record.(journal.Reservation)
	before, modified := c.Before.(journal.Reservation)
	switch {
	case !isReservation:
		return 0
	case !modified:
		return len(after.Members)
	}
	kept := len(after.Members) / pointersPerMember
	for range fleet.PairByRank(before.Members, after.Members) {
		kept++
	}
	return kept
}

// reset starts again from a store that was just loaded.
func (f *feed) reset(revision int64, epoch string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent, f.epoch = window[*journal.Change]{}, epoch
	f.advance(revision)
}

func (f *feed) advance(revision int64) {
	f.revision = revision
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}
