package server

import (
	"context"
	"path/filepath"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/web"
)

func (s *Server) dashboard(services *leaderServices) Extension {
	config := web.Config{Backend: services.backend, Analyzer: services.analyzer, GRPCAddr: s.GRPCAddr, Version: s.config.Version, Logger: s.config.Logger}
	if s.config.Data != "" {
		config.TrendFile = filepath.Join(s.config.Data, "trend.json")
	}
	pages := web.New(config)
	return Extension{Name: "dashboard", Pattern: "/", Handler: pages, Rule: access.ReadAll, Run: func(ctx context.Context) error {
		pages.Run(ctx)
		return nil
	}}
}
