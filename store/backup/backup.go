// Package backup reads and writes a copy of a store as one file, the same for
// every kind of store.
//
// The file is a line of text and then blocks, each a kind, a length, a payload
// and the CRC-32C of all of the file's kinds, lengths and payloads so far, so
// that a block cannot be changed, lost or moved. Numbers are big-endian.
//
//	"topoplace backup\n"
//	'H'  file version:4  store format:4  time, in nanoseconds since 1970:8
//	'R'  records, in order: table, key and value, each after its length as a uvarint
//	...
//	'E'  revision:8  count of records:8
package backup

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"time"

	"github.com/topoplace/topoplace/store"
)

// Magic is what every backup begins with.
const Magic = "topoplace backup\n"

const (
	fileVersion = 1

	headerBlock, recordsBlock, endBlock = 'H', 'R', 'E'
	// frameSize is that of a block's kind and length.
	frameSize = 5
	// blockSize is where a block of records ends. It stays within a CPU's cache.
	blockSize = 128 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// The errors that callers tell apart, with errors.Is, besides store.ErrNewerFormat.
var (
	ErrNotBackup = errors.New("this is not a topoplace backup")
	ErrDamaged   = errors.New("the backup is damaged")
)

// Info describes a backup.
type Info struct {
	Taken    time.Time
	Revision int64
	Records  int64
}

// Write copies a store as of one moment. It has a read of the store open
// throughout, so w must not be slow.
func Write(ctx context.Context, w io.Writer, s store.Store) (info Info, err error) {
	if _, err := io.WriteString(w, Magic); err != nil {
		return info, err
	}
	info.Taken = time.Now()
	out := blockWriter{w: w, block: make([]byte, frameSize, 2*blockSize)}
	if err := out.numbers(headerBlock, fileVersion<<32|store.FormatVersion, info.Taken.UnixNano()); err != nil {
		return info, err
	}
	info.Revision, err = s.Load(ctx, func(r store.Record) error {
		info.Records++
		out.block = appendField(appendField(appendField(out.block, r.Table), r.Key), r.Value)
		if len(out.block) < blockSize {
			return nil
		}
		return out.flush(recordsBlock)
	})
	if err == nil {
		err = out.flush(recordsBlock)
	}
	if err != nil {
		return info, err
	}
	return info, out.numbers(endBlock, info.Revision, info.Records)
}

func appendField[T ~string | []byte](to []byte, field T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

type blockWriter struct {
	w io.Writer
	// block has room for its frame at the start.
	block []byte
	sum   uint32
}

func (b *blockWriter) numbers(kind byte, first, second int64) error {
	b.block = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b.block, uint64(first)), uint64(second))
	return b.flush(kind)
}

func (b *blockWriter) flush(kind byte) error {
	b.block[0] = kind
	binary.BigEndian.PutUint32(b.block[1:], uint32(len(b.block)-frameSize))
	b.sum = crc32.Update(b.sum, castagnoli, b.block)
	_, err := b.w.Write(binary.BigEndian.AppendUint32(b.block, b.sum))
	b.block = b.block[:frameSize]
	return err
}
