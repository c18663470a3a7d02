// Package servertest starts a real server inside a test: bbolt in a temporary
// folder, and gRPC and HTTP on free loopback ports.
package servertest

import (
	"context"
	"log/slog"
	"testing"

	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server"
)

// Server is a running server that stops when its test ends.
type Server struct {
	*server.Server
	// Client is connected without TLS or credentials, and stays usable across Restart.
	Client *client.Client

	t      testing.TB
	config server.Config
}

// Start starts a server, after each function has adjusted its configuration.
func Start(t testing.TB, adjust ...func(*server.Config)) *Server {
	t.Helper()
	s := &Server{t: t, config: server.Config{
		Data: t.TempDir(), GRPCAddr: "127.0.0.1:0", HTTPAddr: "127.0.0.1:0", Version: "test",
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}}
	for _, change := range adjust {
		change(&s.config)
	}
	s.Restart()
	t.Cleanup(s.Stop)
	s.config.GRPCAddr, s.config.HTTPAddr = s.GRPCAddr(), s.HTTPAddr()
	s.Client = s.Dial(client.Options{})
	return s
}

// Dial returns another client. Its Server is filled in, and it is closed when the test ends.
func (s *Server) Dial(options client.Options) *client.Client {
	s.t.Helper()
	options.Server = s.GRPCAddr()
	c, err := client.Dial(options)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}

// Data returns the store's folder.
func (s *Server) Data() string { return s.config.Data }

// Stop drains the server. It may be called more than once.
func (s *Server) Stop() {
	s.t.Helper()
	if s.Server == nil {
		return
	}
	if err := s.Close(); err != nil {
		s.t.Errorf("stop the server: %v", err)
	}
}

// Restart stops the server if it runs, and starts it on the same folder and ports.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	started, err := server.Start(context.Background(), s.config)
	if err != nil {
		s.t.Fatalf("start the server: %v", err)
	}
	s.Server = started
}
