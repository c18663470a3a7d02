// Package ledgertest runs a ledger, with the services around it, on a real
// temporary store. Tests drive it through Go or through scripts.
package ledgertest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/bolt"
)

// Alice is the caller of a rig's own calls.
var Alice = ledger.Caller{Name: "alice"}

// Rig is a backend on bbolt that can be restarted.
type Rig struct {
	*api.Backend
	T       testing.TB
	Ctx     context.Context
	Dir     string
	Options api.BackendOptions
	Disk    *TappedStore
	// mark is the revision after which a script lists events.
	mark int64
}

// New returns a rig with an empty ledger, which is closed when the test ends.
func New(t testing.TB) *Rig { return NewWith(t, api.BackendOptions{}) }

// NewWith is New with options.
func NewWith(t testing.TB, options api.BackendOptions) *Rig { return NewIn(t, t.TempDir(), options) }

// NewIn is NewWith on a folder that may have a store.
func NewIn(t testing.TB, dir string, options api.BackendOptions) *Rig {
	options.Ledger.Logger = slog.New(slog.DiscardHandler)
	r := &Rig{T: t, Ctx: t.Context(), Dir: dir, Options: options}
	r.Start()
	t.Cleanup(r.Stop)
	return r
}

// Start opens the store and the backend.
func (r *Rig) Start() {
	r.T.Helper()
	s, err := bolt.Open(r.Dir)
	r.OK(err)
	r.Disk = &TappedStore{Store: s}
	r.Backend, err = api.OpenBackend(r.Ctx, r.Disk, r.Options)
	r.OK(err)
}

// Stop closes both.
func (r *Rig) Stop() { r.OK(errors.Join(r.Close(), r.Disk.Close())) }

// Restart stops and starts.
func (r *Rig) Restart() {
	r.T.Helper()
	r.Stop()
	r.Start()
}

// Checkpoint restarts with everything in the store's checkpoint.
func (r *Rig) Checkpoint() {
	r.OK(r.Close())
	r.OK(r.Journal().Checkpoint(r.Ctx))
	r.Restart()
}

// TakeBackup returns a backup of the store.
func (r *Rig) TakeBackup() (image *backup.Image) {
	r.T.Helper()
	r.OK(r.Backup(r.Ctx, func(file io.Reader) (err error) {
		image, err = backup.Read(file)
		return err
	}))
	return image
}

// Restore moves the rig to a new folder, with a copy of a store.
func (r *Rig) Restore(from store.Store) {
	r.T.Helper()
	r.Stop()
	r.Dir = r.T.TempDir()
	into := Must(bolt.Open(r.Dir))
	r.OK(errors.Join(ErrorOf(journal.Restore(r.Ctx, from, into, Alice.Name)), into.Close()))
	r.Start()
}

// Problems returns what Verify finds in a store.
func (r *Rig) Problems(s store.Store) string {
	return strings.Join(Must(journal.Verify(r.Ctx, s)).Problems, "; ")
}

// Count counts the records of a table, or those whose keys start with a byte.
func (r *Rig) Count(table store.Table, first ...byte) (n int) {
	r.OK(r.Disk.Scan(r.Ctx, store.Range{Table: table}, func(record store.Record) error {
		if bytes.HasPrefix(record.Key, first) {
			n++
		}
		return nil
	}))
	return n
}

// Revision returns the ledger's.
func (r *Rig) Revision() int64 { return Must(r.Status(r.Ctx)).Revision }

// OK ends the test on an error.
func (r *Rig) OK(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// Refused ends the test unless err has a reason.
func (r *Rig) Refused(err error, want ledger.Reason) {
	r.T.Helper()
	if got := ledger.ReasonOf(err); got != want {
		r.T.Fatalf("got %q (%v), want %s", got, err, want)
	}
}

// Eventually waits for something to hold, and ends the test if it never does.
func (r *Rig) Eventually(what string, holds func() bool) {
	r.T.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.T.Fatalf("never happened: %s", what)
		}
	}
}

// Equal ends a test unless two values are equal.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Must panics on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ErrorOf drops a call's value.
func ErrorOf[T any](_ T, err error) error { return err }

// Tap is given each batch in place of the store, with the function that appends it.
type Tap func(b store.Batch, apply func() error) error

// TappedStore is a real store whose appends a test can count, delay or fail.
type TappedStore struct {
	store.Store
	tap atomic.Pointer[Tap]
}

// Append implements store.Store.
func (s *TappedStore) Append(ctx context.Context, b store.Batch) error {
	apply := func() error { return s.Store.Append(ctx, b) }
	if tap := s.tap.Load(); tap != nil && *tap != nil {
		return (*tap)(b, apply)
	}
	return apply()
}

// SetTap sets the tap, or with nil removes it.
func (s *TappedStore) SetTap(tap Tap) { s.tap.Store(&tap) }
