package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/topoplace/topoplace/service/fleet"
)

// A parsed tree takes many times the memory of its text. So input longer than
// wholeBytes is cut into documents and List items before it is parsed. The cost
// is that its items cannot share anchors, which kubectl never writes.
const wholeBytes = 1 << 20

// piece is text that can be parsed by itself: objects, Lists, or a sequence of them.
type piece struct {
	text []byte
	// line is the number of lines that come before it.
	line int
	// itemKind is the kind of objects that name none, as in a PodList.
	itemKind string
}

var jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

// cut passes on the pieces of UTF-8 text, in order.
func cut(r io.Reader, emit func(piece) error) error {
	start, err := io.ReadAll(io.LimitReader(r, wholeBytes+1))
	if err != nil {
		return err
	}
	if len(start) <= wholeBytes {
		return emit(piece{text: start})
	}
	r = io.MultiReader(bytes.NewReader(start), r)
	if jsonStart.Match(start) {
		return cutJSON(r, emit)
	}
	return cutYAML(r, 0, emit)
}

var (
	documentMarker = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	itemsKey       = regexp.MustCompile(`^items:\s*(#.*)?$`)
	kindKey        = regexp.MustCompile(`^kind:\s*["']?(\w+)`)
)

// yamlCutter finds documents and the items of a top-level "items:" by
// indentation alone. YAML lets nothing inside an item start at or left of its dash.
type yamlCutter struct {
	emit func(piece) error
	// document is the current document, less its items.
	document, item piece
	inItems        bool
	dashColumn     int
	lines          int
}

func cutYAML(r io.Reader, linesBefore int, emit func(piece) error) error {
	c := yamlCutter{emit: emit, lines: linesBefore}
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), MaxObjectBytes)
	for lines.Scan() {
		if err := c.add(lines.Bytes()); err != nil {
			return err
		}
		c.lines++
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return objectTooLarge(fmt.Sprintf("line %d", c.lines+1))
	}
	if lines.Err() != nil {
		return lines.Err()
	}
	return c.endDocument()
}

func (c *yamlCutter) add(line []byte) error {
	content := bytes.TrimLeft(line, " ")
	column := len(line) - len(content)
	if column == 0 && documentMarker.Match(line) {
		if err := c.endDocument(); err != nil {
			return err
		}
		return c.append(&c.document, line[len("---"):])
	}
	if c.inItems {
		dash := bytes.HasPrefix(content, []byte("- ")) || string(content) == "-"
		blank := len(bytes.TrimSpace(content)) == 0 || content[0] == '#'
		startsItem := dash && (c.dashColumn < 0 || column == c.dashColumn)
		if !startsItem && (column > 0 || blank) {
			return c.append(&c.item, line)
		}
		if err := c.flush(&c.item); err != nil {
			return err
		}
		if startsItem {
			c.dashColumn = column
			return c.append(&c.item, line)
		}
		c.inItems = false
	}
	if column == 0 {
		if kind := kindKey.FindSubmatch(line); kind != nil {
			c.item.itemKind = kindOfItems(string(kind[1]))
		}
		if itemsKey.Match(line) {
			c.inItems, c.dashColumn, line = true, -1, []byte("items: []")
		}
	}
	return c.append(&c.document, line)
}

func (c *yamlCutter) append(p *piece, line []byte) error {
	if p.text == nil {
		p.line = c.lines
	}
	if len(p.text)+len(line) > MaxObjectBytes {
		return objectTooLarge(fmt.Sprintf("the object at line %d", p.line+1))
	}
	p.text = append(append(p.text, line...), '\n')
	return nil
}

func (c *yamlCutter) flush(p *piece) error {
	if p.text == nil {
		return nil
	}
	done := *p
	p.text = nil
	return c.emit(done)
}

func (c *yamlCutter) endDocument() error {
	if err := c.flush(&c.item); err != nil {
		return err
	}
	c.inItems, c.item.itemKind = false, ""
	return c.flush(&c.document)
}

