package history

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// Kind is a kind of object that can be watched.
type Kind string

// The kinds.
const (
	KindNode        Kind = "node"
	KindReservation Kind = "reservation"
	KindQuota       Kind = "quota"
)

// WatchRequest asks for the changes after a revision.
type WatchRequest struct {
	// From is the last revision that the caller has seen. Nil is now.
	From *int64
	// Epoch, if given, must be the store's.
	Epoch string
	// Kinds is empty for all.
	Kinds []Kind
	// Namespace limits reservations and quotas, and Selector nodes and reservations.
	Namespace string
	Selector  fleet.Selector
	Rights    Rights
	// Name, if given, limits reservations.
	Name string
	// IncludeWaiting shows the requests that wait. Without it one is added when it is granted.
	IncludeWaiting bool
}

// Rights is what a caller's role lets it read. Its zero value is everything.
type Rights struct {
	// Namespaces, if set, limits reservations and quotas.
	Namespaces func(string) bool
	// Nodes, if set, limits nodes, limits reservations to those with a member on one, and hides quotas.
	Nodes func(string) bool
}

func (r Rights) allowsNamespace(name string) bool { return r.Namespaces == nil || r.Namespaces(name) }

// AllowsReservation reports whether the caller may read a reservation.
func (r Rights) AllowsReservation(reservation *fleet.Reservation) bool {
	return r.allowsNamespace(reservation.Namespace) &&
		(r.Nodes == nil || slices.ContainsFunc(reservation.Members, func(m *fleet.Member) bool { return r.Nodes(m.Node) }))
}

func (r Rights) allows(object journal.Record) bool {
	switch object := object.(type) {
	case *journal.Node:
		return r.Nodes == nil || r.Nodes(object.Name)
	case journal.Reservation:
		return r.AllowsReservation(object.Reservation)
	case journal.Quota:
		return r.Nodes == nil && r.allowsNamespace(object.Namespace)
	}
	return false
}

// Watch calls send with a bookmark, and then with every change after the
// request's revision, in order, until an error. A watch without filters gets
// exactly one event for each revision: a bookmark where the change has no
// object to show. An object that comes into or leaves the watcher's view, by
// its selector or its rights, is reported as added or deleted.
func (h *History) Watch(ctx context.Context, ask WatchRequest, send func(Event) error) error {
	w := &watcher{History: h, ask: ask, send: send}
	if err := w.begin(); err != nil {
		return err
	}
	tick := time.NewTicker(h.options.BookmarkInterval)
	defer tick.Stop()
	for {
		at := h.ledger.Position()
		if err := cmp.Or(checkEpoch(w.epoch, at.Epoch), w.advance(ctx, at)); err != nil {
			return err
		}
		more := at.Changed
		if w.seen < at.Revision {
			more = atOnce
		}
		select {
		case <-more:
		case <-tick.C:
			if err := w.bookmark(); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-h.ledger.Lifetime().Done():
			return h.ledger.Ready()
		}
	}
}

var atOnce = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// revisionsPerStep is how far a watcher goes between looks at its lag and at its bookmark's clock.
const revisionsPerStep = 256

type watcher struct {
	*History
	ask   WatchRequest
	send  func(Event) error
	epoch string
	// seen is the last revision that was sent or filtered out.
	seen int64
	// leastLag is the closest that the watcher has been to the newest revision.
	leastLag int64
	// reader is nil unless the watcher is behind what the ledger has in memory.
	reader *journal.Reader
}

func (w *watcher) begin() error {
	if err := w.ledger.Ready(); err != nil {
		return err
	}
	at := w.ledger.Position()
	w.epoch, w.seen = at.Epoch, at.Revision
	if w.ask.From != nil {
		w.seen = *w.ask.From
	}
	if w.seen < 0 {
		return fleet.Invalid("fromRevision", "must not be negative")
	}
	if err := cmp.Or(checkEpoch(w.ask.Epoch, at.Epoch), checkReached(w.seen, at.Revision), journal.CheckKept(w.seen, w.logs()...)); err != nil {
		return err
	}
	w.leastLag = at.Revision - w.seen
	return w.bookmark()
}

func (w *watcher) wants(kind Kind) bool {
	return len(w.ask.Kinds) == 0 || slices.Contains(w.ask.Kinds, kind)
}

