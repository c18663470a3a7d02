package access

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/topoplace/topoplace/service/fleet"
)

// MinTokenBytes keeps tokens too long to guess.
const MinTokenBytes = 16

type tokenDigest = [sha256.Size]byte

// callers is what an access file says. Tokens are kept only as digests, which
// also makes the time of a lookup independent of how close a guess is.
type callers struct {
	byToken map[tokenDigest]*Principal
	// byName overrides what a client certificate says of itself.
	byName map[string]*Principal
}

// entry is one caller in an access file.
type entry struct {
	Principal
	token, tokenFile, tokenSHA256 string
	hasToken                      bool
}

func loadCallers(path string, read readFunc) (*callers, error) {
	text, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("access file: %w", err)
	}
	list, err := callerNodes(text)
	if err != nil {
		return nil, fmt.Errorf("access file %s: %w", path, err)
	}
	c := &callers{byToken: map[tokenDigest]*Principal{}, byName: map[string]*Principal{}}
	for _, node := range list {
		e, err := decodeEntry(&node)
		if err == nil {
			err = c.add(e, filepath.Dir(path), read)
		}
		if err != nil {
			return nil, fmt.Errorf("access file %s: the caller at line %d: %w", path, node.Line, err)
		}
	}
	return c, nil
}

var yamlLine = regexp.MustCompile(`line \d+`)

// callerNodes passes on only the line of the YAML library's errors, which quote the file.
func callerNodes(text []byte) ([]yaml.Node, error) {
	var file struct {
		Callers *[]yaml.Node `yaml:"callers"`
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	const want = `want YAML or JSON with one key, "callers", that holds a list`
	if err := decoder.Decode(&file); err != nil && yamlLine.MatchString(err.Error()) {
		return nil, fmt.Errorf("%s: %s", yamlLine.FindString(err.Error()), want)
	} else if err != nil || file.Callers == nil {
		return nil, errors.New(want)
	}
	var next yaml.Node
	if decoder.Decode(&next) == nil && len(next.Content) > 0 && next.Content[0].Tag != "!!null" {
		return nil, fmt.Errorf("line %d: a second document; %s", next.Line, want)
	}
	return *file.Callers, nil
}

func decodeEntry(node *yaml.Node) (*entry, error) {
	var given map[string]yaml.Node
	if node.Decode(&given) != nil {
		return nil, errors.New("want a name and a role, each once")
	}
	e := &entry{}
	fields := map[string]any{
		"name": &e.Name, "role": &e.Role, "namespaces": &e.Namespaces, "nodes": &e.Nodes,
		"token": &e.token, "tokenFile": &e.tokenFile, "tokenSHA256": &e.tokenSHA256,
	}
	for key, value := range given {
		switch field, known := fields[key]; {
		case !known:
			return nil, fmt.Errorf("line %d: the key is not name, role, namespaces, nodes, token, tokenFile or tokenSHA256", value.Line)
		case value.Decode(field) != nil:
			return nil, fleet.Invalid(key, "has the wrong type; namespaces and nodes are lists, and the rest text")
		case key == "namespaces" && len(e.Namespaces) == 0:
			return nil, fleet.Invalid(key, "is empty; leave it out to allow every namespace")
		case strings.HasPrefix(key, "token") && e.hasToken:
			return nil, errors.New("give only one of token, tokenFile and tokenSHA256")
		}
		e.hasToken = e.hasToken || strings.HasPrefix(key, "token")
	}
	return e, e.Check()
}

// add lets a name come more than once, so that a token can be replaced without a gap.
func (c *callers) add(e *entry, dir string, read readFunc) error {
	p := &e.Principal
	if first := c.byName[p.Name]; first == nil {
		c.byName[p.Name] = p
	} else if !first.Equal(p) {
		return fleet.Invalid("name", "%q is listed before, with other rights", p.Name)
	}
	if !e.hasToken {
		return nil
	}
	digest, err := e.digest(dir, read)
	if err != nil {
		return err
	}
	if other := c.byToken[digest]; other != nil {
		return fmt.Errorf("%q has the same token as %q", p.Name, other.Name)
	}
	c.byToken[digest] = p
	return nil
}

func (e *entry) digest(dir string, read readFunc) (tokenDigest, error) {
	if e.tokenSHA256 != "" {
		raw, err := hex.DecodeString(e.tokenSHA256)
		if err != nil || len(raw) != sha256.Size {
			return tokenDigest{}, fleet.Invalid("tokenSHA256", "must be 64 hexadecimal digits")
		}
		return tokenDigest(raw), nil
	}
	token := e.token
	if path := e.tokenFile; path != "" {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		text, err := read(path)
		if err != nil {
			return tokenDigest{}, fleet.Under("tokenFile", err)
		}
		token = string(text)
	}
	token = strings.TrimSpace(token)
	if len(token) < MinTokenBytes || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return tokenDigest{}, fmt.Errorf("a token is at least %d characters of printable ASCII, without spaces or a byte-order mark", MinTokenBytes)
	}
	return sha256.Sum256([]byte(token)), nil
}
