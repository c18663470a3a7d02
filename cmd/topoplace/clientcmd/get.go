package clientcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// getter holds the flags of get.
type getter struct {
	*cli.App
	format                              *output.Format
	selector, node, source              string
	allNamespaces, ended, waiting, full bool
	withoutHeadings                     bool
	columns                             output.LabelColumns
	revision                            int64
	since                               cli.PastTime
}

// flagKinds says which kinds each flag applies to. Any other use is refused, not ignored.
var flagKinds = []struct {
	flag  string
	kinds []objectKind
	// listOnly flags filter a list, and mean nothing beside names.
	listOnly bool
}{
	{"selector", []objectKind{kindNode, kindReservation}, true},
	{"node", []objectKind{kindReservation}, true},
	{"source", []objectKind{kindReservation}, true},
	{"ended", []objectKind{kindReservation}, false},
	{"since", []objectKind{kindReservation}, true},
	{"waiting", []objectKind{kindReservation}, false},
	{"revision", []objectKind{kindNode}, false},
	{"full", []objectKind{kindNode}, false},
}

// Get returns the command "topoplace get".
func Get(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get (nodes | reservations | quotas) [NAME...]",
		Short: "List nodes, reservations or quotas",
		Example: `  topoplace get nodes -l 'rack in (r1,r2)' -L rack
  topoplace get node gpu-7 --revision 42 -o yaml
  topoplace get reservations -A --node gpu-7
  topoplace get reservations --ended --since 7d`,
		ValidArgsFunction: completeKindAndNames(a, "nodes", "reservations", "quotas"),
	}
	g := getter{App: a, format: cli.AddOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVarP(&g.selector, "selector", "l", "", "only those that match this label `selector`")
	flags.BoolVarP(&g.allNamespaces, "all-namespaces", "A", false, "list the reservations of every namespace")
	flags.StringVar(&g.node, "node", "", "only reservations with a member on the node of this `name`")
	flags.StringVar(&g.source, "source", "", "only reservations that this `source` manages, such as run or slurm")
	flags.BoolVar(&g.ended, "ended", false, "also list the reservations that have ended, as far back as history is kept")
	flags.Var(&g.since, "since", "as --ended, but only those that ended since a `time`: 36h, 7d, 2026-11-01 or RFC 3339")
	flags.BoolVar(&g.waiting, "waiting", false, "also list the requests that wait for room")
	flags.Int64Var(&g.revision, "revision", 0, "read the named nodes as they were at this `revision`")
	flags.BoolVar(&g.full, "full", false, "with -o json or yaml, list each node's hardware and members too")
	flags.BoolVar(&g.columns.All, "show-labels", false, "add a column of all labels")
	flags.StringSliceVarP(&g.columns.Keys, "label-columns", "L", nil, "add a column for the label of each of these `keys`")
	flags.BoolVar(&g.withoutHeadings, "no-headers", false, "leave out the headings")
	cli.CompleteFlagWith(cmd, "node", a.CompleteNodes)

	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, names, err := parseKindAndNames(args)
		if err != nil {
			return err
		}
		for _, rule := range flagKinds {
			if flags.Changed(rule.flag) && !slices.Contains(rule.kinds, kind) {
				return cli.UsageErrorf("--%s does not apply to %ss", rule.flag, kind)
			}
			if flags.Changed(rule.flag) && rule.listOnly && len(names) > 0 {
				return cli.UsageErrorf("--%s cannot be combined with names", rule.flag)
			}
		}
		switch kind {
		case kindNode:
			return g.nodes(ctx, c, names)
		case kindReservation:
			return g.reservations(ctx, c, names)
		default:
			return g.quotas(ctx, c, names)
		}
	})
	return cmd
}

func (g *getter) nodes(ctx context.Context, c *client.Client, names []string) error {
	if g.revision != 0 && len(names) == 0 {
		return cli.UsageErrorf("--revision needs the name of a node")
	}
	list := &pb.ListNodesResponse{}
	failed := cli.ForEach(ctx, g.App, names, func(name string) error {
		node, err := c.GetNode(ctx, &pb.GetNodeRequest{Name: name, Revision: g.revision})
		if err == nil {
			list.Nodes = append(list.Nodes, node)
		}
		return err
	})
	if len(names) == 0 {
		var err error
		list, err = c.AllNodes(ctx, &pb.ListNodesRequest{LabelSelector: g.selector, Full: g.full})
		if err != nil {
			return err
		}
	}
	none := "No nodes. Add some with 'topoplace agent' or 'topoplace import'."
	if g.selector != "" {
		none = "No nodes match."
	}
	return cmp.Or(printFound(g, names, list, list.GetNodes(), g.columns.NodeTable(list.GetNodes()), none), failed)
}

