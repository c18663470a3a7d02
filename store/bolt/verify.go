package bolt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/topoplace/topoplace/store"
)

// Verify reads the whole store in a folder, which no server may have open, and
// changes nothing.
func Verify(dir string) error {
	path := filepath.Join(dir, FileName)
	err := verifyFile(path)
	switch {
	case errors.Is(err, ErrSpoiltHeader):
		return fmt.Errorf("%s: %w; 'topoplace restore %s --data NEW' saves all else", path, err, dir)
	case errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("%s: %w; restore it from a backup", path, err)
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", store.ErrDamaged, fmt.Sprintf(format, args...))
}

func verifyFile(path string) (err error) {
	// bbolt trusts its pages, so a bad one makes it panic or read unmapped memory.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = damaged("a page is unreadable")
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return damaged("the file is empty")
	}
	db, err := openFile(path, bbolt.Options{ReadOnly: true})
	if err != nil {
		_, ofPath := errors.AsType[*fs.PathError](err)
		_, ofSystem := errors.AsType[syscall.Errno](err)
		if ofPath || ofSystem || errors.Is(err, store.ErrLocked) {
			return err
		}
		return damaged("%v", err)
	}
	defer db.Close()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if err := verifyPages(tx, file); err != nil {
			return err
		}
		if err := verifyHeader(tx); err != nil {
			return err
		}
		if err := verifyTables(tx); err != nil {
			return err
		}
		// This comes last, because Salvage goes on after it.
		return verifyCommitHeaders(file, int64(db.Info().PageSize))
	})
}

func verifyPages(tx *bbolt.Tx, file *os.File) error {
	if info, err := file.Stat(); err == nil && tx.Size() > info.Size() {
		return damaged("the file has %d of its %d bytes", info.Size(), tx.Size())
	}
	pageSize := int64(tx.DB().Info().PageSize)
	c := pageChecker{file: file, pageSize: uint64(pageSize), reached: make([]bool, tx.Size()/pageSize)}
	if err := c.checkTree(uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	return tx.ForEach(func(_ []byte, b *bbolt.Bucket) error { return c.checkTree(uint64(b.Root())) })
}

func verifyHeader(tx *bbolt.Tx) error {
	header := tx.Bucket(headerBucket)
	if header == nil || len(header.Get(formatKey)) != 8 {
		return damaged("it has no format version, and may not be a topoplace store")
	}
	switch version := binary.BigEndian.Uint64(header.Get(formatKey)); {
	case version > store.FormatVersion:
		return fmt.Errorf("%w: it has version %d and this release reads up to %d; upgrade topoplace",
			store.ErrNewerFormat, version, store.FormatVersion)
	case version == 0:
		return damaged("its format version is 0")
	}
	_, err := revisionOf(tx)
	return err
}

func verifyTables(tx *bbolt.Tx) error {
	var tables uint64
	err := tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		if bytes.Equal(name, headerBucket) {
			return nil
		}
		tables += uint64(checksum(name, nil))
		return verifyTable(store.Table(name), b)
	})
	if err == nil && tables != tx.Bucket(headerBucket).Sequence() {
		return damaged("a table is missing")
	}
	return err
}

func verifyTable(table store.Table, b *bbolt.Bucket) error {
	var sum uint64
	cursor := b.Cursor()
	for key, sealed := cursor.First(); key != nil; key, sealed = cursor.Next() {
		if _, err := unseal(table, key, sealed); err != nil {
			return err
		}
		sum += sealOf(sealed)
	}
	if sum != b.Sequence() {
		return damaged("records of table %q are missing", table)
	}
	return nil
}
