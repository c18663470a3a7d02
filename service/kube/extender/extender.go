// Package extender steers pods through kube-scheduler's extender protocol.
//
// A pod that a kubelet would pin gets a hold when the scheduler asks, and that
// one node is the answer. The next pod's filter call can come before this pod's
// binding, so booking any later would give one NUMA node to both.
package extender

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

const (
	// maxRequestBytes is ample for node names. Whole Nodes need nodeCacheCapable.
	maxRequestBytes = 16 << 20
	// verbTimeout is under the scheduler's own 5 s, so that it hears the cause.
	verbTimeout = 4 * time.Second
)

// Options configure an Extender. They mean what those of the package kube do.
type Options struct {
	Shadow  bool
	HoldTTL time.Duration
	Logger  *slog.Logger
}

// Extender answers kube-scheduler, and wakes the pods that it refused when room appears.
type Extender struct {
	options   Options
	ledger    *ledger.Ledger
	scheduler *scheduler.Scheduler
	tracker   *pods.Tracker
	core      rest.Interface
	syncer    *kubesync.Syncer
	waiting   *refusedPods
	metrics   *metrics
	// steering serializes filter calls, from the screening of nodes to the hold.
	steering sync.Mutex
}

// New returns an Extender that steers no pod until the syncer has caught up.
func New(l *ledger.Ledger, s *scheduler.Scheduler, tracker *pods.Tracker, core rest.Interface, syncer *kubesync.Syncer, o Options) *Extender {
	waiting := &refusedPods{pods: map[string]*waiter{}}
	return &Extender{options: o, ledger: l, scheduler: s, tracker: tracker, core: core, syncer: syncer, waiting: waiting, metrics: newMetrics(waiting)}
}

// Handler serves POST /filter and POST /preempt.
func (e *Extender) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /filter", verb(e.filter))
	mux.Handle("POST /preempt", verb(e.preempt))
	return mux
}

// verb serves one of the extender's calls.
func verb[Args, Result any](answer func(context.Context, *Args) (*Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args Args
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&args); err != nil {
			if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
				http.Error(w, "the request is too large: set nodeCacheCapable in the extender's configuration", http.StatusRequestEntityTooLarge)
			} else {
				http.Error(w, "the body is not an extender's arguments: "+err.Error(), http.StatusBadRequest)
			}
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), verbTimeout)
		defer cancel()
		result, err := answer(ctx, &args)
		if _, invalid := errors.AsType[*fleet.FieldError](err); invalid {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // A failed write means that the scheduler has hung up.
	}
}
