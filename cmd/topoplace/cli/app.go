// Package cli is what the commands share: the global flags, the connection to
// the server, shell completion and the exit statuses.
//
// A command reads and writes only through its App, so tests can run it in-process.
package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/textfile"
)

// App is what commands share: the process's surroundings and the way to the server.
type App struct {
	output.Printer
	Stdin  io.Reader
	Getenv func(string) string
	// Version is this program's.
	Version string

	// Connection holds the global flags, which default to the environment.
	Connection client.Options
	// GivenNamespace is -n. It is empty unless given, so that a manifest's own can apply.
	GivenNamespace string

	// lifetime ends when the user interrupts the command.
	lifetime context.Context
	client   *client.Client
}

// AddGlobalFlags adds the flags that every command has, which default to the environment.
func (a *App) AddGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	fromEnv := func(value *string, name, shorthand, fallback, usage string) {
		variable := "TOPOPLACE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flags.StringVarP(value, name, shorthand, cmp.Or(a.Getenv(variable), fallback), usage+" ($"+variable+")")
	}
	c := &a.Connection
	fromEnv(&c.Server, "server", "s", client.DefaultServer, "the server's gRPC `address`, or its replicas' with commas between")
	fromEnv(&a.GivenNamespace, "namespace", "n", "", "the `namespace` of reservations")
	CompleteFlagWith(root, "namespace", cobra.NoFileCompletions)
	fromEnv(&c.CAFile, "tls-ca", "", "", "use TLS, trusting the authorities in this `file`")
	fromEnv(&c.CertFile, "tls-cert", "", "", "client certificate `file`, for mutual TLS")
	fromEnv(&c.KeyFile, "tls-key", "", "", "that certificate's key `file`")
	fromEnv(&c.ServerName, "tls-server-name", "", "", "the `name` to expect in the server's certificate")
	fromEnv(&c.TokenFile, "token-file", "", "", "`file` that holds a bearer token")
	flags.BoolVar(&c.PlaintextToken, "plaintext-token", a.Getenv("TOPOPLACE_PLAINTEXT_TOKEN") == "true",
		"send the token to another machine even without TLS ($TOPOPLACE_PLAINTEXT_TOKEN)")
	flags.DurationVar(&c.Timeout, "request-timeout", 2*time.Minute, "how long to wait for each answer; 0 is for ever")
}

// Client returns the connection to the server. It is closed when the command ends.
func (a *App) Client() (*client.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	c, err := client.Dial(a.Connection)
	if errors.Is(err, client.ErrPlaintextToken) {
		return nil, UsageErrorf("%w: give --tls-ca or an https:// address, or allow it with --plaintext-token", err)
	}
	if err != nil {
		return nil, UsageErrorf("%w", err)
	}
	a.client = c
	return c, nil
}

func (a *App) close() {
	if a.client != nil {
		_ = a.client.Close() // The command's outcome is already settled.
	}
}

// Online adapts a command's body that needs the server, for use as RunE.
func (a *App) Online(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.Client()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// Namespace returns the namespace that the command works in.
func (a *App) Namespace() string { return cmp.Or(a.GivenNamespace, "default") }

// Open opens a file, or standard input for "-".
func (a *App) Open(path string) (io.ReadCloser, error) {
	if path != "-" {
		return os.Open(path)
	}
	// A read of standard input cannot be cancelled, but one of a pipe can.
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, a.Stdin)
		w.CloseWithError(err)
	}()
	context.AfterFunc(a.lifetime, func() { w.CloseWithError(a.lifetime.Err()) })
	return r, nil
}

// ReadFile reads a text file, or standard input for "-", of at most limit bytes.
func (a *App) ReadFile(path string, limit int64) ([]byte, error) {
	file, err := a.Open(path)
	if err != nil {
		return nil, UsageErrorf("%w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(textfile.NewReader(file), limit+1))
	if err != nil {
		return nil, UsageErrorf("%w", err)
	}
	if int64(len(content)) > limit {
		return nil, UsageErrorf("%s is over the limit of %d bytes", FileLabel(path), limit)
	}
	return content, nil
}

// FileLabel names a file in a message.
func FileLabel(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// Execute runs one command line and returns its exit status.
func (a *App) Execute(ctx context.Context, root *cobra.Command, args []string) int {
	a.lifetime = ctx
	defer a.close()
	root.SetArgs(args)
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	root.SilenceUsage, root.SilenceErrors = true, true
	started := false
	refuseRepeats(root.PersistentFlags())
	for _, cmd := range withDescendants(root) {
		refuseRepeats(cmd.Flags())
		noteStart(cmd, &started)
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		err = UsageErrorf("%w\nSee '%s --help'.", err, cmd.CommandPath())
	}
	return a.report(ctx, err)
}

// noteStart sets started once a command's own code runs. Cobra's errors have no
// type, and this tells its complaints about the command line from failures.
func noteStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
}

func withDescendants(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, withDescendants(child)...)
	}
	return all
}