func (w *watcher) wantsNamespace(name string) bool {
	return w.ask.Namespace == "" || w.ask.Namespace == name
}

func (w *watcher) unfiltered() bool {
	return len(w.ask.Kinds) == 0 && w.ask.Namespace == "" && w.ask.Name == "" && w.ask.Selector.IsEverything() &&
		w.ask.Rights.Namespaces == nil && w.ask.Rights.Nodes == nil
}

// logs returns those that have what the watcher wants.
func (w *watcher) logs() (logs []*journal.Log) {
	j := w.ledger.Journal()
	if w.wants(KindNode) {
		logs = append(logs, j.Inventory)
	}
	if w.wants(KindReservation) || w.wants(KindQuota) {
		logs = append(logs, j.Events)
	}
	return logs
}

func (w *watcher) bookmark() error {
	return w.send(Event{Revision: w.seen, Type: Bookmark, Time: time.Now(), Epoch: w.epoch})
}

// advance sends some of what the watcher has not seen.
func (w *watcher) advance(ctx context.Context, at ledger.Position) (err error) {
	lag := at.Revision - w.seen
	// A watcher may start far behind. It is slow only if it keeps losing ground.
	if lag-w.leastLag > w.options.MaxWatchLag {
		err := ledger.Errorf(ledger.ReasonSlowWatcher, "the watcher is %d revisions behind; watch again from revision %d", lag, w.seen)
		err.Revision = w.seen
		return err
	}
	if lag <= 0 || at.Epoch != w.epoch {
		return nil
	}
	upTo := min(at.Revision, w.seen+revisionsPerStep)
	if lag > int64(len(at.Recent)) {
		err = w.sendStored(ctx, upTo)
	} else {
		w.reader = nil
		for _, c := range at.Recent[int64(len(at.Recent))-lag:][:upTo-w.seen] {
			if err := w.sendChange(c); err != nil {
				return err
			}
		}
	}
	w.seen, w.leastLag = upTo, min(w.leastLag, at.Revision-upTo)
	return err
}

func (w *watcher) sendStored(ctx context.Context, upTo int64) error {
	if w.reader == nil {
		w.reader = w.newReader()
	}
	for e, err := range w.ledger.Journal().Between(ctx, w.seen, upTo, w.logs()...) {
		if err != nil {
			return err
		}
		if !w.mayShow(e) {
			continue
		}
		c, err := w.reader.Decode(ctx, e)
		if err == nil {
			err = w.sendChange(c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mayShow rules out what it can of a stored change without decoding its records.
func (w *watcher) mayShow(e journal.Entry) bool {
	rights, namespace := w.ask.Rights, e.Key().Namespace
	touchesOwnNode := rights.Nodes == nil || slices.ContainsFunc(e.Nodes(), rights.Nodes)
	switch {
	case e.IsNode():
		return touchesOwnNode
	case e.IsQuota():
		return w.wants(KindQuota) && w.wantsNamespace(namespace) && rights.allowsNamespace(namespace)
	case e.IsReservation():
		// A change to a gang names only the nodes of the members that differ.
		return w.wants(KindReservation) && w.wantsNamespace(namespace) && rights.allowsNamespace(namespace) && (touchesOwnNode || e.Modifies())
	}
	return w.unfiltered()
}

func (w *watcher) sendChange(c *journal.Change) error {
	before, after := w.shows(c.Prior()), !c.Deleted && w.shows(c.Record)
	if !before && !after && !w.unfiltered() {
		return nil
	}
	object := c.Record
	if before && !w.ask.Rights.allows(object) {
		object = c.Prior() // The watcher may not know where it has gone.
	}
	return w.send(eventOf(c, object, w.epoch, before, after))
}

func (w *watcher) shows(object journal.Record) bool {
	var wanted bool
	switch object := object.(type) {
	case *journal.Node:
		wanted = w.wants(KindNode) && w.ask.Selector.Matches(object.Labels)
	case journal.Reservation:
		wanted = w.wants(KindReservation) && w.wantsNamespace(object.Namespace) && object.Matches(w.ask.Selector) &&
			(w.ask.Name == "" || w.ask.Name == object.Name) && (object.Waiting == nil || w.ask.IncludeWaiting)
	case journal.Quota:
		wanted = w.wants(KindQuota) && w.wantsNamespace(object.Namespace)
	}
	return wanted && w.ask.Rights.allows(object)
}
