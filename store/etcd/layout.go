package etcd

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/topoplace/topoplace/store"
)

// What one transaction may hold. etcd's defaults are 128 operations and 1.5 MiB;
// the rest is left for the head, the conditions and the encoding.
const (
	maxOps   = 126
	maxBytes = 1 << 20
	// pieceBytes is the most that one of etcd's values holds.
	pieceBytes = 256 << 10
)

// layout is a prefix with its slash, and names the keys under it:
//
//	leader                  what the leader announces, bound to its lease
//	head                    the format, the revision, and any batch that is published but not yet copied
//	records/TABLE/HEX       a record's checksum, length and first piece
//	records/TABLE/HEX.NNNN  its further pieces
//	staged/WRITE/NNNN       the chunks of a large batch
//
// Both separators sort before every letter and digit, so etcd's order is that of tables and keys.
type layout string

func (l layout) leader() string             { return string(l) + "leader" }
func (l layout) head() string               { return string(l) + "head" }
func (l layout) records() string            { return string(l) + "records/" }
func (l layout) stage() string              { return string(l) + "staged/" }
func (l layout) staged(write string) string { return l.stage() + write + "/" }

func (l layout) record(table store.Table, key []byte) string {
	return l.records() + string(table) + "/" + hex.EncodeToString(key)
}

func (l layout) parse(key string) (r store.Record, err error) {
	table, encoded, _ := strings.Cut(strings.TrimPrefix(key, l.records()), "/")
	if r.Key, err = hex.DecodeString(encoded); err != nil {
		return r, damaged("%q is not the key of a record", key)
	}
	r.Table = store.Table(table)
	return r, nil
}

// span is etcd's keys from one up to, but without, another.
type span struct{ from, to string }

func under(prefix string) span { return span{prefix, clientv3.GetPrefixRangeEnd(prefix)} }

func only(key string) span { return span{key, key + "\x00"} }

func (s span) has(key string) bool { return s.from <= key && key < s.to }
func (s span) delete() clientv3.Op { return clientv3.OpDelete(s.from, clientv3.WithRange(s.to)) }

func (l layout) span(keys store.Range) span {
	s := span{l.record(keys.Table, keys.From), under(l.record(keys.Table, nil)).to}
	if keys.To != nil {
		s.to = max(s.from, l.record(keys.Table, keys.To))
	}
	return s
}

// head is the value that every batch replaces.
type head struct {
	Format   int   `json:"format"`
	Revision int64 `json:"revision"`
	// Write names the batch, by which a repeated transaction knows that it has already happened.
	Write string `json:"write"`
	// Staged is set while the batch's chunks have yet to be copied into the records.
	Staged bool `json:"staged,omitempty"`

	// version is etcd's revision of the key, and zero in a new store.
	version int64
}

func (h head) encode() string {
	text, _ := json.Marshal(h) // Numbers and text always encode.
	return string(text)
}

func decodeHead(found []*mvccpb.KeyValue) (h head, err error) {
	if len(found) == 0 {
		return head{}, nil
	}
	switch err := json.Unmarshal(found[0].Value, &h); {
	case h.Format > store.FormatVersion:
		return h, fmt.Errorf("%w: %d, and this release reads up to %d", store.ErrNewerFormat, h.Format, store.FormatVersion)
	case err != nil || h.Format < 1:
		return h, damaged("%s is not the head of a store", found[0].Key)
	}
	h.version = found[0].ModRevision
	return h, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", store.ErrDamaged, fmt.Sprintf(format, args...))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// sealBytes holds a checksum and a length.
const sealBytes = crc32.Size + 8

func seal(value []byte) []byte {
	sealed := binary.BigEndian.AppendUint32(make([]byte, 0, sealBytes+len(value)), crc32.Checksum(value, castagnoli))
	return append(binary.BigEndian.AppendUint64(sealed, uint64(len(value))), value...)
}

// whole reports whether a sealed value has all its pieces.
func whole(sealed []byte) bool {
	return len(sealed) >= sealBytes && uint64(len(sealed)-sealBytes) >= binary.BigEndian.Uint64(sealed[crc32.Size:])
}

func unseal(key string, sealed []byte) ([]byte, error) {
	if !whole(sealed) || binary.BigEndian.Uint32(sealed) != crc32.Checksum(sealed[sealBytes:], castagnoli) {
		return nil, damaged("the value of %s is not what was written", key)
	}
	return sealed[sealBytes:], nil
}

func numbered(prefix string, n int) string { return fmt.Sprintf("%s%08d", prefix, n) }

// operations turns writes into etcd's. A shorter value leaves the last pieces of
// a longer one behind: readers pass over them, and they go with the key.
func (l layout) operations(writes []store.Record) (ops []clientv3.Op) {
	for _, r := range writes {
		key := l.record(r.Table, r.Key)
		if len(r.Value) == 0 {
			ops = append(ops, span{key, key + "/"}.delete())
			continue
		}
		name, n := key, 0
		for piece := range slices.Chunk(seal(r.Value), pieceBytes) {
			if n > 0 {
				name = numbered(key+".", n)
			}
			ops, n = append(ops, clientv3.OpPut(name, string(piece))), n+1
		}
	}
	return ops
}

// transactions cuts operations into runs that etcd accepts.
func transactions(ops []clientv3.Op) (runs [][]clientv3.Op) {
	start, bytes := 0, 0
	for i, op := range ops {
		size := len(op.KeyBytes()) + len(op.RangeBytes()) + len(op.ValueBytes())
		if i > start && (i-start == maxOps || bytes+size > maxBytes) {
			runs, start, bytes = append(runs, ops[start:i:i]), i, 0
		}
		bytes += size
	}
	if start < len(ops) {
		runs = append(runs, ops[start:])
	}
	return runs
}

// staging returns the operations that stage a batch.
func (l layout) staging(write string, writes []store.Record) (ops []clientv3.Op) {
	var packed []byte
	for _, r := range writes {
		for _, field := range [...][]byte{[]byte(r.Table), r.Key, r.Value} {
			packed = append(binary.AppendUvarint(packed, uint64(len(field))), field...)
		}
	}
	for chunk := range slices.Chunk(seal(packed), pieceBytes) {
		ops = append(ops, clientv3.OpPut(numbered(l.staged(write), len(ops)), string(chunk)))
	}
	return ops
}

// unpack returns the writes of a staged batch, from its chunks put together.
func unpack(name string, sealed []byte) (writes []store.Record, err error) {
	packed, err := unseal(name, sealed)
	for len(packed) > 0 {
		var fields [3][]byte
		for i := range fields {
			size, n := binary.Uvarint(packed)
			if n <= 0 || size > uint64(len(packed)-n) {
				return nil, damaged("the batch under %s is malformed", name)
			}
			fields[i], packed = packed[n:][:size], packed[n:][size:]
		}
		writes = append(writes, store.Record{Table: store.Table(fields[0]), Key: fields[1], Value: fields[2]})
	}
	return writes, err
}
