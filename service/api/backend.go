package api

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/kube/importer"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
	"github.com/topoplace/topoplace/store"
)

// Backend is a ledger with the services that run on it. Every front end gets its answers from one.
type Backend struct {
	*ledger.Ledger
	*history.History
	*scheduler.Scheduler
	*pods.Tracker
	*importer.Importer
}

// BackendOptions configure the parts of a Backend.
type BackendOptions struct {
	Ledger    ledger.Options
	History   history.Options
	Scheduler scheduler.Options
}

// OpenBackend loads a store, which nothing else may write to until Close.
func OpenBackend(ctx context.Context, s store.Store, o BackendOptions) (*Backend, error) {
	l, err := ledger.Open(ctx, s, o.Ledger)
	if err != nil {
		return nil, err
	}
	o.Scheduler.Logger = o.Ledger.Logger
	solver := scheduler.New(l, o.Scheduler)
	return &Backend{l, history.New(l, o.History), solver, pods.NewTracker(l, cmp.Or(o.Ledger.Logger, slog.Default())), importer.New(l)}, nil
}
