package middleware

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
)

// decodeREST fills in the request from the body, the query and the path.
// A field may come from more than one of them only with the same value.
func (r *request) decodeREST(from *http.Request, path proto.Message) error {
	if err := r.decodeBody(from); err != nil {
		return err
	}
	if from.URL.RawQuery != "" {
		query := r.message.ProtoReflect().New().Interface()
		if err := cmp.Or(decodeQuery(from.URL.RawQuery, query), CopyFields(r.message, query)); err != nil {
			return err
		}
	}
	return CopyFields(r.message, path)
}

// CopyFields sets the fields that from has, sharing what they hold. It fails if into has another value for one.
func CopyFields(into, from proto.Message) error {
	target := into.ProtoReflect()
	for field, value := range from.ProtoReflect().Range {
		if target.Has(field) && !target.Get(field).Equal(value) {
			return fleet.Invalid(field.JSONName(), "has different values in the path, the query or the body")
		}
		target.Set(field, value)
	}
	return nil
}

// decodeQuery adds to the gateway's parser, which ignores unknown parameters and does not say which one is wrong.
func decodeQuery(query string, into proto.Message) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return fleet.Invalid("", "the query cannot be read: %v", err)
	}
	fields := into.ProtoReflect().Descriptor().Fields()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if fields.ByJSONName(key) == nil && fields.ByTextName(key) == nil {
			return fleet.Invalid(clip(key), "unknown query parameter")
		}
		if !slices.Equal(values[key], []string{""}) {
			if err := runtime.PopulateQueryParameters(into, url.Values{key: values[key]}, &utilities.DoubleArray{}); err != nil {
				return fleet.Invalid(key, "%s", clip(err.Error()))
			}
		}
	}
	return nil
}

func (r *request) decodeBody(from *http.Request) error {
	if from.ContentLength == 0 {
		return nil
	}
	if from.ContentLength > int64(r.maxBytes) {
		return r.admitBytes(int(from.ContentLength))
	}
	body, err := io.ReadAll(&meteredBody{Reader: from.Body, request: r})
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	if len(body) > MaxRequestElements {
		if err := checkElements(countElements(body)); err != nil {
			return err
		}
	}
	err = protojson.Unmarshal(body, r.message)
	if err == nil {
		return nil
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, r.message); err != nil {
		return fieldError(body, err, ` (quantities go in quotes, as in "4", and durations in seconds, as in "300s")`)
	}
	r.unknownField = fieldError(body, err, "")
	return nil
}

// meteredBody counts a body toward the limits as it arrives, since its length may not be declared.
type meteredBody struct {
	io.Reader
	request *request
	size    int
}

func (b *meteredBody) Read(into []byte) (int, error) {
	n, err := b.Reader.Read(into)
	b.size += n
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, api.Errorf(pb.ErrorReason_DEADLINE_EXCEEDED, "the body did not arrive in time")
	case err != nil && !errors.Is(err, io.EOF):
		return n, fleet.Invalid("", "the body is cut short: %v", err)
	}
	return n, cmp.Or(b.request.admitBytes(b.size), err)
}

func newTokenizer(body []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// countElements counts the objects and list items of a JSON text, as far as the limit or the first syntax error.
func countElements(body []byte) int {
	tokens := newTokenizer(body)
	count := 0
	for count <= MaxRequestElements {
		parent, _ := tokens.StackIndex(tokens.StackDepth())
		token, err := tokens.ReadToken()
		if err != nil {
			break
		}
		if token.Kind() == '{' || parent == '[' && token.Kind() != ']' {
			count++
		}
	}
	return count
}

var protojsonPosition = regexp.MustCompile(`(?s)\(line (\d+):(\d+)\):[\s\x{a0}]*(.*)`)

// fieldError names the field at fault. protojson gives only a line and a column,
// and only in its message. They say little about a body that a program wrote on one line.
func fieldError(body []byte, err error, hint string) error {
	parts := protojsonPosition.FindStringSubmatch(err.Error())
	if parts == nil || !json.Valid(body) {
		return fleet.Invalid("", "the body is not JSON, in UTF-8 without a byte order mark: %s", clip(err.Error()))
	}
	line, _ := strconv.Atoi(parts[1])
	column, _ := strconv.Atoi(parts[2])
	rest := body
	for range line - 1 {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	for range column - 1 {
		_, size := utf8.DecodeRune(rest)
		rest = rest[size:]
	}
	return fleet.Invalid(clip(pathAt(body, len(body)-len(rest))), "%s%s", clip(parts[3]), hint)
}

// pathAt returns the path, such as "groups[0].count", of the key or value that begins at an offset.
func pathAt(body []byte, offset int) string {
	tokens := newTokenizer(body)
	for tokens.InputOffset() <= int64(offset) {
		if _, err := tokens.ReadToken(); err != nil {
			return ""
		}
	}
	var path strings.Builder
	for depth, step := range slices.Collect(tokens.StackPointer().Tokens()) {
		if kind, _ := tokens.StackIndex(depth + 1); kind == '[' {
			fmt.Fprintf(&path, "[%s]", step)
		} else {
			fmt.Fprintf(&path, ".%s", step)
		}
	}
	return strings.TrimPrefix(path.String(), ".")
}

// clip shortens what an error quotes of a request.
func clip(text string) string { return fmt.Sprintf("%.300s", text) }
