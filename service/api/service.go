package api

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/semaphore"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
)

// Service answers the API's calls from a ledger. Its handlers expect a caller that the middleware has admitted.
type Service struct {
	pb.UnimplementedPlacementServiceServer

	backend  *Backend
	analyzer *capacity.Analyzer
	version  string
	// longWork leaves half of the CPUs to Reserve, however many plans are asked for.
	longWork *semaphore.Weighted
	// forks bounds the calls that are working on a private copy of the fleet.
	forks *semaphore.Weighted
}

// NewService returns a service. The analyzer may be shared with other readers of the ledger.
func NewService(backend *Backend, analyzer *capacity.Analyzer, version string) *Service {
	cpus := int64(runtime.GOMAXPROCS(0))
	return &Service{backend: backend, analyzer: analyzer, version: version, longWork: semaphore.NewWeighted(max(1, cpus/2)), forks: semaphore.NewWeighted(cpus)}
}

// GetStatus reports the server's state, and who it takes the caller to be.
func (s *Service) GetStatus(ctx context.Context, _ *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	status, err := s.backend.Status(ctx)
	if err != nil {
		return nil, err
	}
	caller := access.FromContext(ctx)
	if caller.Limited() {
		status.Reservations, err = s.countReservations(ctx, caller.Namespaces)
		if err != nil {
			return nil, err
		}
	}
	return &pb.GetStatusResponse{
		Version: s.version, Revision: &status.Revision, Epoch: status.Epoch, CompactedRevision: &status.Compacted, Paused: status.Paused,
		Nodes: count(status.Nodes), Reservations: count(status.Reservations), TopologyLevels: status.Levels,
		Caller: caller.Name, Role: string(caller.Role),
	}, nil
}

func (s *Service) countReservations(ctx context.Context, namespaces []string) (int, error) {
	snapshot, err := s.backend.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	total := 0
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		for r := range snapshot.ReservationsFrom(fleet.Key{Namespace: namespace}) {
			if r.Namespace != namespace {
				break
			}
			total++
		}
	}
	return total, nil
}

// Resume lets a restored store grant again.
func (s *Service) Resume(ctx context.Context, _ *pb.ResumeRequest) (*pb.ResumeResponse, error) {
	revision, err := s.backend.Resume(ctx, callerOf(ctx))
	return &pb.ResumeResponse{Revision: revision}, err
}

// count returns a value for an optional field, so that a zero is sent too.
func count(n int) *int32 { return new(int32(n)) }

func pageRequest(ctx context.Context, size int32, token string) (history.PageRequest, error) {
	return history.PageRequest{Size: int(size), Token: token, Reader: callerOf(ctx).Name}, convert.NotNegative("pageSize", size)
}

// pageSize applies package history's default and maximum to a requested page size.
func pageSize(asked int32) int {
	return min(cmp.Or(int(asked), history.DefaultPageSize), history.MaxPageSize)
}
