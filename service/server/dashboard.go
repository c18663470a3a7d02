package server

import (
	"net/http"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/ledger"
)

// dashboard takes every path that nothing else does.
func (s *Server) dashboard(*ledger.Ledger) (Extension, error) {
	return Extension{Name: "dashboard", Pattern: "/", Handler: http.NotFoundHandler(), Rule: access.ReadAll}, nil
}
