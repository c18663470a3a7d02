package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// maxRequestBytes is ample for node names. Whole Nodes need nodeCacheCapable.
	maxRequestBytes = 16 << 20
	// verbTimeout is under the scheduler's own 5 s, so that it hears the cause.
	verbTimeout = 4 * time.Second
)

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
		_ = json.NewEncoder(w).Encode(result) // Nobody is left to tell.
	}
}