func (g *getter) reservations(ctx context.Context, c *client.Client, names []string) error {
	if g.allNamespaces && len(names) > 0 {
		return cli.UsageErrorf("-A cannot be combined with names; write NAMESPACE/NAME")
	}
	list := &pb.ListReservationsResponse{}
	failed := cli.ForEach(ctx, g.App, names, func(name string) error {
		r, err := getReservation(ctx, g.App, c, name)
		if err == nil {
			list.Reservations = append(list.Reservations, r)
		}
		return err
	})
	namespace, none := g.Namespace(), "No reservations found in namespace "+g.Namespace()+"."
	if g.allNamespaces {
		namespace, none = "", "No reservations found."
	}
	if len(names) == 0 {
		request := &pb.ListReservationsRequest{
			Namespace: namespace, LabelSelector: g.selector, Node: g.node, Source: g.source, IncludeWaiting: g.waiting,
		}
		if g.ended || !g.since.IsZero() {
			request.EndedSince = timestamppb.New(g.since.Time)
		}
		var err error
		list, err = c.AllReservations(ctx, request)
		if err != nil {
			return err
		}
		noteKeptSince(g.App, list)
		// The server lists those that have ended last, in the order in which they ended.
		slices.SortStableFunc(list.Reservations, func(a, b *pb.Reservation) int {
			return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), cmp.Compare(a.Revision, b.Revision))
		})
	}
	return cmp.Or(printFound(g, names, list, list.GetReservations(), g.columns.ReservationTable(list.GetReservations(), namespace), none), failed)
}

func noteKeptSince(a *cli.App, list *pb.ListReservationsResponse) {
	if since := list.GetKeptSince(); since != nil {
		a.Notef("Reservations that ended before %s are no longer kept.", output.LocalTime(since))
	}
}

func getReservation(ctx context.Context, a *cli.App, c *client.Client, name string) (*pb.Reservation, error) {
	ref := parseReservationRef(name, a.Namespace())
	return c.GetReservation(ctx, &pb.GetReservationRequest{Namespace: ref.GetNamespace(), Name: ref.GetName()})
}

func (g *getter) quotas(ctx context.Context, c *client.Client, names []string) error {
	list, err := c.ListQuotas(ctx, &pb.ListQuotasRequest{})
	if err != nil {
		return err
	}
	all := list.GetQuotas()
	if len(names) > 0 {
		list.Quotas = nil
	} else if g.GivenNamespace != "" && !g.allNamespaces {
		list.Quotas = slices.DeleteFunc(all, func(q *pb.Quota) bool { return q.GetNamespace() != g.GivenNamespace })
		if len(list.Quotas) == 0 && strings.Contains(g.GivenNamespace, ",") {
			return cli.UsageErrorf("-n takes one namespace, not a list; name several as in 'topoplace get quotas a b'")
		}
	}
	failed := cli.ForEach(ctx, g.App, names, func(name string) error {
		i := slices.IndexFunc(all, func(q *pb.Quota) bool { return q.GetNamespace() == name })
		if i < 0 {
			return fmt.Errorf("namespace %q has no quota", name)
		}
		list.Quotas = append(list.Quotas, all[i])
		return nil
	})
	return cmp.Or(printFound(g, names, list, list.GetQuotas(), output.QuotaTable(list.GetQuotas()...), "No quotas found."), failed)
}

// printFound prints the object itself where one was named, and otherwise the list.
func printFound[T proto.Message](g *getter, names []string, list proto.Message, found []T, t *output.Table, none string) error {
	if len(names) > 0 && len(found) == 0 {
		return nil
	}
	if len(names) == 1 {
		list = found[0]
	}
	return g.Print(*g.format, list, func() {
		if len(found) == 0 {
			g.Notef("%s", none)
			return
		}
		t.Headless = g.withoutHeadings
		t.Write(g.Stdout)
	})
}
