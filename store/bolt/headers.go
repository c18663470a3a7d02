package bolt

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"

	"github.com/topoplace/topoplace/store"
)

// ErrSpoiltHeader is damage after which Salvage can still read the store.
var ErrSpoiltHeader = fmt.Errorf("%w: one of its two commit headers is spoilt, so the last commit may be lost", store.ErrDamaged)

// verifyCommitHeaders checks bbolt's first two pages, which commits write in
// turn. bbolt takes a bad one for a write that a crash cut short, and opens the
// commit before. But a header lies within one disk sector, which is written
// whole or not at all, so it was more likely spoilt after its commit had been
// acknowledged, and going on would grant that commit's devices again.
func verifyCommitHeaders(file io.ReaderAt, pageSize int64) error {
	const summed = 56
	for page := range int64(2) {
		var header [summed + 8]byte
		if _, err := file.ReadAt(header[:], page*pageSize+pageHeaderSize); err != nil {
			return err
		}
		sum := fnv.New64a()
		_, _ = sum.Write(header[:summed]) // It never fails.
		if sum.Sum64() != binary.NativeEndian.Uint64(header[summed:]) {
			return ErrSpoiltHeader
		}
	}
	return nil
}
