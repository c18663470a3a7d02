package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/textfile"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// parse returns the piece's documents, and how many values they expand to.
// Every tree is within the limits, so that walking it needs no further guard.
func (p piece) parse() (documents []*yaml.Node, values int, err error) {
	// Each value follows one of these marks, so counting them bounds the tree before it is built.
	marks := 0
	for _, mark := range []string{",", ":", "[", "{", "?", "- ", "-\n"} {
		marks += bytes.Count(p.text, []byte(mark))
	}
	if err := fleet.CheckLimit("values in one object", marks, MaxObjectValues); err != nil {
		return nil, 0, err
	}
	documents, isJSON := parseJSON(p.text)
	if !isJSON {
		documents, err = p.parseYAML()
		if err != nil {
			return nil, 0, err
		}
	}
	for _, document := range documents {
		if err := measure(document, 1, &values); err != nil {
			return nil, 0, err
		}
	}
	return documents, values, nil
}

// measure walks a tree with its aliases expanded, and stops at the first limit.
// An alias inside its own anchor ends as too deep.
func measure(n *yaml.Node, depth int, values *int) error {
	n = resolve(n)
	*values += 1 + len(n.Value)/bytesPerValue
	if err := fleet.CheckLimit("values in one object, with aliases expanded", *values, MaxObjectValues); err != nil {
		return err
	}
	if err := fleet.CheckLimit("depth of nesting", depth, MaxDepth); err != nil {
		return err
	}
	for _, child := range n.Content {
		if err := measure(child, depth+1, values); err != nil {
			return err
		}
	}
	return nil
}

var lineNumber = regexp.MustCompile(`^line \d+`)

func (p piece) parseYAML() ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(p.text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, p.syntaxError(err)
		}
		documents = append(documents, document.Content...)
	}
}

func (p piece) syntaxError(err error) error {
	problem := lineNumber.ReplaceAllStringFunc(strings.TrimPrefix(err.Error(), "yaml: "), func(place string) string {
		line, _ := strconv.Atoi(strings.TrimPrefix(place, "line "))
		return "line " + strconv.Itoa(p.line+line)
	})
	return fleet.Invalid("", "not valid YAML or JSON: %s%s", problem, textfile.YAMLAdvice(p.text))
}

// parseJSON reads a sequence of JSON values. The YAML parser would refuse some of their escapes.
func parseJSON(text []byte) ([]*yaml.Node, bool) {
	if !jsonStart.Match(text) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	for {
		token, err := decoder.Token()
		if err != nil {
			return open[0].Content, errors.Is(err, io.EOF) && len(open) == 1
		}
		parent, n := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			n.Kind, open = yaml.MappingNode, append(open, n)
		case json.Delim('['):
			n.Kind, open = yaml.SequenceNode, append(open, n)
		case nil:
			n.Tag = nullTag
		default:
			if text, ok := token.(string); ok {
				n.Value, n.Style = text, yaml.DoubleQuotedStyle
			} else {
				n.Value = fmt.Sprint(token)
			}
		}
		parent.Content = append(parent.Content, n)
	}
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == nullTag }

// entry is one key of a map, with its value.
type entry struct {
	key, value *yaml.Node
	// repeated is set where the map has the key more than once. The last one counts.
	repeated bool
}

// entries returns a map's keys in order, each once, with "<<" merged in. For anything else it returns nil.
func entries(n *yaml.Node) []entry {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	list := make([]entry, 0, len(n.Content)/2)
	position := make(map[string]int, len(n.Content)/2)
	var merged []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := resolve(n.Content[i]), resolve(n.Content[i+1])
		at, seen := position[key.Value]
		switch {
		case key.Tag == mergeTag && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == mergeTag:
			merged = append(merged, value)
		case seen:
			list[at] = entry{key, value, true}
		default:
			position[key.Value] = len(list)
			list = append(list, entry{key: key, value: value})
		}
	}
	for _, source := range merged {
		for _, e := range entries(resolve(source)) {
			if _, seen := position[e.key.Value]; !seen {
				position[e.key.Value] = len(list)
				list = append(list, e)
			}
		}
	}
	return list
}

func findEntry(n *yaml.Node, key string) entry {
	for _, e := range entries(n) {
		if e.key.Value == key {
			return e
		}
	}
	return entry{}
}

// lookup returns the value of a key, or nil.
func lookup(n *yaml.Node, key string) *yaml.Node { return findEntry(n, key).value }

// lookupText returns the text of a key's value, or nothing.
func lookupText(n *yaml.Node, key string) string {
	if value := lookup(n, key); value != nil && !isNull(value) {
		return value.Value
	}
	return ""
}
