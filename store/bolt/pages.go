package bolt

import (
	"bytes"
	"encoding/binary"
	"io"
)

// The layout of a bbolt page, in the machine's byte order. A header is followed
// by elements, each of which gives its key's distance from itself.
//
//	header  id:8 flags:2 count:2 overflow:4
//	branch  distance:4 keySize:4 child:8
//	leaf    flags:4 distance:4 keySize:4 valueSize:4
const (
	pageHeaderSize = 16
	elementSize    = 16
	branchFlags    = 1
	leafFlags      = 2
)

// pageChecker checks the shape of bbolt's trees. bbolt's own check, which it
// also runs to find free pages, meets a bad page by crashing in a goroutine of
// its own, where nobody can turn that into an error.
type pageChecker struct {
	file     io.ReaderAt
	pageSize uint64
	// reached has an entry for every page in use or free.
	reached []bool
	// floor is the last key met in the tree. Only a branch's key may come again.
	floor         []byte
	floorIsBranch bool
}

// checkTree takes a bucket's root page, which is zero for one that has no pages of its own.
func (c *pageChecker) checkTree(root uint64) error {
	if root == 0 {
		return nil
	}
	c.floor = nil
	return c.checkPage(root)
}

func (c *pageChecker) checkPage(id uint64) error {
	page, err := c.read(id)
	if err != nil {
		return err
	}
	order := binary.NativeEndian
	flags, count := order.Uint16(page[8:]), uint64(order.Uint16(page[10:]))
	branch := flags == branchFlags && count > 0
	if !branch && flags != leafFlags || pageHeaderSize+count*elementSize > uint64(len(page)) {
		return damaged("page %d has a bad header", id)
	}
	for i := range count {
		element := page[pageHeaderSize+i*elementSize:]
		sizes, valueSize := element, uint64(0)
		if !branch {
			sizes, valueSize = element[4:], uint64(order.Uint32(element[12:]))
		}
		start := uint64(order.Uint32(sizes))
		end := start + uint64(order.Uint32(sizes[4:]))
		if end+valueSize > uint64(len(element)) || !c.ascends(element[start:end], branch) {
			return damaged("page %d has a bad key", id)
		}
		if branch {
			if err := c.checkPage(order.Uint64(element[8:])); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *pageChecker) ascends(key []byte, branch bool) bool {
	order := bytes.Compare(c.floor, key)
	ok := order < 0 || order == 0 && c.floorIsBranch
	c.floor, c.floorIsBranch = key, branch
	return ok
}

// read returns a page with its overflow, and marks them as reached.
func (c *pageChecker) read(id uint64) ([]byte, error) {
	if id < 2 || id >= uint64(len(c.reached)) {
		return nil, damaged("page %d is outside the file", id)
	}
	page := make([]byte, c.pageSize)
	if _, err := c.file.ReadAt(page, int64(id*c.pageSize)); err != nil {
		return nil, err
	}
	span := 1 + uint64(binary.NativeEndian.Uint32(page[12:]))
	if binary.NativeEndian.Uint64(page) != id || id+span > uint64(len(c.reached)) {
		return nil, damaged("page %d has a bad header", id)
	}
	for i := id; i < id+span; i++ {
		if c.reached[i] {
			return nil, damaged("page %d is used twice", i)
		}
		c.reached[i] = true
	}
	page = append(page, make([]byte, (span-1)*c.pageSize)...)
	_, err := c.file.ReadAt(page[c.pageSize:], int64((id+1)*c.pageSize))
	return page, err
}
