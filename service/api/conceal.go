package api

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// conceal keeps a reply from naming reservations in namespaces that its reader may not see.
func conceal(reader *access.Principal, reply any) {
	message, ok := reply.(proto.Message)
	if !ok || len(reader.Namespaces) == 0 {
		return
	}
	hide := func(text string) string { return fleet.Conceal(text, reader.InNamespace) }
	// The visitor never fails.
	_ = protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		part, ok := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		switch m := part.Interface().(type) {
		case *pb.NoFit:
			m.Message = hide(m.GetMessage())
		case *pb.NodeVerdict:
			m.Message = hide(m.GetMessage())
		case *pb.Member:
			// The lists are the ledger's own, so they are replaced and not edited.
			m.Caveats, m.Degraded = slices.Compact(convert.Map(m.GetCaveats(), hide)), slices.Compact(convert.Map(m.GetDegraded(), hide))
		}
		return nil
	})
}

// concealRefusal does the same for an error.
func concealRefusal(reader *access.Principal, err error) error {
	if len(reader.Namespaces) == 0 || noFitOf(err) == nil {
		return err
	}
	f := classify(err)
	f.message = fleet.Conceal(f.message, reader.InNamespace)
	conceal(reader, f.noFit)
	return f
}
