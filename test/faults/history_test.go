package faults

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
)

// The guarantees, as they are reported when broken.
var (
	errGap             = errors.New("the watch has a gap")
	errRepeat          = errors.New("the watch repeats itself")
	errLost            = errors.New("something that was shown is lost")
	errAllocatedTwice  = errors.New("a retried Reserve allocated twice")
	errNotLinearizable = errors.New("the history is not linearizable")
)

// attempt is one call by a client.
type attempt struct {
	ask
	answer
	// id marks a Reserve that has no request id, so that the watch shows which attempt
	// was granted. A request id covers the whole request, so its attempts are all alike.
	id         string
	client     int
	start, end time.Duration
}

// change is what the watch shows for one revision. Only that of a reservation has a cause.
type change struct {
	cause   string
	booking booking
	attempt string
	// made is the server's time of the change. Only the tally relies on it.
	made time.Duration
	// job is set, and nothing else, for a reservation of the line.
	job job
}

// history is all that clients and the watcher saw. It is safe for concurrent use.
type history struct {
	mu        sync.Mutex
	attempts  []attempt
	sightings []sighting
	// changes and seen, the time when each first arrived, begin with revision 1.
	changes []change
	seen    []time.Duration
	// shown is the newest revision in any answer.
	shown int64
}

func (h *history) add(a attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attempts, h.shown = append(h.attempts, a), max(h.shown, a.revision)
}

// progress returns the newest revision that the watcher has seen, and that a client has.
func (h *history) progress() (watched, shown int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return int64(len(h.changes)), h.shown
}

// watched takes the event that came after previous. A revision seen before must not have changed.
func (h *history) watched(previous, revision int64, c change, now time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case revision <= previous:
		return fmt.Errorf("%w: revision %d came after %d", errRepeat, revision, previous)
	case revision > previous+1:
		return fmt.Errorf("%w: revision %d came after %d", errGap, revision, previous)
	case revision > int64(len(h.changes)):
		h.changes, h.seen = append(h.changes, c), append(h.seen, now)
	case h.changes[revision-1] != c:
		return fmt.Errorf("%w: revision %d was %v and is %v", errLost, revision, h.changes[revision-1], c)
	}
	return nil
}

// tally counts what a history has of the cases that matter.
type tally struct {
	answered, unanswered int
	// grantedUnheard counts the Reserves that were granted although their caller got no answer.
	grantedUnheard int
	// repeated counts the Reserves that were answered with an earlier grant.
	repeated int
	// waited counts the grants from the line.
	waited, evictions int
}

// check needs a watch that has reached the last revision, and no call in progress.
func (h *history) check() (tally, error) {
	c := checker{history: h, grants: map[string]int64{}, firstGrants: map[string]int64{}, causes: map[uidCause]int64{}, pools: map[int][]porcupine.Operation{}}
	if err := cmp.Or(c.index(), c.checkLine()); err != nil {
		return c.tally, err
	}
	slices.SortFunc(h.attempts, func(a, b attempt) int { return int(a.start - b.start) })
	for _, a := range c.creditGrants() {
		if err := c.take(a); err != nil {
			return c.tally, err
		}
	}
	for _, pool := range slices.Sorted(maps.Keys(c.pools)) {
		if err := linearize(c.pools[pool]); err != nil {
			return c.tally, fmt.Errorf("pool %d: %w", pool, err)
		}
	}
	return c.tally, nil
}

type uidCause struct{ uid, cause string }

type checker struct {
	*history
	tally
	// These give revisions: by attempt, by request, and by what was done to a reservation.
	grants, firstGrants map[string]int64
	causes              map[uidCause]int64
	pools               map[int][]porcupine.Operation
}

func (c *checker) index() error {
	hasID := map[string]bool{}
	for _, a := range c.attempts {
		hasID[a.request] = a.hasID
	}
	for i, ch := range c.changes {
		revision, request := int64(i+1), ch.booking.request
		c.causes[uidCause{ch.booking.uid, ch.cause}] = revision
		if ch.cause != "reserved" {
			continue
		}
		if !hasID[request] {
			c.grants[ch.attempt] = revision
		}
		if first := c.firstGrants[request]; first == 0 {
			c.firstGrants[request] = revision
		} else if hasID[request] {
			return fmt.Errorf("%w: request %s, at revisions %d and %d", errAllocatedTwice, request, first, revision)
		}
	}
	return nil
}

