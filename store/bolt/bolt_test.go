package bolt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/storetest"
)

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() (store.Store, error) {
		dir := filepath.Join(t.TempDir(), "not", "there")
		return func() (store.Store, error) { return Open(dir) }
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled returns the folder of a closed store that has branch pages, and its contents.
func filled(t *testing.T) (dir, contents string) {
	dir = t.TempDir()
	s, err := Open(dir)
	must(t, err)
	batch := store.Batch{Revision: 7, Writes: []store.Record{{Table: "small", Key: []byte("k"), Value: []byte("v")}}}
	for i := range 300 {
		batch.Writes = append(batch.Writes, store.Record{Table: "log", Key: fmt.Appendf(nil, "%04d", i), Value: fmt.Appendf(nil, "value %060d", i)})
	}
	must(t, s.Append(t.Context(), batch))
	// With a second commit, both of bbolt's headers lead to the same records.
	must(t, s.Append(t.Context(), store.Batch{Expect: 7, Revision: 7}))
	return dir, readAndClose(t, s)
}

func readAndClose(t *testing.T, s *Store) string {
	var all strings.Builder
	revision, err := s.Load(t.Context(), func(r store.Record) error {
		_, err := fmt.Fprintf(&all, "%s %s %s\n", r.Table, r.Key, r.Value)
		return err
	})
	must(t, errors.Join(err, s.Close()))
	return fmt.Sprint(revision, all.String())
}

func TestSecondServerIsRefused(t *testing.T) {
	dir := t.TempDir()
	first, err := Open(dir)
	must(t, err)
	defer first.Close()
	if _, err := Open(dir); !errors.Is(err, store.ErrLocked) || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v, want ErrLocked with the folder's name", err)
	}
}

func TestBadFilesAreRefusedAndLeftAlone(t *testing.T) {
	edit := func(change func(*bbolt.Tx) error) func(string) error {
		return func(path string) error {
			db, err := bbolt.Open(path, 0o600, nil)
			must(t, err)
			return errors.Join(db.Update(change), db.Close())
		}
	}
	for _, tc := range []struct {
		name  string
		spoil func(path string) error
		want  error
	}{
		{"newer format", edit(func(tx *bbolt.Tx) error {
			return tx.Bucket(headerBucket).Put(formatKey, binary.BigEndian.AppendUint64(nil, store.FormatVersion+1))
		}), store.ErrNewerFormat},
		{"another program's file", edit(func(tx *bbolt.Tx) error { return tx.DeleteBucket(headerBucket) }), store.ErrDamaged},
		{"lost table", edit(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("small")) }), store.ErrDamaged},
		{"lost record", edit(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("log")).Delete([]byte("0100")) }), store.ErrDamaged},
		{"empty", func(path string) error { return os.Truncate(path, 0) }, store.ErrDamaged},
		{"cut short", func(path string) error { return os.Truncate(path, 20000) }, store.ErrDamaged},
		{"text", func(path string) error { return os.WriteFile(path, []byte("hello"), 0o600) }, store.ErrDamaged},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir, _ := filled(t)
			path := filepath.Join(dir, FileName)
			must(t, tc.spoil(path))
			before, err := os.ReadFile(path)
			must(t, err)
			if _, err := Open(dir); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
				t.Error("the refused file was changed")
			}
		})
	}
}

func TestFlippedBitIsReportedOrHarmless(t *testing.T) {
	dir, want := filled(t)
	path := filepath.Join(dir, FileName)
	clean, err := os.ReadFile(path)
	must(t, err)
	page := os.Getpagesize()
	pages := len(bytes.TrimRight(clean, "\x00"))/page + 1
	random := rand.New(rand.NewPCG(3, 4))
	reported := 0
	for range 600 {
		// A page's structure is at its start.
		at := random.IntN(pages)*page + random.IntN([]int{16, 256, page}[random.IntN(3)])
		spoilt := bytes.Clone(clean[:pages*page])
		spoilt[at] ^= 1 << random.IntN(8)
		must(t, os.WriteFile(path, spoilt, 0o600))
		s, err := Open(dir)
		switch {
		case errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNewerFormat):
			reported++
		case err != nil:
			t.Fatalf("byte %d: %v", at, err)
		case readAndClose(t, s) != want:
			t.Fatalf("byte %d: the store opened with other contents", at)
		}
	}
	if reported < 120 {
		t.Errorf("only %d flips were reported", reported)
	}
}
