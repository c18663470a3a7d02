//go:build e2e

package browser

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/demo"
)

func (b *tab) ok(_ proto.Message, err error) {
	b.t.Helper()
	b.must(err)
}

func asBuilt(*pb.Machine) {}

// report adds a node with eight GPUs on two sockets.
func (b *tab) report(name string, adjust func(*pb.Machine)) {
	b.t.Helper()
	b.reportLabelled(name, nil, adjust)
}

func (b *tab) reportLabelled(name string, labels map[string]string, adjust func(*pb.Machine)) {
	b.t.Helper()
	hardware := demo.Trainer.Hardware()
	machine := convert.MachineProto(&hardware)
	adjust(machine)
	b.ok(b.server.Client.ReportNode(b.ctx, &pb.ReportNodeRequest{Name: name, Labels: labels, Machine: machine}))
}

func (b *tab) cordon(name string, cordoned bool) {
	b.t.Helper()
	b.ok(b.server.Client.UpdateNode(b.ctx, &pb.UpdateNodeRequest{Name: name, Cordoned: &cordoned}))
}

// reserve takes one GPU.
func (b *tab) reserve(name string, annotations map[string]string) *pb.Reservation {
	b.t.Helper()
	r, err := b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: name, Annotations: annotations, Workload: &pb.Workload{
		Groups: []*pb.Group{{Resources: map[string]string{"cpu": "4", "memory": "8Gi", demo.ResourceGPU: "1"}}},
	}})
	b.must(err)
	return r
}

func (b *tab) reserveGroup(name string, g *pb.Group) {
	b.t.Helper()
	b.ok(b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: name, Workload: &pb.Workload{Groups: []*pb.Group{g}}}))
}

func (b *tab) release(name string) {
	b.t.Helper()
	b.ok(b.server.Client.Release(b.ctx, &pb.ReleaseRequest{Name: name}))
}
