// Package memory is a store.Store that keeps nothing on disk. It holds backups
// that have been read, and drafts of stores that must be left as they are.
package memory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/store"
)

// Store is safe for concurrent use.
type Store struct {
	mu       sync.RWMutex
	revision int64
	records  *btree.BTreeG[store.Record]
}

// New returns an empty store.
func New() *Store {
	const degree = 32
	return &Store{records: btree.NewG(degree, func(a, b store.Record) bool {
		return cmp.Or(cmp.Compare(a.Table, b.Table), bytes.Compare(a.Key, b.Key)) < 0
	})}
}

// Append implements store.Store.
func (s *Store) Append(ctx context.Context, batch store.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.revision != batch.Expect {
		return fmt.Errorf("%w: %d, not %d", store.ErrConflict, s.revision, batch.Expect)
	}
	for _, r := range batch.Writes {
		if len(r.Value) == 0 {
			s.records.Delete(r)
		} else {
			s.records.ReplaceOrInsert(r.Clone())
		}
	}
	s.revision = batch.Revision
	return nil
}

// Revision implements store.Store.
func (s *Store) Revision(ctx context.Context) (int64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revision, ctx.Err()
}

// Load implements store.Store.
func (s *Store) Load(ctx context.Context, visit store.Visitor) (int64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revision, s.ascend(ctx, store.Record{}, visit)
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, keys store.Range, visit store.Visitor) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ascend(ctx, store.Record{Table: keys.Table, Key: keys.From}, func(r store.Record) error {
		if r.Table != keys.Table || keys.To != nil && bytes.Compare(r.Key, keys.To) >= 0 {
			return store.ErrStop
		}
		return visit(r)
	})
}

func (s *Store) ascend(ctx context.Context, from store.Record, visit store.Visitor) error {
	err := ctx.Err()
	s.records.AscendGreaterOrEqual(from, func(r store.Record) bool {
		if err == nil {
			err = cmp.Or(visit(r), ctx.Err())
		}
		return err == nil
	})
	if errors.Is(err, store.ErrStop) {
		return nil
	}
	return err
}

// Compact implements store.Store.
func (s *Store) Compact(ctx context.Context, keys store.Range) error {
	var doomed []store.Record
	err := s.Scan(ctx, keys, func(r store.Record) error {
		doomed = append(doomed, r)
		return nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range doomed {
		s.records.Delete(r)
	}
	return err
}

// Close implements store.Store.
func (*Store) Close() error { return nil }
