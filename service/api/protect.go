package api

import (
	"context"
	"net/http"
	"time"

	"github.com/topoplace/topoplace/service/access"
)

// setPrivate keeps an answer out of caches and out of other sites' pages.
func setPrivate(h http.Header) {
	h["X-Content-Type-Options"] = []string{"nosniff"}
	h["Cross-Origin-Resource-Policy"] = []string{"same-origin"}
	h["Cache-Control"] = []string{"no-store"}
}

// Protect puts a handler that is not an RPC, such as the dashboard or the
// extender, under the same policy and limits. The action names it in refusals.
// A request for server-sent events counts as a watcher.
func (g *Gate) Protect(action string, rule access.Rule, next http.Handler) http.Handler {
	plain := &method{name: action, callPolicy: callPolicy{rule, ordinary}}
	events := &method{name: action, callPolicy: callPolicy{rule, watching}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := g.newCall(plain, httpCredentials(r))
		if r.Header.Get("Accept") == "text/event-stream" {
			c.method = events
		}
		if err := c.serveHTTP(w, r, next); err != nil {
			WriteError(w, err)
		}
	})
}

func (c *call) serveHTTP(w http.ResponseWriter, r *http.Request, next http.Handler) (err error) {
	defer c.finish(r.Context(), &err)
	if err := c.gate.guard.CheckSite(r, true); err != nil {
		return err
	}
	if err := c.admit(); err != nil {
		return err
	}
	ctx := access.NewContext(r.Context(), c.caller)
	if c.method.load == watching {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		go c.endWithRights(ctx, cancel)
	}
	setPrivate(w.Header())
	r = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(w, r.Body, MaxImportBytes)
	next.ServeHTTP(w, r)
	return nil
}

// endWithRights ends a stream of events when the server drains or the caller's rights change.
func (c *call) endWithRights(ctx context.Context, end context.CancelFunc) {
	defer end()
	for tick := time.Tick(time.Second); c.stillAuthorized() == nil; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		case <-c.gate.draining.Done():
			return
		}
	}
}
