package web

import (
	"context"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/scheduler"
)

// API has the calls that pages make as the reader, who is in the context.
type API interface {
	GetUsage(ctx context.Context, request *pb.GetUsageRequest) (*pb.GetUsageResponse, error)
}

// Backend is all else that the dashboard reads. The API answers from the same calls.
type Backend interface {
	// Snapshot returns a view that later commits leave unchanged.
	Snapshot(ctx context.Context) (*ledger.Snapshot, error)
	// Agreement says how predictions of kubelets have fared.
	Agreement() pods.Agreement

	// Place answers as Reserve would, and holds nothing.
	Place(ctx context.Context, request scheduler.PlaceRequest) (*scheduler.Placement, error)
	// Line returns the order of the line and its earmarks.
	Line() *queue.Status
	// RecentRefusals is newest first, with one for each name.
	RecentRefusals() []scheduler.Refusal

	// GetNode returns a node and its members at a revision, or at present for zero.
	GetNode(ctx context.Context, name string, revision int64) (ledger.Node, error)
	NodeVersions(ctx context.Context, name string, page history.PageRequest) (history.Page[history.NodeVersion], error)
	CompareNode(ctx context.Context, name string, from, to int64) ([]history.NodeChange, error)
	// GetReservation also finds a reservation that has ended.
	GetReservation(ctx context.Context, ref ledger.Ref) (*fleet.Reservation, error)
	// NodeEvents and ReservationHistory return the latest events, oldest first.
	NodeEvents(ctx context.Context, name string, page history.PageRequest) (history.Page[history.Event], error)
	ReservationHistory(ctx context.Context, ref ledger.Ref, page history.PageRequest) (history.Page[history.Event], error)
	RevisionAt(ctx context.Context, when time.Time) (int64, error)
}
