package api

import (
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/topoplace/topoplace/service/fleet"
)

// layout lists a message's fields by number. No request's type contains itself.
type layout []*fieldLayout

type fieldLayout struct {
	name     string
	wireType protowire.Type
	// packed is set on a list of numbers, which may also come as one run of bytes.
	packed    bool
	isMessage bool
	inner     layout
}

var layouts sync.Map // From protoreflect.MessageDescriptor to layout.

func layoutOf(message protoreflect.MessageDescriptor) layout {
	if known, ok := layouts.Load(message); ok {
		return known.(layout)
	}
	var l layout
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		f := &fieldLayout{name: field.JSONName(), wireType: wireTypeOf(field.Kind()), packed: field.IsPacked(), isMessage: field.Message() != nil}
		if f.isMessage {
			f.inner = layoutOf(field.Message())
		}
		l = append(l, make(layout, max(0, int(field.Number())+1-len(l)))...)
		l[field.Number()] = f
	}
	layouts.Store(message, l)
	return l
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}

// findings are what one pass over an encoded request shows. It costs far less
// than walking the decoded message, and comes before the memory is spent.
type findings struct {
	elements int
	// unknown reports the first field that this server does not know.
	unknown error
}

// scan stops at malformed bytes, which the decoder then reports.
func (f *findings) scan(data []byte, l layout) {
	for len(data) > 0 {
		number, wireType, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			return
		}
		size := protowire.ConsumeFieldValue(number, wireType, data[tagSize:])
		if size < 0 {
			return
		}
		var field *fieldLayout
		if int(number) < len(l) {
			field = l[number]
		}
		f.visit(field, number, wireType, data[tagSize:tagSize+size])
		data = data[tagSize+size:]
	}
}

func (f *findings) visit(field *fieldLayout, number protowire.Number, wireType protowire.Type, value []byte) {
	switch {
	case field != nil && field.packed && wireType == protowire.BytesType:
		f.elements += len(value)
	case field == nil || field.wireType != wireType:
		if f.unknown == nil {
			f.unknown = fleet.Invalid("", "unknown field number %d", number)
		}
	case field.isMessage:
		f.elements++
		inner, _ := protowire.ConsumeBytes(value)
		foundBefore := f.unknown != nil
		if f.scan(inner, field.inner); !foundBefore {
			f.unknown = fleet.Under(field.name, f.unknown)
		}
	case wireType == protowire.BytesType:
		f.elements++
	}
}
