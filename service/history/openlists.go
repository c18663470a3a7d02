package history

import (
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/ledger"
)

// A list's snapshot is kept for its next page this long, and for this many lists.
const (
	pageLifetime = 5 * time.Minute
	maxOpenLists = 128
	// A snapshot keeps a past fleet in memory, so after its last page it waits only for a repeat of that.
	lastPageLifetime = 15 * time.Second
)

// openLists keeps the snapshots of lists that have more pages, by a name that their tokens carry.
type openLists struct {
	mu sync.Mutex
	// lists has the one that was read last at its end.
	lists []*openList
}

type openList struct {
	name, reader string
	snapshot     *ledger.Snapshot
	expiry       *time.Timer
}

// snapshot returns nil for a list that is not kept.
func (o *openLists) snapshot(name string) *ledger.Snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	if at := o.find(name); at >= 0 {
		return o.lists[at].snapshot
	}
	return nil
}

func (o *openLists) find(name string) int {
	return slices.IndexFunc(o.lists, func(l *openList) bool { return l.name == name })
}

func (o *openLists) keep(name, reader string, s *ledger.Snapshot, lifetime time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.drop(o.find(name))
	list := &openList{name: name, reader: reader, snapshot: s}
	list.expiry = time.AfterFunc(lifetime, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.drop(slices.Index(o.lists, list))
	})
	o.lists = append(o.lists, list)
	if len(o.lists) > maxOpenLists {
		o.drop(o.oldestOfBusiestReader())
	}
}

// drop does nothing for -1.
func (o *openLists) drop(at int) {
	if at >= 0 {
		o.lists[at].expiry.Stop()
		o.lists = slices.Delete(o.lists, at, at+1)
	}
}

func (o *openLists) oldestOfBusiestReader() int {
	counts, most := map[string]int{}, 0
	for _, l := range o.lists {
		counts[l.reader]++
		most = max(most, counts[l.reader])
	}
	return slices.IndexFunc(o.lists, func(l *openList) bool { return counts[l.reader] == most })
}
