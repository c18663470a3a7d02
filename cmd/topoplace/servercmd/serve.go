// Package servercmd has the commands that run a server, or work on its
// certificates and its store without one.
package servercmd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/middleware"
)

// serveOption adds some flags to serve. What it returns checks and applies them, once they are parsed.
type serveOption func(a *cli.App, cmd *cobra.Command, config *server.Config) (apply func() error)

// serveOptions are applied in order, so one may use what those before it have set, such as the logger.
var serveOptions = []serveOption{addressFlags, accessFlags, ledgerFlags, limitFlags, logFlags, spoolFlag, replicaFlags, kubeFlags}

// Serve returns the command "topoplace serve".
func Serve(a *cli.App) *cobra.Command {
	config := server.Config{Version: a.Version}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server: gRPC, REST and the dashboard",
		Long: `Run the server. REST, the dashboard, /healthz, /readyz and /metrics share the HTTP port.

With no authentication configured it listens only on loopback, where root and its own
user are admins, and other users of the machine can change only their own reservations.
Once --client-ca or --access-file is given, every caller needs credentials.
SIGTERM lets the calls in progress finish before the server stops.`,
		Example: `  topoplace serve --data /var/lib/topoplace
  topoplace certs --dir pki --host place.example.org
  topoplace serve --grpc-addr :7410 --http-addr :7411 \
      --tls-cert pki/server.crt --tls-key pki/server.key --client-ca pki/ca.crt`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().SortFlags = false
	appliers := convert.Map(serveOptions, func(option serveOption) func() error { return option(a, cmd, &config) })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, apply := range appliers {
			if err := apply(); err != nil {
				return cli.UsageErrorf("%w", err)
			}
		}
		s, err := server.Start(cmd.Context(), config)
		if err == nil {
			// Pacing waits for the load, during which the heap only grows and collecting it often gains nothing.
			if a.Getenv("GOGC") == "" {
				ctx, stop := context.WithCancel(cmd.Context())
				defer stop()
				go paceCollector(ctx)
			}
			return s.Wait()
		}
		if errors.Is(err, server.ErrEtcdExposed) {
			return cli.UsageErrorf("%w: use https:// and --etcd-ca, or accept the risk with --insecure", err)
		}
		if errors.Is(err, server.ErrExposed) {
			return cli.UsageErrorf("%w: give --tls-cert and --tls-key with --client-ca or --access-file "+
				"('topoplace certs' makes the certificates), or accept the risk with --insecure", err)
		}
		return err
	}
	return cmd
}

func logFlags(a *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	level := cmd.Flags().String("log-level", "info", "the least `level` to log: debug (every call), info, warn or error")
	format := cmd.Flags().String("log-format", "text", "the log's `format`: text or json")
	cmd.Flags().BoolVar(&config.Profiling, "pprof", false, "serve Go's profiles to admins, under /debug/pprof/")
	return func() (err error) {
		config.Logger, err = newServerLogger(a.Stderr, *level, *format)
		return err
	}
}

