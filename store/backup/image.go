package backup

import (
	"context"
	"io"

	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/memory"
)

// Image is a backup that has been read into memory.
type Image struct {
	store.Store
	Info Info
}

// Read returns all of a backup or none.
func Read(r io.Reader) (*Image, error) {
	ctx, records := context.Background(), memory.New()
	info, err := read(r, func(r store.Record) error { return records.Append(ctx, store.Batch{Writes: []store.Record{r}}) })
	if err != nil {
		return nil, err
	}
	return &Image{records, info}, records.Append(ctx, store.Batch{Revision: info.Revision})
}
