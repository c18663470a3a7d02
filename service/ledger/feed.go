package ledger

import "sync"

// feedLength is how many changes watchers can read without the store.
const feedLength = 4096

// feed holds the latest durable changes. Watchers take from it at their own
// pace, so a commit costs the same however many there are, and however slow.
type feed struct {
	mu       sync.Mutex
	revision int64
	epoch    string
	// recent ends at revision. Watchers share it, so it is only appended to.
	recent []*change
	// changed is nil until somebody waits.
	changed chan struct{}
}

// feedPosition is a feed at one moment.
type feedPosition struct {
	revision int64
	epoch    string
	recent   []*change
	// changed is closed once the feed has moved on.
	changed <-chan struct{}
}

func (f *feed) position() feedPosition {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return feedPosition{f.revision, f.epoch, f.recent, f.changed}
}

func (f *feed) publish(changes []*change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent = append(f.recent, changes...)
	f.recent = f.recent[max(0, len(f.recent)-feedLength):]
	f.advance(changes[len(changes)-1].revision)
}

// reset starts again from a store that was just loaded.
func (f *feed) reset(revision int64, epoch string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent, f.epoch = nil, epoch
	f.advance(revision)
}

func (f *feed) advance(revision int64) {
	if f.revision = revision; f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// Changed returns a channel that is closed after the next commit.
func (l *Ledger) Changed() <-chan struct{} { return l.feed.position().changed }
