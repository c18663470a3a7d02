// Package nri is the container runtime's plugin that starts each container on the CPUs and memory nodes that the ledger chose.
//
// A pod is known only by the UID that its kubelet gave the runtime, and its place comes only
// from the node's enforce.Plan. The last plan is saved, so the plugin answers without the server, even after a restart.
//
// The plugin speaks to the runtime only in its replies. An update that a plugin sends of its own accord
// can deadlock containerd 2.2, which takes the same two locks in opposite orders for it and for a
// container's events. Between replies the plugin writes the containers' cgroups itself, and so
// also notices when something else has moved one. The next reply tells the runtime.
package nri

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
)

const (
	// Name is what the runtime's required_plugins calls the plugin.
	Name = "topoplace"
	// DefaultSocket is where containerd and CRI-O listen for plugins.
	DefaultSocket = api.DefaultSocketPath

	redialInterval = 250 * time.Millisecond
	// registrationTimeout gives up on a runtime that accepts the connection and then says nothing.
	registrationTimeout = 30 * time.Second
)

// Plugin is safe for concurrent use.
type Plugin struct {
	socket, stateFile string
	cgroups           cgroup.Dir
	log               *slog.Logger
	changes           chan struct{}

	mu sync.Mutex
	// ledger is the server's last plan, and plan is that with the pins that outlive it. Both are nil until there is one.
	ledger, plan *enforce.Plan
	// planned is closed when the next plan arrives.
	planned chan struct{}
	// containers is by id. It is nil until the runtime has listed them.
	containers map[string]*container
	// gaps counts, by pod UID and container name, how often a container was found off its pins.
	gaps map[string]map[string]int32
	// awaited has the UIDs of the pods whose place has been waited for.
	awaited map[string]bool
	// disconnected says why the runtime's containers are not followed, or is nil while they are.
	disconnected error

	// saving is taken before mu, and guards saved, which is what the state file has.
	saving sync.Mutex
	saved  []byte
}

// New returns a plugin for the runtime at a socket, whose containers lie under cgroups. It keeps its state in stateDir.
func New(socket, stateDir string, cgroups cgroup.Dir, log *slog.Logger) (*Plugin, error) {
	if !slices.Contains(strings.Fields(cgroups.Read("cgroup.controllers")), "cpuset") {
		return nil, fmt.Errorf("%s is not cgroup v2 with the cpuset controller", cgroups)
	}
	if !cgroups.Writable() {
		return nil, fmt.Errorf("%s cannot be written; run the agent as root, with the host's cgroups mounted for writing", cgroups)
	}
	p := &Plugin{
		socket: socket, cgroups: cgroups, log: log, changes: make(chan struct{}, 1), planned: make(chan struct{}),
		gaps: map[string]map[string]int32{}, awaited: map[string]bool{}, disconnected: errors.New("the runtime has not been reached yet"),
	}
	return p, p.load(stateDir)
}

// Run stays connected to the runtime until ctx ends.
func (p *Plugin) Run(ctx context.Context) {
	for {
		err := p.serve(ctx)
		p.mu.Lock()
		p.disconnected = fmt.Errorf("the runtime's NRI socket: %w", err)
		p.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialInterval):
		}
	}
}

// serve returns when the connection ends, and never returns nil.
func (p *Plugin) serve(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", p.socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	events, err := stub.New(handlers{p}, stub.WithPluginName(Name), stub.WithPluginIdx("10"), stub.WithConnection(conn), stub.WithLogger(logger{p.log}))
	if err != nil {
		return err
	}
	// The library waits for ever if the runtime dies while the plugin registers, so it is not waited for.
	ended := make(chan error, 1)
	go func() { ended <- events.Run(ctx) }()
	for registration := time.After(registrationTimeout); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-ended:
			return fmt.Errorf("the connection has ended: %w", err)
		case <-registration:
			if _, err := p.Pods(); err != nil {
				return errors.New("the runtime has not listed its containers")
			}
		}
	}
}

// Changes signals when a container has started or stopped.
func (p *Plugin) Changes() <-chan struct{} { return p.changes }

func (p *Plugin) signal() {
	select {
	case p.changes <- struct{}{}:
	default:
	}
}

// logger passes on the library's complaints.
type logger struct{ log *slog.Logger }

func (logger) Debugf(context.Context, string, ...any) {}
func (logger) Infof(context.Context, string, ...any)  {}

func (l logger) Warnf(ctx context.Context, format string, args ...any) {
	l.log.WarnContext(ctx, fmt.Sprintf(format, args...))
}

func (l logger) Errorf(ctx context.Context, format string, args ...any) {
	l.Warnf(ctx, format, args...)
}
