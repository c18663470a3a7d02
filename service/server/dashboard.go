package server

import (
	"context"
	"path/filepath"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/web"
)

// dashboard opens to callers who are limited to some namespaces only the pages that keep to them.
func (s *Server) dashboard(services *leaderServices) []Extension {
	config := web.Config{Backend: services.backend, API: services.api, Analyzer: services.analyzer, GRPCAddr: s.GRPCAddr, Version: s.config.Version, Logger: s.config.Logger}
	if s.config.Data != "" {
		config.TrendFile = filepath.Join(s.config.Data, "trend.json")
	}
	pages := web.New(config)
	mounts := []Extension{{Name: "dashboard", Pattern: "/", Handler: pages, Rule: access.ReadAll, Run: func(ctx context.Context) error {
		pages.Run(ctx)
		return nil
	}}}
	readers := access.Rule{Roles: access.ReadAll.Roles}
	for _, pattern := range pages.PerNamespacePatterns() {
		mounts = append(mounts, Extension{Name: "dashboard", Pattern: pattern, Handler: pages, Rule: readers})
	}
	return mounts
}
