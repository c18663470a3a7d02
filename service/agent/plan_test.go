package agent_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/renameio/v2/maybe"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/api/convert"
)

func TestANodesWatcherGetsItsOwnChangesAlone(t *testing.T) {
	r := newRig(t)
	stream, err := r.WatchNode(t.Context(), &pb.WatchNodeRequest{Name: "n"})
	must(t, err)
	next := func(want string) {
		t.Helper()
		plan, err := stream.Recv()
		must(t, err)
		names := convert.Map(plan.GetMembers(), (*pb.PlannedMember).GetName)
		if got := fmt.Sprint(plan.GetSharedCpus(), names); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	reserve := func(name, node, cpu string) {
		_, err := r.Reserve(t.Context(), &pb.ReserveRequest{Name: name, Nodes: []string{node}, Workload: &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": cpu}}}}})
		must(t, err)
	}
	next("[]")
	for _, node := range []string{"other", "n"} {
		_, err = r.ReportNode(t.Context(), convert.ReportProto(node, r.report.Load()))
		must(t, err)
	}
	next("0-3[]")
	reserve("elsewhere", "other", "1")
	reserve("z", "n", "2")
	next("2-3[z]")
	reserve("a", "n", "500m")
	next("2-3[z a]")
	_, err = r.Release(t.Context(), &pb.ReleaseRequest{Name: "z"})
	must(t, err)
	next("0-3[a]")
}

func TestUseGoesWithTheHeartbeats(t *testing.T) {
	r, root := newRig(t), t.TempDir()
	must(t, os.Mkdir(filepath.Join(root, "proc"), 0o755))
	must(t, os.WriteFile(filepath.Join(root, "proc/meminfo"), fmt.Appendf(nil, "MemFree: %d kB\n", 6<<20), 0o644))
	r.agent.Meter = &enforce.Meter{Root: root, Window: time.Minute}
	r.start()
	ticks := 0
	r.until("the server has the use", func(n *pb.Node) bool {
		ticks++
		must(t, maybe.WriteFile(filepath.Join(root, "proc/stat"), fmt.Appendf(nil, "cpu2 %d 0 0 %d 0 0 0 0\n", ticks, 3*ticks), 0o644))
		return fmt.Sprint(n.GetLending().GetUsed()) == "map[cpu:250m memory:2Gi]"
	})
}

func TestOnlyReadinessDependsOnTheServer(t *testing.T) {
	r := newRig(t)
	answers := func(route string, status int) func(*pb.Node) bool {
		return func(*pb.Node) bool {
			reply := httptest.NewRecorder()
			r.agent.Probes.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, route, nil))
			return reply.Code == status
		}
	}
	r.until("it is not ready before it has reported", answers("/readyz", http.StatusServiceUnavailable))
	r.start()
	r.until("it is ready", answers("/readyz", http.StatusOK))
	r.server.Stop()
	r.until("it is not ready", answers("/readyz", http.StatusServiceUnavailable))
	r.until("it is still healthy", answers("/healthz", http.StatusOK))
}
