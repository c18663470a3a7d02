package clientcmd

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// Watch returns the command "topoplace watch".
func Watch(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [nodes] [reservations] [quotas]",
		Short: "Print changes as they happen",
		Long: `Print changes as they happen, in every namespace unless -n names one. If the
connection breaks, the watch resumes where it was: no change is lost or repeated.
With -o json each change is one line.`,
		Example: `  topoplace watch
  topoplace watch reservations -n research -l team=vision -o json
  topoplace watch nodes --from-revision 1200`,
		ValidArgs: []string{"nodes", "reservations", "quotas"},
	}
	request := &pb.WatchRequest{}
	w := watcher{App: a, format: cli.AddOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVarP(&request.LabelSelector, "selector", "l", "", "only nodes and reservations that match this label `selector`")
	from := flags.Int64("from-revision", 0, "start with the changes after this `revision` (default: now)")
	flags.StringVar(&request.Epoch, "epoch", "", "refuse if the store's `epoch` is another, as after a restore")
	flags.BoolVar(&request.IncludeWaiting, "waiting", false, "also show the requests that wait for room")
	everywhere := flags.BoolP("all-namespaces", "A", false, "watch every namespace, whatever -n and the environment say")
	flags.IntVar(&w.limit, "limit", 0, "stop after this `number` of changes")

	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		kinds, err := parseEach(strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' }), parseKind)
		if err != nil {
			return err
		}
		request.Kinds = convert.Map(kinds, func(kind objectKind) string { return string(kind) })
		if flags.Changed("from-revision") {
			request.FromRevision = from
		}
		if !*everywhere {
			request.Namespace = a.GivenNamespace
		}
		// An interrupt is the ordinary way to end a watch.
		if err := c.Follow(ctx, request, w.handle, w.interrupted); ctx.Err() == nil && !errors.Is(err, errSeenEnough) {
			return err
		}
		return nil
	})
	return cmd
}

var errSeenEnough = errors.New("the limit of changes is reached")

// watcher prints a stream of events.
type watcher struct {
	*cli.App
	format       *output.Format
	limit, shown int
	// broken is set from an interruption until the next event or bookmark.
	broken bool
}

func (w *watcher) interrupted(err error) {
	if w.broken {
		return
	}
	w.broken = true
	cause := "the server ended the stream"
	if !errors.Is(err, io.EOF) {
		cause, _, _ = strings.Cut(w.Explain(err), "\n")
	}
	w.Notef("The watch broke off (%s). Trying again.", cause)
}

func (w *watcher) handle(event *pb.Event) error {
	if w.broken {
		w.broken = false
		w.Notef("Watching again.")
	}
	if event.GetObject() == nil {
		return nil
	}
	if err := w.PrintEvent(*w.format, event, w.shown == 0); err != nil {
		return err
	}
	w.shown++
	if w.shown == w.limit {
		return errSeenEnough
	}
	return nil
}
