package slurm

import (
	"log/slog"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func TestAnUnreadableQueueEndsNothing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	s := servertest.Start(t)
	if _, err := s.Client.ReportNode(t.Context(), &pb.ReportNodeRequest{Name: "n", Machine: testNode("n", "cpu=4 memory=1Gi", "").GetMachine()}); err != nil {
		t.Fatal(err)
	}
	reserve := func(name string, ttl *durationpb.Duration, labels map[string]string) *pb.Reservation {
		workload := &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "1"}}}}
		r, err := s.Client.Reserve(t.Context(), &pb.ReserveRequest{Name: name, Ttl: ttl, Labels: labels, Source: Source, Workload: workload})
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	hold := reserve("a", durationpb.New(time.Hour), map[string]string{LabelCluster: "lab"})
	reserve("b", nil, map[string]string{LabelCluster: "lab", LabelJob: "7"})

	k := &Syncer{Client: s.Client, Log: slog.New(slog.DiscardHandler), controller: controller{cluster: "lab"}}
	if k.Sync(t.Context()) == nil || k.Hook(t.Context(), "7") == nil {
		t.Error("the want of squeue was not reported")
	}
	live, err := k.list(t.Context(), "")
	if err != nil || len(live) != 2 || !live[0].GetExpireTime().AsTime().After(hold.GetExpireTime().AsTime()) {
		t.Errorf("got %v, %v, want both reservations, and the hold renewed", live, err)
	}
}
