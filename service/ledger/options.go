package ledger

import (
	"cmp"
	"log/slog"
	"os"
	"time"
)

// Options configure a ledger. Every zero field has a default.
type Options struct {
	// Levels are the topology labels, widest first. The default is the solver's.
	Levels []string
	// Inventory bounds the history of nodes, and Events that of all else.
	Inventory, Events Retention
	// RequestMemory is how long a request id is remembered.
	RequestMemory time.Duration
	// BookmarkInterval is how often an idle watch reports progress.
	BookmarkInterval time.Duration
	// MaxWatchLag is how many revisions a watcher may lose before it is dropped.
	MaxWatchLag int64
	// SpoolFolders are tried in order for the file that a backup is copied to. The default is the temporary folder.
	SpoolFolders []string
	Logger       *slog.Logger
	// Standby, if set, has followed the store. Open takes what it holds, and leaves it empty.
	Standby *Standby
	// OnCommit is told of every commit, failed or not.
	OnCommit func(CommitStats)
	// OnRefusal is told of every Reserve and Resize that lacks room or quota.
	OnRefusal func(Refusal)
}

// Retention bounds one kind of history. Whichever bound is met first applies.
type Retention struct {
	Age   time.Duration
	Bytes int64
}

// CommitStats describes one commit.
type CommitStats struct {
	Changes  int
	Duration time.Duration
	Err      error
}

// The defaults.
const (
	DefaultRetentionAge     = 30 * 24 * time.Hour
	DefaultInventoryBytes   = 64 << 20
	DefaultEventBytes       = 256 << 20
	DefaultRequestMemory    = time.Hour
	DefaultBookmarkInterval = 5 * time.Second
	DefaultMaxWatchLag      = 1 << 16
)

// MissedHeartbeats is how many report intervals of silence make a node stale.
const MissedHeartbeats = 3

func (o Options) withDefaults() Options {
	o.Inventory.Age = cmp.Or(o.Inventory.Age, DefaultRetentionAge)
	o.Inventory.Bytes = cmp.Or(o.Inventory.Bytes, DefaultInventoryBytes)
	o.Events.Age = cmp.Or(o.Events.Age, DefaultRetentionAge)
	o.Events.Bytes = cmp.Or(o.Events.Bytes, DefaultEventBytes)
	o.RequestMemory = cmp.Or(o.RequestMemory, DefaultRequestMemory)
	o.BookmarkInterval = cmp.Or(o.BookmarkInterval, DefaultBookmarkInterval)
	o.MaxWatchLag = cmp.Or(o.MaxWatchLag, DefaultMaxWatchLag)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if len(o.SpoolFolders) == 0 {
		o.SpoolFolders = []string{os.TempDir()}
	}
	if o.OnCommit == nil {
		o.OnCommit = func(CommitStats) {}
	}
	if o.OnRefusal == nil {
		o.OnRefusal = func(Refusal) {}
	}
	return o
}
