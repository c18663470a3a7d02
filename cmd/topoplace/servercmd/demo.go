package servercmd

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/server"
)

type demoOptions struct {
	config   server.Config
	interval time.Duration
	seed     uint64
	// anyPort lets the demo take other ports where the usual ones are in use.
	anyPort bool
}

// Demo returns the command "topoplace demo".
func Demo(a *cli.App) *cobra.Command {
	var o demoOptions
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Start a server with this machine and a synthetic fleet to look around in",
		Long: `demo starts a server on a temporary store, which it removes when it stops. It adds
this machine and a synthetic fleet, whose nodes' names start with "demo-", and
keeps a changing workload on the synthetic nodes. Nothing is really run.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.interval < 0 {
				return cli.UsageErrorf("--interval cannot be negative")
			}
			o.anyPort = !cmd.Flags().Changed("grpc-addr") && !cmd.Flags().Changed("http-addr")
			return runDemo(cmd.Context(), a, o)
		},
	}
	cmd.Flags().StringVar(&o.config.GRPCAddr, "grpc-addr", server.DefaultGRPCAddr, "loopback `address` for gRPC")
	cmd.Flags().StringVar(&o.config.HTTPAddr, "http-addr", server.DefaultHTTPAddr, "loopback `address` for the dashboard and REST")
	cmd.Flags().DurationVar(&o.interval, "interval", 3*time.Second, "how often the workload changes; 0 keeps it still")
	cmd.Flags().Uint64Var(&o.seed, "seed", 1, "seeds the workload's changes")
	return cmd
}

func runDemo(ctx context.Context, a *cli.App, o demoOptions) (err error) {
	o.config.Data, err = os.MkdirTemp("", "topoplace-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(o.config.Data)
	o.config.Version = a.Version
	o.config.Logger = slog.New(slog.NewTextHandler(a.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	s, err := server.Start(ctx, o.config)
	if errors.Is(err, syscall.EADDRINUSE) && o.anyPort {
		a.Notef("The usual ports are in use, so the demo takes others.")
		o.config.GRPCAddr, o.config.HTTPAddr = "127.0.0.1:0", "127.0.0.1:0"
		s, err = server.Start(ctx, o.config)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	synthetic, err := demo.Start(ctx, s.Backend(), o.seed)
	if err != nil {
		return err
	}
	welcome(a, s, synthetic.Nodes, addThisMachine(ctx, a, s.Backend()))
	return synthetic.Run(ctx, o.interval)
}

// addThisMachine returns the node's name, or "" where the hardware cannot be read.
func addThisMachine(ctx context.Context, a *cli.App, l *api.Backend) string {
	name := agent.Hostname()
	found, err := discover.Local(ctx)
	if err == nil {
		_, _, err = l.ReportNode(ctx, ledger.Caller{Name: "demo"}, name, &fleet.Report{Machine: found.Machine, Warnings: found.Warnings})
	}
	if err != nil {
		a.Warn("this machine is left out: " + err.Error())
		return ""
	}
	return name
}

// demoCommands are the things to try, each after what it answers.
var demoCommands = [][2]string{
	{"How many 4-GPU jobs fit, and how many do the totals promise?", "capacity --gpu 4 --cpu 32 --memory 192Gi --alignment single-numa-node --by rack"},
	{"What would have to move to make room for three?", "defrag --gpu 4 --cpu 32 --memory 192Gi --alignment single-numa-node --slots 3"},
	{"Reserve a GPU with its CPUs and memory, then find it in the dashboard.", "reserve my-job --gpu 1 --cpu 8 --memory 32Gi"},
}

func welcome(a *cli.App, s *server.Server, syntheticNodes int, thisMachine string) {
	a.Printf("The demo is running with %d synthetic nodes (demo-*)", syntheticNodes)
	if thisMachine != "" {
		a.Printf(" and this machine (%s)", output.Printable(thisMachine))
	}
	a.Printf(".\n\n  Dashboard: %s\n\nTry these in another terminal:\n", s.URL())
	var serverFlag string
	if s.GRPCAddr() != server.DefaultGRPCAddr || a.Connection.Server != server.DefaultGRPCAddr {
		serverFlag = " -s " + s.GRPCAddr()
	}
	for _, try := range demoCommands {
		a.Printf("\n  # %s\n  %s%s %s\n", try[0], invocation(os.Args[0]), serverFlag, try[1])
	}
	a.Printf("\nPress Ctrl-C to stop. The store is temporary, and is then removed.\n")
}

// invocation returns what a user types to run this program again.
func invocation(program string) string {
	if strings.Contains(program, "go-build") { // go run builds in a folder, or a cache, of that name.
		return "go run ./cmd/topoplace"
	}
	return pathWord(program)
}
