package bolt

import (
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// unmapPages takes the file's pages out of the process's resident set. They stay
// in the kernel's cache and come back when read. Without this, all of history
// ends up resident, though it is written once and seldom read.
func (s *Store) unmapPages() {
	// The transaction keeps the mapping where it is. Advice that is not taken does no harm.
	_ = s.db.View(func(tx *bbolt.Tx) error {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, s.db.Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
		return nil
	})
}
