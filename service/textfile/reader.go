package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
)

const blockBytes = 64 << 10

// NewReader gives the text that Decode would, for input too large to hold.
func NewReader(r io.Reader) io.Reader {
	source := bufio.NewReaderSize(r, blockBytes)
	start, _ := source.Peek(2) // An error comes again at the first Read.
	if order, ok := utf16Order(start); ok {
		source = bufio.NewReaderSize(unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Reader(source), blockBytes)
	}
	return &reader{source: source}
}

// reader decodes whole lines at a time, so that no line ending or mark is cut in two.
type reader struct {
	source *bufio.Reader
	ready  []byte
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		block, err := r.source.Peek(blockBytes)
		if len(block) == 0 || err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if end := bytes.LastIndexByte(block, '\n'); end >= 0 {
			block = block[:end+1]
		}
		if r.ready, err = Decode(block); err != nil {
			return 0, err
		}
		// The bytes stay in the buffer until the next Peek, and were just peeked.
		_, _ = r.source.Discard(len(block))
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}
