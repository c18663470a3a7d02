package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/topoplace/topoplace/store"
)

// Image is a backup in memory, as a store.Store that refuses writes.
type Image struct {
	Info    Info
	records []store.Record
}

// Read returns all of a backup or none.
func Read(r io.Reader) (image *Image, err error) {
	image = &Image{}
	image.Info, err = read(r, func(r store.Record) error {
		image.records = append(image.records, r.Clone())
		return nil
	})
	if err != nil {
		return nil, err
	}
	return image, nil
}

// Revision implements store.Store.
func (m *Image) Revision(context.Context) (int64, error) { return m.Info.Revision, nil }

// Load implements store.Store.
func (m *Image) Load(ctx context.Context, visit store.Visitor) (int64, error) {
	return m.Info.Revision, visitWhile(ctx, m.records, visit, func(store.Record) bool { return true })
}

// Scan implements store.Store.
func (m *Image) Scan(ctx context.Context, keys store.Range, visit store.Visitor) error {
	from, _ := slices.BinarySearchFunc(m.records, store.Record{Table: keys.Table, Key: keys.From}, compare)
	return visitWhile(ctx, m.records[from:], visit, func(r store.Record) bool {
		return r.Table == keys.Table && (keys.To == nil || bytes.Compare(r.Key, keys.To) < 0)
	})
}

func visitWhile(ctx context.Context, records []store.Record, visit store.Visitor, wanted func(store.Record) bool) (err error) {
	for i := 0; err == nil && i < len(records) && wanted(records[i]); i++ {
		err = cmp.Or(visit(records[i]), ctx.Err())
	}
	if errors.Is(err, store.ErrStop) {
		return nil
	}
	return err
}

var errReadOnly = errors.New("a backup cannot be changed")

// Append implements store.Store.
func (*Image) Append(context.Context, store.Batch) error { return errReadOnly }

// Compact implements store.Store.
func (*Image) Compact(context.Context, store.Range) error { return errReadOnly }

// Close implements store.Store.
func (*Image) Close() error { return nil }
