// Package storetest is the one suite that every store must pass.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/store"
)

// Backend makes an empty place for a store, and returns a function that opens
// it. The suite closes each store before it opens the place again.
type Backend func(t *testing.T) (open func() (store.Store, error))

// Run tests a kind of store.
func Run(t *testing.T, backend Backend) {
	for _, tc := range []struct {
		name string
		test func(*subject)
	}{
		{"a new store is empty", testEmpty},
		{"a batch at another revision changes nothing", testConflict},
		{"one of several racing batches wins", testRace},
		{"a seeded history matches a map", testModel},
		{"a visitor can stop or fail", testVisitor},
		{"a huge batch is applied whole", testHugeBatch},
		{"readers never see part of a batch", testIsolation},
		{"a cancelled call changes nothing", testCancelled},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := &subject{t: t, open: backend(t)}
			s.reopen()
			t.Cleanup(func() { s.must(s.Close()) })
			tc.test(s)
		})
	}
}

// subject is the store under test.
type subject struct {
	store.Store
	t        *testing.T
	open     func() (store.Store, error)
	revision int64
}

func (s *subject) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *subject) reopen() {
	s.t.Helper()
	if s.Store != nil {
		s.must(s.Close())
	}
	opened, err := s.open()
	s.must(err)
	s.Store = opened
}

func (s *subject) write(step int64, writes ...store.Record) {
	s.t.Helper()
	s.must(s.Append(s.t.Context(), store.Batch{Expect: s.revision, Revision: s.revision + step, Writes: writes}))
	s.revision += step
}

func record(table, key, value string) store.Record {
	return store.Record{Table: store.Table(table), Key: []byte(key), Value: []byte(value)}
}

func collect(into *[]string) store.Visitor {
	return func(r store.Record) error {
		*into = append(*into, fmt.Sprintf("%s %s=%s", r.Table, r.Key, r.Value))
		return nil
	}
}

// expect checks everything that the store holds.
func (s *subject) expect(want ...string) {
	s.t.Helper()
	var got []string
	loaded, err := s.Load(s.t.Context(), collect(&got))
	s.must(err)
	revision, err := s.Revision(s.t.Context())
	s.must(err)
	if loaded != s.revision || revision != s.revision {
		s.t.Fatalf("Load gives revision %d and Revision %d, want %d", loaded, revision, s.revision)
	}
	if !slices.Equal(want, got) {
		s.t.Fatalf("records (-want +got):\n%s", cmp.Diff(want, got))
	}
}

func testEmpty(s *subject) {
	s.must(s.Scan(s.t.Context(), store.Range{Table: "log"}, func(store.Record) error { return errors.New("found a record") }))
	s.must(s.Compact(s.t.Context(), store.Range{Table: "log"}))
	s.expect()
}

func testConflict(s *subject) {
	s.write(5, record("log", "a", "1"))
	for _, expect := range []int64{0, 4, 6} {
		err := s.Append(s.t.Context(), store.Batch{Expect: expect, Revision: 9, Writes: []store.Record{record("log", "a", "2")}})
		if !errors.Is(err, store.ErrConflict) {
			s.t.Errorf("expecting revision %d of 5: got %v, want a conflict", expect, err)
		}
	}
	s.expect("log a=1")
}

func testRace(s *subject) {
	var wins, winner atomic.Int64
	var racers sync.WaitGroup
	for i := range int64(8) {
		racers.Go(func() {
			err := s.Append(s.t.Context(), store.Batch{Revision: 1, Writes: []store.Record{record("log", fmt.Sprint(i), "won")}})
			if err == nil {
				wins.Add(1)
				winner.Store(i)
			} else if !errors.Is(err, store.ErrConflict) {
				s.t.Error(err)
			}
		})
	}
	racers.Wait()
	if wins.Load() != 1 {
		s.t.Fatalf("%d batches won", wins.Load())
	}
	s.revision = 1
	s.expect(fmt.Sprintf("log %d=won", winner.Load()))
}

// model is a store's naive twin.
type model map[[2]string]string

