package backup

import (
	"bytes"
	"errors"
	"fmt"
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

// sample returns a store with a record of each size in each of two tables, and its backup.
func sample(t *testing.T, sizes ...int) (*Image, []byte) {
	s := &Image{Info: Info{Revision: 7}}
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
		if !cmp.Equal(want.records, got.records, cmp.Comparer(bytes.Equal)) || got.Info.Revision != 7 || got.Info.Records != int64(2*len(sizes)) {
			t.Errorf("sizes %v came back as %+v, or with other records", sizes, got.Info)
		}
	}
}

func TestImageScansARange(t *testing.T) {
	image, _ := sample(t, 1, 1, 1, 1)
	for want, keys := range map[string]store.Range{
		"[0 1 2 3]": {Table: "log"}, "[1 2]": {Table: "logindex", From: []byte{1}, To: []byte{3}}, "[]": {Table: "lo"},
	} {
		var got []byte
		must(t, image.Scan(t.Context(), keys, func(r store.Record) error {
			got = append(got, r.Key...)
			return nil
		}))
		if fmt.Sprintf("%d", got) != want {
			t.Errorf("%v: got %v, want %s", keys, got, want)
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
	_, err := Write(t.Context(), &unordered, &Image{records: []store.Record{twice, twice}})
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
