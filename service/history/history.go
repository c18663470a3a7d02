// Package history reads a ledger over time: lists in pages, watches, past
// versions of nodes and reservations, and backups. It changes nothing.
package history

import (
	"cmp"
	"context"
	"iter"
	"os"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// Options configure a History. Every zero field has a default.
type Options struct {
	// BookmarkInterval is how often an idle watch reports progress.
	BookmarkInterval time.Duration
	// MaxWatchLag is how many revisions a watcher may lose before it is dropped.
	MaxWatchLag int64
	// SpoolFolders are tried in order for the file that a backup is copied to. The default is the temporary folder.
	SpoolFolders []string
}

// The defaults.
const (
	DefaultBookmarkInterval = 5 * time.Second
	DefaultMaxWatchLag      = 1 << 16
)

// History is safe for concurrent use.
type History struct {
	ledger       *ledger.Ledger
	options      Options
	openLists    openLists
	nodeWatchers nodeWatchers
	backups      struct{ running, sent atomic.Int64 }
}

// New returns the history of a ledger.
func New(l *ledger.Ledger, o Options) *History {
	o.BookmarkInterval = cmp.Or(o.BookmarkInterval, DefaultBookmarkInterval)
	o.MaxWatchLag = cmp.Or(o.MaxWatchLag, DefaultMaxWatchLag)
	if len(o.SpoolFolders) == 0 {
		o.SpoolFolders = []string{os.TempDir()}
	}
	return &History{ledger: l, options: o}
}

// newReader returns a reader of the ledger's journal, for one call.
func (h *History) newReader() *journal.Reader {
	j := h.ledger.Journal()
	return j.NewReader(func(ctx context.Context, key fleet.Key) (live *fleet.Reservation, revision int64, err error) {
		err = h.ledger.Read(ctx, func(s *ledger.State) error {
			// The reader undoes the changes up to the present, and a journal that has been replaced does not know them all.
			if h.ledger.Journal() != j {
				return ledger.Errorf(ledger.ReasonNotReady, "the server has reloaded its store after a fault; try again")
			}
			live, revision = s.Reservation(key), s.Revision()
			return nil
		})
		return live, revision, err
	})
}

// decoded yields the changes of some entries. It skips any that compaction takes meanwhile.
func (h *History) decoded(ctx context.Context, entries journal.Entries) iter.Seq2[*journal.Change, error] {
	return func(yield func(*journal.Change, error) bool) {
		reader := h.newReader()
		for e, err := range entries {
			var c *journal.Change
			if err == nil {
				c, err = reader.Decode(ctx, e)
			}
			if ledger.ReasonOf(err) != ledger.ReasonCompacted && !yield(c, err) {
				return
			}
		}
	}
}

// RevisionAt returns the last revision that was made by a time. Where that is
// before the first change the error is ReasonNotFound.
func (h *History) RevisionAt(ctx context.Context, when time.Time) (int64, error) {
	revision, kept, err := h.ledger.Journal().RevisionAt(ctx, when, h.ledger.Position().Revision)
	switch {
	case err != nil:
		return 0, err
	case !kept:
		return 0, ledger.Errorf(ledger.ReasonCompacted, "history from %s is no longer kept", when.UTC().Format(time.RFC3339))
	case revision == 0:
		return 0, ledger.Errorf(ledger.ReasonNotFound, "nothing had been recorded by %s", when.UTC().Format(time.RFC3339))
	}
	return revision, nil
}

func checkEpoch(given, current string) error {
	if given != "" && given != current {
		return ledger.Errorf(ledger.ReasonWrongEpoch, "epoch %.64q is not the store's, which is %q; list again", given, current)
	}
	return nil
}

func checkReached(revision, current int64) error {
	if revision > current {
		return ledger.Errorf(ledger.ReasonCompacted, "revision %d has not been reached; the newest is %d", revision, current)
	}
	return nil
}
