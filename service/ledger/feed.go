package ledger

import "sync"

// feed holds the latest durable changes. Watchers take from it at their own
// pace, so a commit costs the same however many there are, and however slow.
type feed struct {
	mu       sync.Mutex
	revision int64
	epoch    string
	// recent ends at revision.
	recent window[*change]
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
	return feedPosition{f.revision, f.epoch, f.recent.items, f.changed}
}

func (f *feed) publish(changes []*change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range changes {
		f.recent.add(c)
	}
	f.advance(changes[len(changes)-1].revision)
}

// reset starts again from a store that was just loaded.
func (f *feed) reset(revision int64, epoch string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent, f.epoch = window[*change]{}, epoch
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
