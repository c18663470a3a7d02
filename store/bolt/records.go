package bolt

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"go.etcd.io/bbolt"

	"github.com/topoplace/topoplace/store"
)

const unmapAfterBytes = 8 << 20

// Append implements store.Store.
func (s *Store) Append(ctx context.Context, batch store.Batch) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.written.Load() > unmapAfterBytes {
		s.written.Store(0)
		s.unmapPages()
	}
	return s.db.Update(func(tx *bbolt.Tx) error {
		revision, err := revisionOf(tx)
		if err != nil {
			return err
		}
		if revision != batch.Expect {
			return fmt.Errorf("%w: %d, not %d", store.ErrConflict, revision, batch.Expect)
		}
		size := 0
		for _, r := range batch.Writes {
			size += len(r.Value) + crc32.Size
		}
		s.written.Add(int64(size))
		w := writer{tx: tx, arena: make([]byte, 0, size)}
		for _, r := range batch.Writes {
			if err := w.write(r); err != nil {
				return err
			}
		}
		return errors.Join(setFormat(tx), setRevision(tx, batch.Revision))
	})
}

// writer applies records within one transaction.
type writer struct {
	tx *bbolt.Tx
	// arena holds the sealed values, which bbolt needs until the commit.
	arena  []byte
	table  store.Table
	bucket *bbolt.Bucket
	// cursor finds what a record replaces. Bucket.Get would allocate a cursor each time.
	cursor *bbolt.Cursor
}

// write puts or deletes a record. A bucket's sequence number holds the sum of its records' checksums.
func (w *writer) write(r store.Record) error {
	if w.bucket == nil || r.Table != w.table {
		if err := w.enter(r.Table); err != nil {
			return err
		}
	}
	sum := w.bucket.Sequence()
	if key, old := w.cursor.Seek(r.Key); bytes.Equal(key, r.Key) {
		sum -= sealOf(old)
	}
	if len(r.Value) == 0 {
		return errors.Join(w.bucket.Delete(r.Key), w.bucket.SetSequence(sum))
	}
	start := len(w.arena)
	w.arena = seal(w.arena, r.Key, r.Value)
	sealed := w.arena[start:]
	return errors.Join(w.bucket.Put(r.Key, sealed), w.bucket.SetSequence(sum+sealOf(sealed)))
}

func (w *writer) enter(table store.Table) (err error) {
	name := []byte(table)
	if w.bucket = w.tx.Bucket(name); w.bucket == nil {
		if w.bucket, err = w.tx.CreateBucket(name); err != nil {
			return err
		}
		header := w.tx.Bucket(headerBucket)
		err = header.SetSequence(header.Sequence() + uint64(checksum(name, nil)))
	}
	// Keys mostly ascend, so a full page is seldom written to again.
	w.bucket.FillPercent = 0.95
	w.table, w.cursor = table, w.bucket.Cursor()
	return err
}

// Compact implements store.Store.
func (s *Store) Compact(ctx context.Context, keys store.Range) error {
	const perCommit = 4096
	for {
		var doomed []store.Record
		err := s.Scan(ctx, keys, func(r store.Record) error {
			if doomed = append(doomed, store.Record{Table: r.Table, Key: bytes.Clone(r.Key)}); len(doomed) == perCommit {
				return store.ErrStop
			}
			return nil
		})
		if err != nil || len(doomed) == 0 {
			return err
		}
		err = s.db.Update(func(tx *bbolt.Tx) error {
			w := writer{tx: tx}
			for _, r := range doomed {
				if err := w.write(r); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// Revision implements store.Store.
func (s *Store) Revision(ctx context.Context) (revision int64, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) (err error) {
		revision, err = revisionOf(tx)
		return err
	})
	return revision, err
}

// Load implements store.Store.
func (s *Store) Load(ctx context.Context, visit store.Visitor) (revision int64, err error) {
	defer s.unmapPages()
	err = s.view(ctx, func(tx *bbolt.Tx) (err error) {
		if revision, err = revisionOf(tx); err != nil {
			return err
		}
		return tx.ForEach(func(name []byte, _ *bbolt.Bucket) error {
			if bytes.Equal(name, headerBucket) {
				return nil
			}
			return scan(ctx, tx, store.Range{Table: store.Table(name)}, visit)
		})
	})
	return revision, err
}

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, keys store.Range, visit store.Visitor) error {
	return s.view(ctx, func(tx *bbolt.Tx) error { return scan(ctx, tx, keys, visit) })
}

func (s *Store) view(ctx context.Context, read func(*bbolt.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.db.View(read); !errors.Is(err, store.ErrStop) {
		return err
	}
	return nil
}

func scan(ctx context.Context, tx *bbolt.Tx, keys store.Range, visit store.Visitor) error {
	bucket := tx.Bucket([]byte(keys.Table))
	if bucket == nil {
		return nil
	}
	cursor := bucket.Cursor()
	for key, sealed := cursor.Seek(keys.From); key != nil; key, sealed = cursor.Next() {
		if keys.To != nil && bytes.Compare(key, keys.To) >= 0 {
			break
		}
		value, err := unseal(keys.Table, key, sealed)
		if err != nil {
			return err
		}
		if err := visit(store.Record{Table: keys.Table, Key: key, Value: value}); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func revisionOf(tx *bbolt.Tx) (int64, error) {
	value, err := unseal("header", revisionKey, tx.Bucket(headerBucket).Get(revisionKey))
	if err != nil {
		return 0, err
	}
	return int64(binary.BigEndian.Uint64(value)), nil
}

// setFormat marks the file as one that earlier releases must refuse.
func setFormat(tx *bbolt.Tx) error {
	return tx.Bucket(headerBucket).Put(formatKey, binary.BigEndian.AppendUint64(nil, store.FormatVersion))
}

func setRevision(tx *bbolt.Tx, revision int64) error {
	value := binary.BigEndian.AppendUint64(nil, uint64(revision))
	return tx.Bucket(headerBucket).Put(revisionKey, seal(nil, revisionKey, value))
}
