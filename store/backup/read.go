package backup

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"github.com/topoplace/topoplace/store"
)

// Check reads a backup to its end, and keeps none of it.
func Check(r io.Reader) (Info, error) {
	return read(r, func(store.Record) error { return nil })
}

// read visits records before it has seen the end, so they count only if it succeeds.
func read(r io.Reader, visit store.Visitor) (info Info, err error) {
	in := blockReader{r: r}
	if info.Taken, err = in.header(); err != nil {
		return info, err
	}
	var last store.Record
	for {
		kind, payload, err := in.next()
		if err != nil {
			return info, err
		}
		if kind != recordsBlock {
			return info, in.end(kind, payload, &info)
		}
		for len(payload) > 0 {
			var record store.Record
			if record, payload = cutRecord(payload); len(record.Value) == 0 || compare(last, record) >= 0 {
				return info, damaged("record %d is malformed or out of order", info.Records+1)
			}
			if err := visit(record); err != nil {
				return info, err
			}
			info.Records++
			last.Table, last.Key = record.Table, append(last.Key[:0], record.Key...)
		}
	}
}

func compare(a, b store.Record) int {
	return cmp.Or(cmp.Compare(a.Table, b.Table), bytes.Compare(a.Key, b.Key))
}

// cutRecord returns a record without a value if the payload is malformed.
func cutRecord(payload []byte) (r store.Record, rest []byte) {
	var fields [3][]byte
	for i := range fields {
		size, n := binary.Uvarint(payload)
		if n <= 0 || size == 0 || size > uint64(len(payload)-n) {
			return r, nil
		}
		fields[i], payload = payload[n:][:size], payload[n:][size:]
	}
	return store.Record{Table: store.Table(fields[0]), Key: fields[1], Value: fields[2]}, payload
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

type blockReader struct {
	r      io.Reader
	buffer bytes.Buffer
	sum    uint32
	offset int64
}

// take returns the next bytes. Its buffer grows as they arrive, so a spoilt length costs no memory.
func (b *blockReader) take(size int64) ([]byte, error) {
	b.buffer.Reset()
	n, err := io.CopyN(&b.buffer, b.r, size)
	if b.offset += n; errors.Is(err, io.EOF) {
		err = damaged("it is cut short after %d bytes", b.offset)
	}
	return b.buffer.Bytes(), err
}

func (b *blockReader) next() (kind byte, payload []byte, err error) {
	start := b.offset
	frame, err := b.take(frameSize)
	if err != nil {
		return 0, nil, err
	}
	kind, size := frame[0], int64(binary.BigEndian.Uint32(frame[1:]))
	b.sum = crc32.Update(b.sum, castagnoli, frame)
	if payload, err = b.take(size + crc32.Size); err != nil {
		return 0, nil, err
	}
	if b.sum = crc32.Update(b.sum, castagnoli, payload[:size]); b.sum != binary.BigEndian.Uint32(payload[size:]) {
		return 0, nil, damaged("the block at byte %d fails its checksum", start)
	}
	return kind, payload[:size], nil
}

func (b *blockReader) header() (taken time.Time, err error) {
	magic, err := b.take(int64(len(Magic)))
	switch {
	case err != nil && !errors.Is(err, ErrDamaged):
		return taken, err
	case len(magic) == 0:
		return taken, fmt.Errorf("%w: it is empty", ErrNotBackup)
	case bytes.Contains(magic, []byte(Magic[:len(Magic)-1]+"\r")):
		return taken, damaged("it was copied as text, which changed its line ends")
	case string(magic) != Magic:
		return taken, ErrNotBackup
	}
	kind, payload, err := b.next()
	if err != nil {
		return taken, err
	}
	if kind != headerBlock || len(payload) < 16 {
		return taken, damaged("it has no header")
	}
	file, format := binary.BigEndian.Uint32(payload), binary.BigEndian.Uint32(payload[4:])
	if file > fileVersion || format > store.FormatVersion {
		return taken, fmt.Errorf("%w: the backup has version %d.%d and this release reads up to %d.%d; upgrade topoplace",
			store.ErrNewerFormat, file, format, fileVersion, store.FormatVersion)
	}
	return time.Unix(0, int64(binary.BigEndian.Uint64(payload[8:]))), nil
}

func (b *blockReader) end(kind byte, payload []byte, info *Info) error {
	if kind != endBlock || len(payload) != 16 || int64(binary.BigEndian.Uint64(payload[8:])) != info.Records {
		return damaged("its last block does not match its %d records", info.Records)
	}
	info.Revision = int64(binary.BigEndian.Uint64(payload))
	switch _, err := io.ReadFull(b.r, make([]byte, 1)); {
	case err == nil:
		return damaged("it goes on after its end, at byte %d", b.offset)
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}
