// Package ledgertest opens ledgers on real, temporary stores.
package ledgertest

import (
	"testing"

	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store/bolt"
)

// New returns an empty ledger that is closed when the test ends.
func New(t testing.TB) *ledger.Ledger { return NewWith(t, ledger.Options{}) }

// NewWith is New with options.
func NewWith(t testing.TB, options ledger.Options) *ledger.Ledger {
	t.Helper()
	s, err := bolt.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	l, err := ledger.Open(t.Context(), s, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}
