package middleware

import (
	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
)

// Who may make a call, besides an admin. Handlers narrow these to the caller's
// namespaces, own reservations or own node.
var (
	agents     = access.Rule{Roles: []access.Role{access.Agent}}
	readers    = access.Rule{Roles: []access.Role{access.Viewer, access.Scheduler, access.User}}
	reservers  = access.Rule{Roles: []access.Role{access.Scheduler, access.User}}
	releasers  = access.Rule{Roles: []access.Role{access.Scheduler, access.User, access.Agent}}
	schedulers = access.Rule{Roles: []access.Role{access.Scheduler}}
)

// policy is how the calls of one method are treated. Its zero value is the
// safest: only admins may call, and a call is never sent twice.
type policy struct {
	rule access.Rule
	// public calls need no credentials.
	public bool
	load   loadKind
	// maxBytes replaces MaxRequestBytes.
	maxBytes int
	// ReadOnly calls change nothing, so they can be sent again if their answer is lost.
	ReadOnly bool
}

var policies = map[string]policy{
	"ReportNode":            {rule: agents, load: reporting},
	"Heartbeat":             {rule: agents, load: reporting},
	"ReportAllocations":     {rule: agents, load: reporting},
	"UpdateNode":            {rule: access.AdminsOnly},
	"DrainNode":             {rule: access.AdminsOnly},
	"PlanDrain":             {rule: access.ReadAll, ReadOnly: true, load: bulk},
	"GetNode":               {rule: access.Anyone, ReadOnly: true},
	"WatchNode":             {rule: access.Anyone, ReadOnly: true, load: watching},
	"ListNodes":             {rule: readers, ReadOnly: true, load: bulk},
	"DeleteNode":            {rule: access.AdminsOnly},
	"ListNodeVersions":      {rule: readers, ReadOnly: true, load: bulk},
	"CompareNodeVersions":   {rule: readers, ReadOnly: true},
	"Import":                {rule: access.AdminsOnly, load: bulk, maxBytes: MaxImportBytes},
	"Place":                 {rule: readers, ReadOnly: true},
	"Reserve":               {rule: reservers},
	"Confirm":               {rule: reservers},
	"Renew":                 {rule: reservers},
	"Resize":                {rule: reservers},
	"Observe":               {rule: schedulers},
	"Release":               {rule: releasers},
	"GetReservation":        {rule: access.Anyone, ReadOnly: true},
	"ListReservations":      {rule: access.Anyone, ReadOnly: true},
	"GetReservationHistory": {rule: readers, ReadOnly: true},
	"Watch":                 {rule: access.Anyone, ReadOnly: true, load: watching},
	"GetCapacity":           {rule: readers, ReadOnly: true, load: bulk},
	"GetFragmentation":      {rule: readers, ReadOnly: true, load: bulk},
	"PlanRepack":            {rule: access.ReadAll, ReadOnly: true, load: bulk},
	"ApplyRepack":           {rule: access.AdminsOnly, load: bulk},
	"ListRepacks":           {rule: access.ReadAll, ReadOnly: true},
	"CancelRepack":          {rule: access.AdminsOnly},
	"SetQuota":              {rule: access.AdminsOnly},
	"ListQuotas":            {rule: readers, ReadOnly: true},
	"DeleteQuota":           {rule: access.AdminsOnly},
	"GetUsage":              {rule: readers, ReadOnly: true, load: bulk},
	"GetStatus":             {rule: access.Anyone, ReadOnly: true},
	"Backup":                {rule: access.AdminsOnly, ReadOnly: true, load: bulk},
	"Resume":                {rule: access.AdminsOnly},
}

// Method is an RPC, or an HTTP handler that is treated like one.
type Method struct {
	policy
	// name stands for the method in refusals, logs and metrics.
	name string
	// FullName is an RPC's name on the wire, such as "/topoplace.v1.PlacementService/Place".
	FullName string
	// Streams is set if there may be more than one reply.
	Streams bool
	// Serve reads the request from a stream, calls the service, and sends what it replies.
	Serve func(pb.PlacementServiceServer, grpc.ServerStream) error
	// Request and Reply are the types of an RPC's messages.
	Request, Reply protoreflect.MessageType
}

// methods are the RPCs of the placement service.
var methods = describeMethods()

func describeMethods() []*Method {
	service := pb.File_topoplace_v1_service_proto.Services().Get(0)
	var all []*Method
	add := func(name string, serve func(pb.PlacementServiceServer, grpc.ServerStream) error) {
		descriptor := service.Methods().ByName(protoreflect.Name(name))
		all = append(all, &Method{
			policy: policies[name], name: name, FullName: "/" + string(service.FullName()) + "/" + name,
			Streams: descriptor.IsStreamingServer(), Serve: serve, Request: typeOf(descriptor.Input()), Reply: typeOf(descriptor.Output()),
		})
	}
	for _, rpc := range pb.PlacementService_ServiceDesc.Methods {
		add(rpc.MethodName, func(server pb.PlacementServiceServer, stream grpc.ServerStream) error {
			reply, err := rpc.Handler(server, stream.Context(), stream.RecvMsg, nil)
			if err != nil {
				return err
			}
			return stream.SendMsg(reply)
		})
	}
	for _, rpc := range pb.PlacementService_ServiceDesc.Streams {
		add(rpc.StreamName, func(server pb.PlacementServiceServer, stream grpc.ServerStream) error {
			return rpc.Handler(server, stream)
		})
	}
	return all
}

func typeOf(message protoreflect.MessageDescriptor) protoreflect.MessageType {
	found, err := protoregistry.GlobalTypes.FindMessageByName(message.FullName())
	if err != nil {
		panic(err) // The generated code registers every message.
	}
	return found
}
