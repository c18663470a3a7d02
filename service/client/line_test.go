package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func TestWaitInLine(t *testing.T) {
	s := servertest.Start(t)
	c, hardware := s.Dial(client.Options{}), fleettest.Hardware("cpu=2 memory=4Gi")
	if _, err := c.ReportNode(t.Context(), &pb.ReportNodeRequest{Name: "n1", Machine: convert.MachineProto(&hardware)}); err != nil {
		t.Fatal(err)
	}
	ask := func(name string) *pb.Reservation {
		w := &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2"}}}}
		r, err := c.Reserve(t.Context(), &pb.ReserveRequest{Name: name, Workload: w, Wait: true, Ttl: durationpb.New(time.Hour)})
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	ask("first")

	interrupted, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if _, err := c.WaitInLine(interrupted, ask("interrupted"), time.Time{}, func(string) { interrupt() }); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupt gave %v", err)
	}
	var stillWaiting *client.StillWaitingError
	if _, err := c.WaitInLine(t.Context(), ask("impatient"), time.Now(), func(string) {}); !errors.As(err, &stillWaiting) {
		t.Errorf("a deadline gave %v", err)
	}

	// Those two have left the line, or they would be granted before this one.
	granted, err := c.WaitInLine(t.Context(), ask("patient"), time.Now().Add(time.Minute), func(string) {
		if _, err := c.Release(t.Context(), &pb.ReleaseRequest{Name: "first"}); err != nil {
			t.Error(err)
		}
	})
	if err != nil || granted.GetState() != "held" {
		t.Errorf("got %v, %v; want a hold", granted, err)
	}
}