func objectTooLarge(what string) error {
	return &fleet.LimitError{What: "bytes in " + what, Got: MaxObjectBytes + 1, Limit: MaxObjectBytes}
}

var newline = []byte("\n")

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, newline))
	return len(text), nil
}

// jsonCutter streams a sequence of objects, Lists and arrays.
type jsonCutter struct {
	*json.Decoder
	// budget stops the decoder from buffering more than one object's worth.
	budget *io.LimitedReader
	emit   func(piece) error
}

func cutJSON(r io.Reader, emit func(piece) error) error {
	var lines lineCounter
	budget := &io.LimitedReader{R: io.TeeReader(r, &lines), N: MaxObjectBytes}
	c := jsonCutter{json.NewDecoder(budget), budget, emit}
	for {
		budget.N = MaxObjectBytes
		token, err := c.Token()
		switch {
		case errors.Is(err, io.EOF) && budget.N > 0:
			return nil
		case token == json.Delim('{'):
			err = c.object()
		case token == json.Delim('['):
			err = c.items("")
		default:
			// YAML documents may be written as JSON, with markers between them.
			unread, _ := io.ReadAll(c.Buffered()) // It is in memory.
			if marked := bytes.TrimSpace(unread); bytes.HasPrefix(marked, []byte("--")) {
				return cutYAML(io.MultiReader(bytes.NewReader(unread), r), int(lines)-bytes.Count(unread, newline), emit)
			}
			err = c.explain(err)
		}
		if err != nil {
			return err
		}
	}
}

// object reads what follows an opening brace. It emits any items first, and then the rest.
func (c jsonCutter) object() error {
	rest := map[string]json.RawMessage{}
	for size := 0; c.More(); {
		token, err := c.Token()
		key, ok := token.(string)
		if !ok {
			return c.explain(err)
		}
		var value json.RawMessage
		if key == "items" {
			value, err = json.RawMessage("[]"), c.list(kindOfItems(string(bytes.Trim(rest["kind"], `"`))))
		} else if err := c.Decode(&value); err != nil {
			return c.explain(err)
		}
		if err != nil {
			return err
		}
		size += len(key) + len(value)
		if size > MaxObjectBytes {
			return objectTooLarge("one object")
		}
		rest[key] = value
	}
	if _, err := c.Token(); err != nil {
		return c.explain(err)
	}
	text, err := json.Marshal(rest)
	if err != nil {
		return c.explain(err)
	}
	return c.emit(piece{text: text})
}

func (c jsonCutter) list(kind string) error {
	token, err := c.Token()
	switch {
	case token == json.Delim('['):
		return c.items(kind)
	case token == nil && err == nil:
		return nil
	default:
		return c.explain(err)
	}
}

// items reads what follows an opening bracket.
func (c jsonCutter) items(kind string) error {
	for c.More() {
		var item json.RawMessage
		if err := c.Decode(&item); err != nil {
			return c.explain(err)
		}
		c.budget.N = MaxObjectBytes
		if err := c.emit(piece{text: item, itemKind: kind}); err != nil {
			return err
		}
	}
	if _, err := c.Token(); err != nil {
		return c.explain(err)
	}
	return nil
}

// explain says why the decoder stopped. A nil err means valid JSON of the wrong shape.
func (c jsonCutter) explain(err error) error {
	switch {
	case c.budget.N <= 0:
		return objectTooLarge(fmt.Sprintf("the object at byte %d", c.InputOffset()))
	case err == nil:
		return fleet.Invalid("", "JSON at byte %d: expected an object or a list of objects", c.InputOffset())
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fleet.Invalid("", "the JSON ends early, after byte %d: was it cut short?", c.InputOffset())
	default:
		return fleet.Invalid("", "JSON after byte %d: %v", c.InputOffset(), err)
	}
}
