// Package textfile undoes the ways in which editors and shells save text.
package textfile

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/text/encoding/unicode"
)

var byteOrderMark = []byte("\uFEFF")

// Decode returns a file's text as UTF-8 with line feeds and no byte-order
// mark. It reads UTF-16 too, which is what Windows PowerShell's ">" writes.
// Text that is already clean is returned without a copy.
func Decode(raw []byte) ([]byte, error) {
	if order, ok := utf16Order(raw); ok {
		if len(raw)%2 != 0 {
			return nil, errors.New("the text looks like UTF-16 but ends in the middle of a character")
		}
		var err error
		if raw, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(raw); err != nil {
			return nil, fmt.Errorf("reading UTF-16 text: %w", err)
		}
	}
	raw = bytes.TrimPrefix(raw, byteOrderMark)
	if bytes.IndexByte(raw, '\r') >= 0 {
		raw = bytes.ReplaceAll(bytes.ReplaceAll(raw, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	// Files that were joined with cat keep a mark at the start of each.
	if joint := append([]byte("\n"), byteOrderMark...); bytes.Contains(raw, joint) {
		raw = bytes.ReplaceAll(raw, joint, []byte("\n"))
	}
	return raw, nil
}

// utf16Order recognizes UTF-16 by its mark, or by a first character that is ASCII.
func utf16Order(raw []byte) (unicode.Endianness, bool) {
	switch {
	case len(raw) < 2:
	case raw[0] == 0xFF && raw[1] == 0xFE, raw[0] != 0 && raw[1] == 0:
		return unicode.LittleEndian, true
	case raw[0] == 0xFE && raw[1] == 0xFF, raw[0] == 0 && raw[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.LittleEndian, false
}
