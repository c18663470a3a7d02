//go:build !linux

package bolt

// unmapPages leaves it to the kernel to reclaim the file's pages.
func (*Store) unmapPages() {}
