package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/server/middleware"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/etcd"
)

// The defaults.
const (
	DefaultGRPCAddr     = "127.0.0.1:7410"
	DefaultHTTPAddr     = "127.0.0.1:7411"
	DefaultDrainTimeout = 10 * time.Second
)

// Config describes a server. It needs Data, Store or Etcd; every other field has a default.
type Config struct {
	// Data is the folder of the bbolt store.
	Data string
	// Store, if set, is used instead. The server does not close it.
	Store store.Store
	// Etcd, if set, makes the server one of several replicas that keep the store there.
	Etcd *etcd.Config
	// AdvertiseHost is where other replicas reach this one. The default is the
	// address listened on, or the host name where that is every address.
	AdvertiseHost string
	// GRPCAddr and HTTPAddr are HOST:PORT. Port 0 picks a free one.
	GRPCAddr, HTTPAddr string

	Access access.Config
	// Insecure allows an address beyond loopback without TLS or without authentication.
	Insecure bool
	Limits   middleware.Limits
	api.BackendOptions
	// Extensions are built once the ledger has loaded. A replica builds them each time that it becomes the leader.
	Extensions []func(*api.Backend) (Extension, error)

	// Profiling serves /debug/pprof/ to admins.
	Profiling bool
	// DrainTimeout is how long calls in progress get to finish when the server stops.
	DrainTimeout time.Duration
	Version      string
	Logger       *slog.Logger
}

// Extension is something that runs beside the API, on the same ledger. Every field is optional.
type Extension struct {
	// Name stands for it in refusals, logs and metrics.
	Name string
	// Handler serves an http.ServeMux Pattern on the HTTP port, to the callers that Rule admits.
	Pattern string
	Handler http.Handler
	Rule    access.Rule
	// Run works until ctx ends. An error before that stops the server.
	Run func(ctx context.Context) error
	// Ready holds back /readyz while it returns an error.
	Ready      func() error
	Collectors []prometheus.Collector
}

// ErrExposed refuses an address that other machines could use without credentials, or listen in on.
var ErrExposed = errors.New("an address beyond loopback needs both TLS and authentication")

// ErrEtcdExposed refuses to send the store, and the secret by which replicas trust each other, in the clear.
var ErrEtcdExposed = errors.New("an etcd beyond loopback needs TLS")

// listen resolves the address first, so that a refused one is never bound.
func (c *Config) listen(what, address string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s address: %w", what, err)
	}
	if !resolved.IP.IsLoopback() && (!c.Access.Authenticates() || c.Access.CertFile == "") {
		if !c.Insecure {
			return nil, fmt.Errorf("%s address %s: %w", what, address, ErrExposed)
		}
		c.Logger.Warn("serving beyond loopback without protection", "address", address,
			"tls", c.Access.CertFile != "", "authentication", c.Access.Authenticates())
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s address: %w", what, err)
	}
	return listener, nil
}
