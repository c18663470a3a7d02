package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newWatchCommand) }

func newWatchCommand(a *app) *cobra.Command {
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
	w := watcher{app: a, format: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVarP(&request.LabelSelector, "selector", "l", "", "only nodes and reservations that match this label `selector`")
	from := flags.Int64("from-revision", 0, "start with the changes after this `revision` (default: now)")
	flags.StringVar(&request.Epoch, "epoch", "", "refuse if the store's `epoch` is another, as after a restore")
	everywhere := flags.BoolP("all-namespaces", "A", false, "watch every namespace, whatever -n and the environment say")
	flags.IntVar(&w.limit, "limit", 0, "stop after this `number` of changes")

	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		kinds, err := parseEach(strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' }), parseKind)
		if err != nil {
			return err
		}
		request.Kinds = namesOf(kinds, func(kind objectKind) string { return string(kind) })
		if flags.Changed("from-revision") {
			request.FromRevision = from
		}
		if !*everywhere {
			request.Namespace = a.namespace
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
	*app
	format       *outputFormat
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
		cause, _, _ = strings.Cut(w.explain(err), "\n")
	}
	w.notef("The watch broke off (%s). Trying again.", cause)
}

func (w *watcher) handle(event *pb.Event) error {
	if w.broken {
		w.broken = false
		w.notef("Watching again.")
	}
	if event.GetObject() == nil {
		return nil
	}
	if err := w.show(event); err != nil {
		return err
	}
	if w.shown++; w.shown == w.limit {
		return errSeenEnough
	}
	return nil
}

func (w *watcher) show(event *pb.Event) error {
	switch *w.format {
	case formatJSON:
		text, err := protojson.Marshal(event)
		if err != nil {
			return err
		}
		var line bytes.Buffer
		if err := json.Compact(&line, escapeControls(text)); err != nil {
			return err
		}
		_, err = fmt.Fprintf(w.stdout, "%s\n", line.Bytes())
		return err
	case formatYAML:
		w.printf("---\n")
		return writeMessage(w.stdout, formatYAML, event)
	}
	// A stream cannot be measured first, so its columns have fixed widths.
	const columns = "%-9s %-9s %-12s %-40s %s\n"
	if w.shown == 0 {
		w.printf(columns, "REVISION", "TIME", "EVENT", "OBJECT", "DETAIL")
	}
	object, detail := eventSubject(event)
	w.printf(columns, decimal(event.GetRevision()), event.GetTime().AsTime().Local().Format(time.TimeOnly),
		printable(event.GetCause()), printable(object), printable(detail))
	return nil
}

func eventSubject(event *pb.Event) (object, detail string) {
	if r := event.GetReservation(); r != nil {
		detail = reservationCondition(r) + ", " + counted(len(r.GetMembers()), "member")
		if len(r.GetMembers()) > 0 {
			detail += " on " + nodeList(r.GetMembers())
		}
		return "reservation " + r.GetNamespace() + "/" + r.GetName(), detail
	}
	if n := event.GetNode(); n != nil {
		object, detail = "node "+n.GetName(), nodeCondition(n)
	} else {
		object, detail = "quota "+event.GetQuota().GetNamespace(), strings.Join(pairWords(event.GetQuota().GetHard()), ",")
	}
	if event.GetType() == "deleted" {
		detail = "deleted"
	}
	return object, detail
}