// creditGrants returns the attempts, with the one grant of each request id credited to the first
// that can have made it. If a later one really did, it did so within the time that settle gives the first.
func (c *checker) creditGrants() []attempt {
	attempts := slices.Clone(c.attempts)
	credited, heard := map[string]bool{}, map[string]bool{}
	for i := range attempts {
		a := &attempts[i]
		revision := c.firstGrants[a.request]
		if a.verb != reserve || !a.hasID || revision == 0 {
			continue
		}
		if a.outcome == found && a.start <= c.changes[revision-1].made {
			heard[a.request] = true
		}
		switch {
		case credited[a.request]:
		case a.outcome == found:
			a.outcome, credited[a.request] = granted, true
			heard[a.request] = true
		case a.outcome == unknown && a.start <= c.seen[revision-1]:
			c.grants[a.id], credited[a.request] = revision, true
		}
	}
	c.grantedUnheard += len(credited) - len(heard)
	return attempts
}

func (c *checker) take(a attempt) error {
	a.grantedAt = c.firstGrants[a.request]
	if a.outcome == unknown {
		c.unanswered++
		c.settle(a)
		return nil
	}
	c.answered++
	if a.booking.uid != "" && (a.revision > int64(len(c.changes)) || c.changes[a.revision-1].booking != a.booking) {
		return fmt.Errorf("%w: the watch lacks revision %d: %s", errLost, a.revision, describe(a.ask, a.answer))
	}
	if a.verb == reserve && (a.outcome == found || a.outcome == gone) {
		c.repeated++
	}
	c.keep(a)
	return nil
}

// settle keeps an unanswered attempt if the watch shows that it may have taken
// effect, which it then did before the watch showed it. Leaving every one open
// for ever would be as sound, and take exponential time.
func (c *checker) settle(a attempt) {
	done := uidCause{a.uid, map[verb]string{confirm: "confirmed", release: "released"}[a.verb]}
	revision := c.causes[done]
	switch {
	case a.verb == reserve && c.grants[a.id] != 0:
		revision = c.grants[a.id]
		a.outcome, a.booking, a.revision = granted, c.changes[revision-1].booking, revision
		if !a.hasID {
			c.grantedUnheard++
		}
	case done.cause == "" || revision == 0 || c.seen[revision-1] < a.start:
		return
	default:
		// The earliest such attempt stands for all of them.
		delete(c.causes, done)
	}
	a.end = c.seen[revision-1]
	c.keep(a)
}

// keep also adds the expiry of a hold, which no client asked for.
func (c *checker) keep(a attempt) {
	c.pools[a.pool] = append(c.pools[a.pool], porcupine.Operation{
		ClientId: a.client, Input: a.ask, Output: a.answer, Call: int64(a.start), Return: int64(a.end),
	})
	if revision := c.causes[uidCause{a.booking.uid, "expired"}]; a.outcome == granted && revision != 0 {
		c.keep(attempt{
			ask: ask{verb: expire, pool: a.pool, name: a.name, uid: a.booking.uid}, answer: answer{outcome: gone},
			start: a.start, end: c.seen[revision-1],
		})
	}
}

// illegalHistory is a history that no order of its calls explains.
type illegalHistory []porcupine.Operation

func (illegalHistory) Error() string { return errNotLinearizable.Error() }
func (illegalHistory) Unwrap() error { return errNotLinearizable }

const checkTimeout = time.Minute

func linearize(calls []porcupine.Operation) error {
	switch porcupine.CheckOperationsTimeout(poolModel, calls, checkTimeout) {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return illegalHistory(calls)
	}
	return fmt.Errorf("checking %d calls took over %s", len(calls), checkTimeout)
}

// draw writes a page that shows how far the calls can be put in order, and returns its path.
func (h illegalHistory) draw(folder string) (string, error) {
	page, err := os.CreateTemp(folder, "history-*.html")
	if err != nil {
		return "", err
	}
	_, info := porcupine.CheckOperationsVerbose(poolModel, h, checkTimeout)
	return page.Name(), errors.Join(porcupine.Visualize(poolModel, info, page), page.Close())
}
