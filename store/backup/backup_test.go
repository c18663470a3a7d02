package backup

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listed is a store at revision 7 that loads its records as they are listed, even out of order.
type listed struct {
	store.Store
	records []store.Record
}

func (s *listed) Load(_ context.Context, visit store.Visitor) (int64, error) {
	for _, r := range s.records {
		if err := visit(r); err != nil {
			return 0, err
		}
	}
	return 7, nil
}

func recordsOf(t *testing.T, s store.Store) (records []store.Record) {
	_, err := s.Load(t.Context(), func(r store.Record) error {
		records = append(records, r.Clone())
		return nil
	})
	must(t, err)
	return records
}

// sample returns a store with a record of each size in each of two tables, and its backup.
func sample(t *testing.T, sizes ...int) (*listed, []byte) {
	s := &listed{}
	for _, table := range []store.Table{"log", "logindex"} {
		for i, size := range sizes {
			s.records = append(s.records, store.Record{Table: table, Key: []byte{byte(i)}, Value: bytes.Repeat([]byte{byte(i)}, size)})
		}
	}
	var file bytes.Buffer
	_, err := Write(t.Context(), &file, s)
	must(t, err)
	return s, file.Bytes()
}

func TestRoundTrip(t *testing.T) {
	for _, sizes := range [][]int{{}, {1}, {blockSize, 1, 5 * blockSize, 300}} {
		want, file := sample(t, sizes...)
		got, err := Read(iotest.HalfReader(bytes.NewReader(file)))
		must(t, err)
		if !cmp.Equal(want.records, recordsOf(t, got), cmp.Comparer(bytes.Equal)) || got.Info.Revision != 7 || got.Info.Records != int64(2*len(sizes)) {
			t.Errorf("sizes %v came back as %+v, or with other records", sizes, got.Info)
		}
	}
}

func TestEveryFlippedBitAndEveryCutIsReported(t *testing.T) {
	_, file := sample(t, 3, 20)
	for bit := range 8 * len(file) {
		flipped := bytes.Clone(file)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, spoilt := range [][]byte{flipped, file[:bit/8]} {
			if _, err := Read(bytes.NewReader(spoilt)); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNotBackup) {
				t.Fatalf("at bit %d of %d bytes: got %v", bit, len(spoilt), err)
			}
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	_, file := sample(t, blockSize, blockSize)
	const header, block = len(Magic) + frameSize + 16 + 4, frameSize + len("\x03log\x01k") + 3 + blockSize + 4
	first, second, rest := file[header:][:block], file[header+block:][:block], file[header+2*block:]
	withVersion := func(version int64) []byte {
		out := bytes.NewBufferString(Magic)
		must(t, (&blockWriter{w: out, block: make([]byte, frameSize)}).numbers(headerBlock, version, 0))
		return out.Bytes()
	}
	var unordered bytes.Buffer
	twice := store.Record{Table: "log", Key: []byte("k"), Value: []byte("v")}
	_, err := Write(t.Context(), &unordered, &listed{records: []store.Record{twice, twice}})
	must(t, err)
	for _, tc := range []struct {
		name string
		file []byte
		want string
	}{
		{"empty", nil, "it is empty"},
		{"another kind of file", []byte(`{"result": {"data": "dG9wb3BsYWNl"}}`), "not a topoplace backup"},
		{"a lost block", slices.Concat(file[:header], second, rest), "fails its checksum"},
		{"swapped blocks", slices.Concat(file[:header], second, first, rest), "fails its checksum"},
		{"two in one", slices.Concat(file, file), "goes on after its end"},
		{"Windows line ends", bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")), "copied as text"},
		{"a key twice", unordered.Bytes(), "out of order"},
		{"a newer file", withVersion((fileVersion+1)<<32 | store.FormatVersion), "upgrade topoplace"},
		{"a newer store", withVersion(fileVersion<<32 | (store.FormatVersion + 1)), "upgrade topoplace"},
	} {
		if _, err := Check(bytes.NewReader(tc.file)); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.want)
		}
	}
}
