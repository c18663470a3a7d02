package api

import (
	"net/http"

	"github.com/topoplace/topoplace/service/access"
)

// setPrivate keeps an answer out of caches and out of other sites' pages.
func setPrivate(h http.Header) {
	h["X-Content-Type-Options"] = []string{"nosniff"}
	h["Cross-Origin-Resource-Policy"] = []string{"same-origin"}
	h["Cache-Control"] = []string{"no-store"}
}

// Protect puts a handler that is not an RPC, such as the dashboard or the
// extender, under the same policy and limits. The name stands for it in
// refusals and metrics.
func (g *Gate) Protect(name string, rule access.Rule, next http.Handler) http.Handler {
	m := &method{name: name, callPolicy: callPolicy{rule, ordinary}, maxBytes: MaxImportBytes, latency: g.latency.WithLabelValues(name)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.newCall(m, httpCredentials(r)).serveHTTP(w, r, next); err != nil {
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
	// A body of unknown length is taken to be as large as it may be.
	size := int(r.ContentLength)
	if size < 0 {
		size = c.method.maxBytes
	}
	if err := c.weigh(size); err != nil {
		return err
	}
	setPrivate(w.Header())
	r = r.WithContext(access.NewContext(r.Context(), c.caller))
	r.Body = http.MaxBytesReader(w, r.Body, int64(c.method.maxBytes))
	next.ServeHTTP(w, r)
	return nil
}
