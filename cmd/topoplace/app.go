package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/topoplace/topoplace/service/client"
)

// app is what commands share: the process's surroundings and the way to the server.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string

	// connection holds the global flags, which default to the environment.
	connection client.Options
	// namespace is -n. It is empty unless given, so that a manifest's own can apply.
	namespace string

	// lifetime ends when the user interrupts the command.
	lifetime context.Context
	client   *client.Client
}

func (a *app) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	fromEnv := func(value *string, name, shorthand, fallback, usage string) {
		variable := "TOPOPLACE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flags.StringVarP(value, name, shorthand, cmp.Or(a.getenv(variable), fallback), usage+" ($"+variable+")")
	}
	c := &a.connection
	fromEnv(&c.Server, "server", "s", client.DefaultServer, "the server's gRPC `address`, or its replicas' with commas between")
	fromEnv(&a.namespace, "namespace", "n", "", "the `namespace` of reservations")
	completeFlagWith(root, "namespace", cobra.NoFileCompletions)
	fromEnv(&c.CAFile, "tls-ca", "", "", "use TLS, trusting the authorities in this `file`")
	fromEnv(&c.CertFile, "tls-cert", "", "", "client certificate `file`, for mutual TLS")
	fromEnv(&c.KeyFile, "tls-key", "", "", "that certificate's key `file`")
	fromEnv(&c.ServerName, "tls-server-name", "", "", "the `name` to expect in the server's certificate")
	fromEnv(&c.TokenFile, "token-file", "", "", "`file` that holds a bearer token")
	flags.BoolVar(&c.PlaintextToken, "plaintext-token", a.getenv("TOPOPLACE_PLAINTEXT_TOKEN") == "true",
		"send the token to another machine even without TLS ($TOPOPLACE_PLAINTEXT_TOKEN)")
	flags.DurationVar(&c.Timeout, "request-timeout", 2*time.Minute, "how long to wait for each answer; 0 is for ever")
}

// Client returns the connection to the server. It is closed when the command ends.
func (a *app) Client() (*client.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	c, err := client.Dial(a.connection)
	if errors.Is(err, client.ErrPlaintextToken) {
		return nil, usageErrorf("%w: give --tls-ca or an https:// address, or allow it with --plaintext-token", err)
	}
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	a.client = c
	return c, nil
}

func (a *app) close() {
	if a.client != nil {
		_ = a.client.Close() // The command's outcome is already settled.
	}
}

// online adapts a command's body that needs the server, for use as RunE.
func (a *app) online(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.Client()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// Namespace returns the namespace that the command works in.
func (a *app) Namespace() string { return cmp.Or(a.namespace, "default") }

// printf writes for people on standard output. Control characters other than
// newlines and tabs are made harmless; pass names through printable too.
func (a *app) printf(format string, args ...any) {
	fmt.Fprint(a.stdout, printableLines(fmt.Sprintf(format, args...)))
}

// notef writes a remark on standard error, where it stays out of pipes.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, printableLines(fmt.Sprintf(format, args...)))
}

// warn writes each warning on standard error.
func (a *app) warn(warnings ...string) {
	for _, warning := range warnings {
		a.notef("Warning: %s", printable(warning))
	}
}

// open opens a file, or standard input for "-".
func (a *app) open(path string) (io.ReadCloser, error) {
	if path != "-" {
		return os.Open(path)
	}
	// A read of standard input cannot be cancelled, but one of a pipe can.
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, a.stdin)
		w.CloseWithError(err)
	}()
	context.AfterFunc(a.lifetime, func() { w.CloseWithError(a.lifetime.Err()) })
	return r, nil
}

// readFile reads a file, or standard input for "-", of at most limit bytes.
func (a *app) readFile(path string, limit int64) ([]byte, error) {
	file, err := a.open(path)
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	if int64(len(content)) > limit {
		return nil, usageErrorf("%s is over the limit of %d bytes", fileLabel(path), limit)
	}
	return content, nil
}

func fileLabel(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// isTerminal reports whether a person is likely to be watching w.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
