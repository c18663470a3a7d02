package server

import (
	"net/http"
	"net/http/pprof"
)

// profiling serves Go's profiles. With no Rule, only admins are admitted.
func profiling() Extension {
	const prefix = "/debug/pprof/"
	routes := http.NewServeMux()
	routes.HandleFunc(prefix, pprof.Index)
	routes.HandleFunc(prefix+"profile", pprof.Profile)
	routes.HandleFunc(prefix+"trace", pprof.Trace)
	return Extension{Name: "pprof", Pattern: prefix, Handler: routes}
}
