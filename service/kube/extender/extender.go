// Package extender speaks kube-scheduler's extender protocol. Package steer makes the decisions.
package extender

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/steer"
)

const (
	// maxRequestBytes is ample for node names. Whole Nodes need nodeCacheCapable.
	maxRequestBytes = 16 << 20
	// verbTimeout is under the scheduler's own 5 s, so that it hears the cause.
	verbTimeout = 4 * time.Second
)

// Extender answers kube-scheduler.
type Extender struct {
	steering *steer.Controller
	metrics  *metrics
	pacer    pacer
}

// New returns an Extender that gives a controller's answers.
func New(steering *steer.Controller) *Extender {
	return &Extender{steering: steering, metrics: newMetrics()}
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
