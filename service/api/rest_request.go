package api

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// restDecoder builds a request from the body, the query and the path. A field
// may come from more than one of them only with the same value.
func (c *call) restDecoder(x *exchange, fromPath proto.Message) func(any) error {
	return func(into any) error {
		request := into.(proto.Message)
		body, err := c.readBody(x)
		if err != nil {
			return err
		}
		if err := c.decodeJSON(body, request); err != nil {
			return err
		}
		if query := x.request.URL.RawQuery; query != "" {
			fromQuery := request.ProtoReflect().New().Interface()
			if err := decodeQuery(query, fromQuery); err != nil {
				return err
			}
			if err := overlay(request, fromQuery); err != nil {
				return err
			}
		}
		return overlay(request, fromPath)
	}
}

func (c *call) readBody(x *exchange) ([]byte, error) {
	length := x.request.ContentLength
	if length == 0 {
		return nil, nil
	}
	if length > int64(c.method.maxBytes) {
		return nil, &fleet.LimitError{What: "request bytes", Got: length, Limit: int64(c.method.maxBytes)}
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(length, 0), smallRequestBytes)+bytes.MinRead))
	for step := (io.LimitedReader{R: x.request.Body}); step.N == 0; {
		step.N = smallRequestBytes
		if _, err := body.ReadFrom(&step); errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, Errorf(pb.ErrorReason_DEADLINE_EXCEEDED, "the body did not arrive in time")
		} else if err != nil {
			return nil, fleet.Invalid("", "the body is cut short: %v", err)
		}
		if err := c.weigh(body.Len()); err != nil {
			return nil, err
		}
	}
	return body.Bytes(), nil
}

func (c *call) decodeJSON(body []byte, request proto.Message) error {
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}
	if len(body) > MaxRequestElements {
		if err := fleet.CheckLimit("request elements", jsonElements(body), MaxRequestElements); err != nil {
			return err
		}
	}
	err := protojson.Unmarshal(body, request)
	if err == nil {
		return nil
	}
	problem := describeJSONError(body, err)
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, request) != nil {
		return problem
	}
	return c.tolerate(request, problem)
}

func decodeQuery(query string, into proto.Message) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return fleet.Invalid("", "the query cannot be read: %v", err)
	}
	fields := into.ProtoReflect().Descriptor().Fields()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		field := cmp.Or(fields.ByJSONName(key), fields.ByTextName(key))
		if field == nil {
			return fleet.Invalid(clip(key), "unknown query parameter")
		}
		given := slices.DeleteFunc(values[key], func(value string) bool { return value == "" })
		if len(given) == 0 {
			continue
		}
		if err := runtime.PopulateQueryParameters(into, url.Values{key: given}, &utilities.DoubleArray{}); err != nil {
			return fleet.Invalid(key, "%q is not one %s value", clip(strings.Join(given, "&")), field.Kind())
		}
	}
	return nil
}

func overlay(request, more proto.Message) (err error) {
	target := request.ProtoReflect()
	more.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if target.Has(field) && !target.Get(field).Equal(value) {
			err = fleet.Invalid(field.JSONName(), "has different values in the path, the query or the body")
		}
		target.Set(field, value)
		return err == nil
	})
	return err
}
