// Package bolt keeps a store in one bbolt file.
//
// Each table is a bucket, and each batch one synced transaction. bbolt checks
// only its own header, so every record carries a checksum and every bucket the
// sum of its records' checksums. Open verifies them all before it writes.
package bolt

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/topoplace/topoplace/store"
)

// FileName is the store's file within its folder.
const FileName = "topoplace.db"

const (
	// An open reader blocks remapping, and so every commit. Address space is
	// free, so map far more than a store grows to.
	mapBytes = min(64<<30, math.MaxInt/4)
	// bbolt waits for ever with a zero time-out. This is long enough for a server
	// that was just killed to let go of the file.
	lockTimeout = 300 * time.Millisecond
)

// The header bucket's name has an underscore, which no table's can.
var (
	headerBucket = []byte("_header")
	formatKey    = []byte("format")
	revisionKey  = []byte("revision")
)

// Store is a store.Store in a bbolt file.
type Store struct {
	db *bbolt.DB
	// written counts bytes since the file's pages were last unmapped.
	written atomic.Int64
}

// Open opens the store in a folder, creating both if need be. It fails with
// store.ErrLocked, store.ErrNewerFormat or store.ErrDamaged, and then has
// changed nothing.
func Open(dir string) (*Store, error) {
	path := filepath.Join(dir, FileName)
	if _, err := os.Stat(path); err != nil {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("creating a store in %s: %w", dir, err)
		}
	}
	if err := Verify(dir); err != nil {
		return nil, err
	}
	options := bbolt.Options{
		InitialMmapSize: mapBytes,
		// Rebuilding the free list when opening saves a page in every commit.
		NoFreelistSync: true,
		FreelistType:   bbolt.FreelistMapType,
		NoStatistics:   true,
	}
	db, err := openFile(path, options)
	if errors.Is(err, syscall.ENOMEM) {
		// Under a limit on address space, remapping as the file grows has to do.
		options.InitialMmapSize = 0
		db, err = openFile(path, options)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// A process that was killed during a sync leaves a commit that can be read but is not yet durable. Sync it before anyone sees it.
	if err := db.Sync(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	// With a large map, bbolt grows the file by this much at a time.
	db.AllocSize = 1 << 20
	return &Store{db: db}, nil
}

// OpenReadOnly verifies and opens the store in a folder, which no server may have open.
func OpenReadOnly(dir string) (*Store, error) {
	if err := Verify(dir); err != nil {
		return nil, err
	}
	return openReadOnly(dir)
}

// Salvage is OpenReadOnly for a store that fails with ErrSpoiltHeader. It reads
// the newest commit that is whole, which may not be the last one acknowledged.
func Salvage(dir string) (*Store, error) {
	if err := Verify(dir); err != nil && !errors.Is(err, ErrSpoiltHeader) {
		return nil, err
	}
	return openReadOnly(dir)
}

func openReadOnly(dir string) (*Store, error) {
	db, err := openFile(filepath.Join(dir, FileName), bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	return &Store{db: db}, nil
}

func openFile(path string, options bbolt.Options) (*bbolt.DB, error) {
	options.Timeout = lockTimeout
	db, err := bbolt.Open(path, 0o600, &options)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%w; is a server already running on this folder?", store.ErrLocked)
	}
	return db, err
}

// create gives the file its name only once it is whole, so that an empty or
// headless file is always damage and never a fresh start.
func create(path string) error {
	dir := filepath.Dir(path)
	if err := makeFolder(dir); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, FileName+".new*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(draft.Close(), writeHeader(draft.Name())); err != nil {
		return err
	}
	if err := publish(draft.Name(), path); err != nil {
		return err
	}
	return syncFolder(dir)
}

// makeFolder is os.MkdirAll, but the folders that it makes outlast a power cut.
func makeFolder(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

func syncFolder(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// publish prefers a link, which cannot replace the file of a server that
// started at the same moment. Some volumes have no links.
func publish(draft, path string) error {
	if err := os.Link(draft, path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(draft, path)
}

func writeHeader(path string) error {
	db, err := openFile(path, bbolt.Options{NoFreelistSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		if _, err := tx.CreateBucket(headerBucket); err != nil {
			return err
		}
		return errors.Join(setFormat(tx), setRevision(tx, 0))
	})
	return errors.Join(err, db.Close())
}

// Close implements store.Store.
func (s *Store) Close() error { return s.db.Close() }
