package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// catchUpStep is how many revisions a watcher reads from the store at a time.
const catchUpStep = 256

// Watch calls send with a bookmark, and then with every change after the
// request's revision, in order, until an error. A watch without filters gets
// exactly one event for each revision: a bookmark where the change has no
// object to show. An object that comes into, or leaves, the selector's view is
// reported as added or deleted.
func (l *Ledger) Watch(ctx context.Context, ask WatchRequest, send func(Event) error) error {
	w := &watcher{Ledger: l, ask: ask, send: send}
	if err := w.begin(); err != nil {
		return err
	}
	tick := time.NewTicker(l.options.BookmarkInterval)
	defer tick.Stop()
	for {
		at := l.feed.position()
		if err := checkEpoch(w.epoch, at.epoch); err != nil {
			return err
		}
		ready := at.changed
		if w.seen < at.revision {
			if err := w.advance(ctx, at); err != nil {
				return err
			}
			ready = atOnce
		}
		select {
		case <-ready:
		case <-tick.C:
			if err := w.bookmark(); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-l.stopping.Done():
			return errStopping
		}
	}
}

var atOnce = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

type watcher struct {
	*Ledger
	ask   WatchRequest
	send  func(Event) error
	epoch string
	// seen is the last revision that was sent or filtered out.
	seen int64
	// leastLag is the closest that the watcher has been to the newest revision.
	leastLag int64
}

func (w *watcher) begin() error {
	if err := w.Ready(); err != nil {
		return err
	}
	at := w.feed.position()
	if w.epoch, w.seen = at.epoch, at.revision; w.ask.From != nil {
		w.seen = *w.ask.From
	}
	if w.seen < 0 {
		return fleet.Invalid("fromRevision", "must not be negative")
	}
	if err := cmp.Or(checkEpoch(w.ask.Epoch, at.epoch), checkReached(w.seen, at.revision), checkKept(w.seen, w.logs()...)); err != nil {
		return err
	}
	w.leastLag = at.revision - w.seen
	return w.bookmark()
}

func (w *watcher) wants(kind Kind) bool {
	return len(w.ask.Kinds) == 0 || slices.Contains(w.ask.Kinds, kind)
}

// logs returns those that have what the watcher wants.
func (w *watcher) logs() (logs []*changeLog) {
	j := w.journal.Load()
	if w.wants(KindNode) {
		logs = append(logs, j.inventory)
	}
	if w.wants(KindReservation) || w.wants(KindQuota) {
		logs = append(logs, j.events)
	}
	return logs
}

func (w *watcher) bookmark() error {
	return w.send(Event{Revision: w.seen, Type: Bookmark, Time: time.Now(), Epoch: w.epoch})
}

// advance sends some of what the watcher has not seen.
func (w *watcher) advance(ctx context.Context, at feedPosition) (err error) {
	lag := at.revision - w.seen
	// A watcher may start far behind. It is slow only if it keeps losing ground.
	if lag-w.leastLag > w.options.MaxWatchLag {
		err := refuse(ReasonSlowWatcher, "the watcher is %d revisions behind; watch again from revision %d", lag, w.seen)
		err.Revision = w.seen
		return err
	}
	upTo := min(at.revision, w.seen+catchUpStep)
	var changes []*change
	if lag <= int64(len(at.recent)) {
		changes = at.recent[int64(len(at.recent))-lag:][:upTo-w.seen]
	} else if changes, err = readChanges(ctx, newDecoder(w.store), w.seen, upTo, w.logs()...); err != nil {
		return err
	}
	everything := len(w.ask.Kinds) == 0 && w.ask.Namespace == "" && w.ask.Selector.IsEverything()
	for _, c := range changes {
		if e := c.event(w.epoch, w.shows(c.record) && !c.deleted, w.shows(c.prior())); e.Type != Bookmark || everything {
			if err := w.send(e); err != nil {
				return err
			}
		}
	}
	w.seen, w.leastLag = upTo, min(w.leastLag, at.revision-upTo)
	return nil
}

func (w *watcher) shows(r record) bool {
	inNamespace := func(namespace string) bool { return w.ask.Namespace == "" || w.ask.Namespace == namespace }
	switch r := r.(type) {
	case *nodeRecord:
		return w.wants(KindNode) && w.ask.Selector.Matches(r.Labels)
	case *fleet.Reservation:
		return w.wants(KindReservation) && inNamespace(r.Namespace) && r.Matches(w.ask.Selector)
	case *fleet.Quota:
		return w.wants(KindQuota) && inNamespace(r.Namespace)
	}
	return false
}

// event describes a change to one who sees its object afterwards, before, both or neither.
func (c *change) event(epoch string, after, before bool) Event {
	e := Event{Revision: c.revision, Type: Bookmark, Time: c.time, Epoch: epoch}
	switch {
	case after && before:
		e.Type = Modified
	case after:
		e.Type = Added
	case before:
		e.Type = Deleted
	default:
		return e
	}
	e.Cause, e.Actor = c.cause, c.actor
	switch r := c.record.(type) {
	case *nodeRecord:
		e.Node = &Node{NodeState: fleet.NewNodeState(r.Node, nil, nil), Revision: c.revision}
	case *fleet.Reservation:
		e.Reservation = r
	case *fleet.Quota:
		e.Quota = r
	}
	return e
}
