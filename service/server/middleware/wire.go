package middleware

import (
	"cmp"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/topoplace/topoplace/service/fleet"
)

// codec wraps gRPC's protobuf codec. Given a *request, it checks the limits before it decodes.
type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	r, ok := into.(*request)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	// gRPC would answer INTERNAL to an error returned from here.
	r.refusal = r.decodeProtobuf(data)
	return nil
}

func (r *request) decodeProtobuf(data mem.BufferSlice) error {
	if err := r.admitBytes(data.Len()); err != nil {
		return err
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	descriptor := r.message.ProtoReflect().Descriptor()
	elements, unknownField := inspect(buffer.ReadOnlyData(), descriptor)
	if err := checkElements(elements); err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(buffer.ReadOnlyData(), r.message); err != nil {
		return fleet.Invalid("", "the request is not a %s: %v", descriptor.Name(), err)
	}
	r.unknownField = unknownField
	return nil
}

// inspect counts the elements of an encoded message and finds its first unknown field. The protobuf
// library can do neither before it has allocated the whole message. Malformed bytes are left for it to report.
// The recursion is bounded because no request's type contains itself.
func inspect(data []byte, message protoreflect.MessageDescriptor) (elements int, unknownField error) {
	fields := message.Fields()
	for len(data) > 0 {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		_, _, tagSize := protowire.ConsumeTag(data)
		value := data[tagSize:size]
		data = data[size:]
		field := fields.ByNumber(number)
		switch {
		case field == nil || !field.IsPacked() && hasLength(field) != (wireType == protowire.BytesType):
			if unknownField == nil {
				unknownField = fleet.Invalid("", "unknown field number %d", number)
			}
		case field.IsPacked():
			elements += len(value)
		case field.Message() != nil:
			content, _ := protowire.ConsumeBytes(value)
			inner, innerUnknown := inspect(content, field.Message())
			elements += 1 + inner
			unknownField = cmp.Or(unknownField, fleet.Under(field.JSONName(), innerUnknown))
		case wireType == protowire.BytesType:
			elements++
		}
	}
	return elements, unknownField
}

func hasLength(field protoreflect.FieldDescriptor) bool {
	kind := field.Kind()
	return kind == protoreflect.StringKind || kind == protoreflect.BytesKind || kind == protoreflect.MessageKind
}