func (m model) within(keys store.Range) [][2]string {
	found := slices.SortedFunc(maps.Keys(m), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	return slices.DeleteFunc(found, func(k [2]string) bool {
		return keys.Table != "" && k[0] != string(keys.Table) || k[1] < string(keys.From) || keys.To != nil && k[1] >= string(keys.To)
	})
}

func (m model) lines(keys store.Range) (lines []string) {
	for _, k := range m.within(keys) {
		lines = append(lines, fmt.Sprintf("%s %s=%s", k[0], k[1], m[k]))
	}
	return lines
}

func testModel(s *subject) {
	random := rand.New(rand.NewPCG(1, 2))
	// One table's name starts another's, and keys have the bytes that separators are made of.
	table := func() string { return []string{"log", "logs", "state"}[random.IntN(3)] }
	key := func() []byte {
		k := make([]byte, 1+random.IntN(3))
		for i := range k {
			k[i] = "\x00/a\xff"[random.IntN(4)]
		}
		return k
	}
	bound := func() []byte { return [][]byte{nil, key(), key()}[random.IntN(3)] }
	twin := model{}
	for step := range 150 {
		keys := store.Range{Table: store.Table(table()), From: bound(), To: bound()}
		switch random.IntN(15) {
		case 0:
			s.reopen()
		case 1, 2:
			s.must(s.Compact(s.t.Context(), keys))
			for _, k := range twin.within(keys) {
				delete(twin, k)
			}
		default:
			batch := model{}
			for range random.IntN(12) {
				batch[[2]string{table(), string(key())}] = strings.Repeat(fmt.Sprint(step), random.IntN(3)*random.IntN(200))
			}
			s.write(random.Int64N(3), twin.apply(batch)...)
		}
		var got []string
		s.must(s.Scan(s.t.Context(), keys, collect(&got)))
		if diff := cmp.Diff(twin.lines(keys), got); diff != "" {
			s.t.Fatalf("step %d, scan of %q (-want +got):\n%s", step, keys, diff)
		}
		s.expect(twin.lines(store.Range{})...)
	}
}

// apply takes a batch, in which an empty value deletes, and returns it as records.
func (m model) apply(batch model) (writes []store.Record) {
	for _, k := range batch.within(store.Range{}) {
		writes = append(writes, record(k[0], k[1], batch[k]))
		if m[k] = batch[k]; batch[k] == "" {
			delete(m, k)
		}
	}
	return writes
}

func testVisitor(s *subject) {
	s.write(1, record("log", "a", "1"), record("log", "b", "2"), record("state", "c", "3"))
	failure := errors.New("the visitor failed")
	for _, tc := range []struct{ returned, want error }{{store.ErrStop, nil}, {failure, failure}} {
		visits := 0
		visit := func(store.Record) error { visits++; return tc.returned }
		scanErr := s.Scan(s.t.Context(), store.Range{Table: "log"}, visit)
		_, loadErr := s.Load(s.t.Context(), visit)
		if visits != 2 || !errors.Is(scanErr, tc.want) || !errors.Is(loadErr, tc.want) {
			s.t.Errorf("after %q: %d visits, Scan gave %v and Load %v", tc.returned, visits, scanErr, loadErr)
		}
	}
}

// testHugeBatch goes past what etcd takes in one transaction, by count and by size.
func testHugeBatch(s *subject) {
	big := strings.Repeat("0123456789abcdef", 1<<18)
	writes, want := []store.Record{record("gang", "big", big)}, []string{"gang big=" + big}
	for i := range 5000 {
		key := fmt.Sprintf("%05d", i)
		writes, want = append(writes, record("log", key, "x")), append(want, "log "+key+"=x")
	}
	s.write(5000, writes...)
	s.reopen()
	s.expect(want...)
	s.must(s.Compact(s.t.Context(), store.Range{Table: "log", To: []byte("04999")}))
	s.must(s.Compact(s.t.Context(), store.Range{Table: "gang"}))
	s.reopen()
	s.expect("log 04999=x")
}

func testIsolation(s *subject) {
	const rounds, width = 20, 200
	var readers sync.WaitGroup
	defer readers.Wait()
	var done atomic.Bool
	defer done.Store(true)
	readers.Go(func() {
		for !done.Load() {
			var values [][]byte
			revision, err := s.Load(s.t.Context(), func(r store.Record) error {
				values = append(values, bytes.Clone(r.Value))
				return nil
			})
			stray := slices.ContainsFunc(values, func(v []byte) bool { return string(v) != fmt.Sprint(revision) })
			if err != nil || stray || revision > 0 && len(values) != width {
				s.t.Errorf("at revision %d: error %v, values %s", revision, err, values)
				return
			}
		}
	})
	for round := range rounds {
		var writes []store.Record
		for i := range width {
			writes = append(writes, record([]string{"log", "state"}[i%2], fmt.Sprint(i), fmt.Sprint(round+1)))
		}
		s.write(1, writes...)
	}
}

func testCancelled(s *subject) {
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	if err := s.Append(ctx, store.Batch{Revision: 1, Writes: []store.Record{record("log", "a", "1")}}); !errors.Is(err, context.Canceled) {
		s.t.Errorf("got %v, want the context's error", err)
	}
	s.expect()
}