func newServerLogger(w io.Writer, levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fleet.Invalid("--log-level", "%q is not debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return slog.New(slog.NewTextHandler(w, options)), convert.OneOf("--log-format", format, "text", "json")
}

func addressFlags(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	flags := cmd.Flags()
	flags.StringVar(&config.Data, "data", "topoplace-data", "the `folder` of the store, created if need be")
	flags.StringVar(&config.GRPCAddr, "grpc-addr", server.DefaultGRPCAddr, "the `address` for gRPC")
	flags.StringVar(&config.HTTPAddr, "http-addr", server.DefaultHTTPAddr, "the `address` for REST, the dashboard and metrics")
	flags.DurationVar(&config.DrainTimeout, "drain-timeout", server.DefaultDrainTimeout, "how long calls in progress get to finish on SIGTERM")
	return func() error { return positive("--drain-timeout", config.DrainTimeout) }
}

func accessFlags(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	flags, c := cmd.Flags(), &config.Access
	flags.StringVar(&c.CertFile, "tls-cert", "", "the server's certificate `file`; turns TLS on for both ports")
	flags.StringVar(&c.KeyFile, "tls-key", "", "that certificate's key `file`")
	flags.StringVar(&c.ClientCAFile, "client-ca", "", "accept client certificates from the authorities in this `file`")
	flags.StringVar(&c.AccessFile, "access-file", "", "a `file` of callers, their roles and their tokens")
	flags.StringSliceVar(&c.AllowedHosts, "allowed-hosts", nil, "further `names` that HTTP requests may be addressed to")
	flags.BoolVar(&config.Insecure, "insecure", false, "serve beyond loopback without TLS or without authentication")
	return func() error {
		// Either mistake would otherwise leave the server open without a word.
		for client, own := range map[string]string{"tls-ca": "client-ca", "token-file": "access-file"} {
			if flags.Changed(client) {
				return fleet.Invalid("--"+client, "is for clients; the server's flag is --%s", own)
			}
			if flags.Changed(own) && flags.Lookup(own).Value.String() == "" {
				return fleet.Invalid("--"+own, "is empty")
			}
		}
		return nil
	}
}

func ledgerFlags(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	flags, o := cmd.Flags(), &config.Ledger
	flags.StringSliceVar(&o.Levels, "topology-levels", place.DefaultLevels, "the node `labels` of the topology, widest first")
	inventory := retentionFlags(cmd, "inventory", "versions of nodes", journal.DefaultInventoryBytes, &o.Inventory)
	events := retentionFlags(cmd, "event", "events of reservations", journal.DefaultEventBytes, &o.Events)
	flags.DurationVar(&o.RequestMemory, "request-id-retention", ledger.DefaultRequestMemory, "how long a request id is remembered")
	return func() error {
		for i, label := range o.Levels {
			if err := convert.LabelKey("--topology-levels", label); err != nil {
				return err
			}
			if slices.Index(o.Levels, label) < i {
				return fleet.Invalid("--topology-levels", "%q is listed twice", label)
			}
		}
		return cmp.Or(inventory(), events(), positive("--request-id-retention", o.RequestMemory))
	}
}

func retentionFlags(cmd *cobra.Command, kind, what string, bytes int64, into *journal.Retention) func() error {
	ageFlag, sizeFlag := kind+"-retention", kind+"-retention-size"
	age := cmd.Flags().String(ageFlag, strconv.Itoa(int(journal.DefaultRetentionAge/oneDay))+"d", "keep "+what+" for this `duration`")
	size := cmd.Flags().String(sizeFlag, fleet.FormatBytes(bytes), "and within this `size`")
	return func() error {
		var errAge, errSize error
		into.Age, errAge = parseRetention(*age)
		into.Bytes, errSize = convert.Quantity(fleet.ResourceMemory, *size)
		return cmp.Or(fleet.Under("--"+ageFlag, errAge), fleet.Under("--"+sizeFlag, errSize),
			positive("--"+ageFlag, into.Age), positive("--"+sizeFlag, into.Bytes))
	}
}

const oneDay = 24 * time.Hour

// parseRetention reads a duration, or whole days.
func parseRetention(text string) (time.Duration, error) {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseInt(number, 10, 16); err == nil {
			return time.Duration(days) * oneDay, nil
		}
	}
	age, err := time.ParseDuration(text)
	if err != nil {
		return 0, fleet.Invalid("", "%q is not a duration such as 30d or 12h", text)
	}
	return age, nil
}

func limitFlags(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	flags, l := cmd.Flags(), &config.Limits
	flags.IntVar(&l.InFlight, "max-in-flight", middleware.DefaultInFlight, "the most ordinary `calls` in progress; agents' calls have as many again")
	flags.IntVar(&l.Bulk, "max-bulk-in-flight", middleware.DefaultBulk, "the most `calls` in progress that go through the whole fleet")
	flags.IntVar(&l.Watchers, "max-watchers", middleware.DefaultWatchers, "the most open `watches`")
	flags.IntVar(&l.IdleConnections, "max-idle-connections", middleware.DefaultIdleConnections, "the most `connections` to each port that have no call in progress")
	return func() error {
		return cmp.Or(positive("--max-in-flight", l.InFlight), positive("--max-bulk-in-flight", l.Bulk), positive("--max-watchers", l.Watchers),
			positive("--max-idle-connections", l.IdleConnections))
	}
}

func positive[N ~int | ~int64](flag string, n N) error {
	if n <= 0 {
		return fleet.Invalid(flag, "must be more than zero")
	}
	return nil
}

func spoolFlag(_ *cli.App, cmd *cobra.Command, config *server.Config) func() error {
	folder := cmd.Flags().String("backup-spool", "",
		"the `folder` that a backup is copied to before it is sent (default: the temporary folder, or --data if that is read-only)")
	return func() error {
		// The data folder comes last, since a copy that filled its disk would fail commits.
		config.History.SpoolFolders = []string{os.TempDir(), config.Data}
		if *folder == "" {
			return nil
		}
		config.History.SpoolFolders = []string{*folder}
		if info, err := os.Stat(*folder); err != nil || !info.IsDir() {
			return fleet.Invalid("--backup-spool", "%q is not a folder", *folder)
		}
		return nil
	}
}
