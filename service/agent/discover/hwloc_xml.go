package discover

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
)

// element is an XML element. hwloc's three formats share this shape and differ in what they put where.
type element struct {
	name       string
	attributes []xml.Attr
	text       []byte
	parent     *element
	children   []*element
}

// parseXML returns the document's root. Entities other than XML's own are errors, so nothing expands or is fetched.
func parseXML(text string) (*element, error) {
	const maxDepth, maxElements = 128, 1 << 20
	decoder := xml.NewDecoder(strings.NewReader(text))
	// The text is UTF-8 already, whatever its declaration says.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	document := &element{}
	at, depth, count := document, 0, 0
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			depth, count = depth+1, count+1
			if depth > maxDepth || count > maxElements {
				return nil, fmt.Errorf("the XML is over the limit of %d levels or %d elements", maxDepth, maxElements)
			}
			child := &element{name: token.Name.Local, attributes: token.Attr, parent: at}
			at.children = append(at.children, child)
			at = child
		case xml.EndElement:
			at, depth = at.parent, depth-1
		case xml.CharData:
			at.text = append(at.text, token...)
		}
	}
	if len(document.children) != 1 || document.children[0].name != "topology" {
		return nil, errors.New("not hwloc XML, which is one <topology> element; write it with lstopo --whole-io --of xml")
	}
	return document.children[0], nil
}

// get returns an attribute. A nil element has none.
func (e *element) get(name string) string {
	if e != nil {
		for _, attribute := range e.attributes {
			if attribute.Name.Local == name {
				return attribute.Value
			}
		}
	}
	return ""
}

// info returns the value of one of the element's <info> children.
func (e *element) info(name string) string {
	for child := range e.named("info") {
		if child.get("name") == name {
			return child.get("value")
		}
	}
	return ""
}

func (e *element) named(name string) iter.Seq[*element] {
	return func(yield func(*element) bool) {
		for i := 0; e != nil && i < len(e.children); i++ {
			if e.children[i].name == name && !yield(e.children[i]) {
				return
			}
		}
	}
}

// words joins the lists that hwloc spreads over several children of one name.
func (e *element) words(name string) []string {
	var words []string
	for child := range e.named(name) {
		words = append(words, strings.Fields(string(child.text))...)
	}
	return words
}

// kind returns an object's type as format 2 spells it.
func (e *element) kind() string {
	switch kind := e.get("type"); kind {
	case "Socket":
		return "Package"
	case "Cache":
		return "L" + e.get("depth") + "Cache"
	default:
		return kind
	}
}

// above returns the nearest enclosing object of a kind, or nil.
func (e *element) above(kind string) *element {
	for e = e.parent; e != nil && e.kind() != kind; {
		e = e.parent
	}
	return e
}

// collect adds the objects below e to their kinds' lists, in document order.
func (e *element) collect(objects map[string][]*element) {
	for child := range e.named("object") {
		objects[child.kind()] = append(objects[child.kind()], child)
		child.collect(objects)
	}
}
