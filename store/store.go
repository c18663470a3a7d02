// Package store defines durable storage for ordered, opaque records.
//
// A store knows nothing of what the records mean, and assigns no revisions: its
// one writer says which revision it expects and which it leaves. Package
// storetest holds the suite that every implementation must pass.
package store

import (
	"context"
	"errors"
	"slices"
)

// FormatVersion is the newest layout that this release reads, and the one it writes.
// A store takes it on with its first Append, and earlier releases then refuse it.
const FormatVersion = 2

// The errors that callers tell apart, with errors.Is.
var (
	// ErrConflict means that a batch was not applied, because the store is at another revision.
	ErrConflict = errors.New("the store is at another revision")
	// ErrLocked means that another process has the store open.
	ErrLocked = errors.New("the store is in use by another process")
	// ErrNewerFormat means that a later release wrote the store.
	ErrNewerFormat = errors.New("the store has a newer format")
	// ErrDamaged means that the store does not hold what was written to it.
	ErrDamaged = errors.New("the store is damaged")
	// ErrStop, returned by a Visitor, ends a read early and is not passed on.
	ErrStop = errors.New("stop reading")
)

// Table names a set of records. It is a word of lower-case letters.
type Table string

// Record is one value under one key. Neither is empty. A table is ordered by its keys' bytes.
type Record struct {
	Table      Table
	Key, Value []byte
}

// Clone returns a record that stays valid after a Visitor has returned.
func (r Record) Clone() Record {
	both := slices.Concat(r.Key, r.Value)
	return Record{Table: r.Table, Key: both[:len(r.Key):len(r.Key)], Value: both[len(r.Key):]}
}

// Batch is a set of writes that happen together or not at all. It may be of any size.
type Batch struct {
	// Expect is the revision that the store must be at. A new store is at zero.
	Expect int64
	// Revision is the one that the batch leaves. It may equal Expect.
	Revision int64
	// Writes has each key at most once. A record without a value deletes its key, if present.
	Writes []Record
}

// Range is the keys of a table from From up to, but without, To. A nil bound is open.
type Range struct {
	Table    Table
	From, To []byte
}

// Visitor is shown records in order. Their bytes are valid only during the
// call, which must not use the store. An error ends the read.
type Visitor func(Record) error

// Store is safe for concurrent use. Reads see every Append that has returned,
// and never part of one.
type Store interface {
	// Append applies a batch, and returns once it is durable. After any error
	// but ErrConflict the batch may or may not have been applied.
	Append(ctx context.Context, batch Batch) error
	// Revision returns the revision that the last batch left.
	Revision(ctx context.Context) (int64, error)
	// Load visits every record as of one moment, by table and key, and returns
	// the revision then. Appending them to an empty store makes a copy. The
	// visitor must not be slow: write to a local file, not to a network.
	Load(ctx context.Context, visit Visitor) (revision int64, err error)
	// Scan visits the records of a range as of one moment.
	Scan(ctx context.Context, keys Range, visit Visitor) error
	// Compact deletes the records of a range, and leaves the revision as it is.
	// It need not be atomic, so callers first record that the range is unused.
	Compact(ctx context.Context, keys Range) error
	// Close releases the store, once calls in progress have ended.
	Close() error
}
