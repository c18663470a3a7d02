package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

func init() { register(newGetCommand) }

// getter holds the flags of get.
type getter struct {
	*app
	format                      *outputFormat
	selector, node, source      string
	allNamespaces, ended, full  bool
	showLabels, withoutHeadings bool
	labelColumns                []string
	revision                    int64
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
	{"revision", []objectKind{kindNode}, false},
	{"full", []objectKind{kindNode}, false},
}

func newGetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get (nodes | reservations | quotas) [NAME...]",
		Short: "List nodes, reservations or quotas",
		Example: `  topoplace get nodes -l 'rack in (r1,r2)' -L rack
  topoplace get node gpu-7 --revision 42 -o yaml
  topoplace get reservations -A --node gpu-7`,
		ValidArgsFunction: a.completeKindAndNames("nodes", "reservations", "quotas"),
	}
	g := getter{app: a, format: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVarP(&g.selector, "selector", "l", "", "only those that match this label `selector`")
	flags.BoolVarP(&g.allNamespaces, "all-namespaces", "A", false, "list the reservations of every namespace")
	flags.StringVar(&g.node, "node", "", "only reservations with a member on the node of this `name`")
	flags.StringVar(&g.source, "source", "", "only reservations that this `source` manages, such as run or slurm")
	flags.BoolVar(&g.ended, "ended", false, "also list reservations that ended recently")
	flags.Int64Var(&g.revision, "revision", 0, "read the named nodes as they were at this `revision`")
	flags.BoolVar(&g.full, "full", false, "with -o json or yaml, list each node's hardware and members too")
	flags.BoolVar(&g.showLabels, "show-labels", false, "add a column of all labels")
	flags.StringSliceVarP(&g.labelColumns, "label-columns", "L", nil, "add a column for the label of each of these `keys`")
	flags.BoolVar(&g.withoutHeadings, "no-headers", false, "leave out the headings")
	completeFlagWith(cmd, "node", a.completeNodes)

	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, names, err := parseKindAndNames(args)
		if err != nil {
			return err
		}
		for _, rule := range flagKinds {
			if flags.Changed(rule.flag) && !slices.Contains(rule.kinds, kind) {
				return usageErrorf("--%s does not apply to %ss", rule.flag, kind)
			}
			if flags.Changed(rule.flag) && rule.listOnly && len(names) > 0 {
				return usageErrorf("--%s cannot be combined with names", rule.flag)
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
		return usageErrorf("--revision needs the name of a node")
	}
	list := &pb.ListNodesResponse{}
	failed := forEach(ctx, g.app, names, func(name string) error {
		node, err := c.GetNode(ctx, &pb.GetNodeRequest{Name: name, Revision: g.revision})
		if err == nil {
			list.Nodes = append(list.Nodes, node)
		}
		return err
	})
	if len(names) == 0 {
		var err error
		if list, err = c.AllNodes(ctx, &pb.ListNodesRequest{LabelSelector: g.selector, Full: g.full}); err != nil {
			return err
		}
	}
	t := g.newTable("NAME", "STATUS", "KIND", "CPU-FREE", "MEMORY-FREE", "DEVICES-FREE", "NUMA", "MEMBERS", "TAINTS")
	for _, n := range list.GetNodes() {
		free, all := n.GetFree(), n.GetAllocatable()
		numa := ""
		if len(n.GetNuma()) > 0 {
			numa = decimal(len(n.GetNuma()))
		}
		g.row(t, n.GetLabels(), n.GetName(), nodeCondition(n), n.GetKind(), outOf(fleet.ResourceCPU, free, all), outOf(fleet.ResourceMemory, free, all),
			extendedOutOf(free, all), numa, decimal(n.GetMemberCount()), joinEach(n.GetTaints(), ",", taintWord))
	}
	none := "No nodes. Add some with 'topoplace agent' or 'topoplace import'."
	if g.selector != "" {
		none = "No nodes match."
	}
	return cmp.Or(printFound(g, names, list, list.GetNodes(), t.dropEmpty("DEVICES-FREE", "NUMA", "TAINTS"), none), failed)
}

func (g *getter) reservations(ctx context.Context, c *client.Client, names []string) error {
	if g.allNamespaces && len(names) > 0 {
		return usageErrorf("-A cannot be combined with names; write NAMESPACE/NAME")
	}
	list := &pb.ListReservationsResponse{}
	failed := forEach(ctx, g.app, names, func(name string) error {
		r, err := g.getReservation(ctx, c, name)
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
		request := &pb.ListReservationsRequest{Namespace: namespace, LabelSelector: g.selector, Node: g.node, Source: g.source, IncludeEnded: g.ended}
		var err error
		if list, err = c.AllReservations(ctx, request); err != nil {
			return err
		}
	}
	t := g.newTable("NAMESPACE", "NAME", "STATE", "MEMBERS", "NODES", "EXPIRES", "SOURCE", "AGE")
	for _, r := range list.GetReservations() {
		shown := r.GetNamespace()
		if shown == namespace {
			shown = ""
		}
		g.row(t, reservationLabels(r), shown, r.GetName(), reservationCondition(r), decimal(len(r.GetMembers())), nodeList(r.GetMembers()),
			holdLeft(r), r.GetSource(), ageOf(r.GetCreateTime()))
	}
	return cmp.Or(printFound(g, names, list, list.GetReservations(), t.dropEmpty("NAMESPACE", "EXPIRES", "SOURCE"), none), failed)
}

func (a *app) getReservation(ctx context.Context, c *client.Client, name string) (*pb.Reservation, error) {
	ref := parseReservationRef(name, a.Namespace())
	return c.GetReservation(ctx, &pb.GetReservationRequest{Namespace: ref.GetNamespace(), Name: ref.GetName()})
}

func holdLeft(r *pb.Reservation) string {
	if r.GetState() != "held" {
		return ""
	}
	return timeLeft(r.GetExpireTime())
}

// reservationLabels are those that a selector sees: the groups', and over them the reservation's own.
func reservationLabels(r *pb.Reservation) map[string]string {
	labels := map[string]string{}
	for _, group := range r.GetWorkload().GetGroups() {
		maps.Copy(labels, group.GetLabels())
	}
	maps.Copy(labels, r.GetLabels())
	return labels
}

func (g *getter) quotas(ctx context.Context, c *client.Client, names []string) error {
	list, err := c.ListQuotas(ctx, &pb.ListQuotasRequest{})
	if err != nil {
		return err
	}
	all := list.GetQuotas()
	if len(names) > 0 {
		list.Quotas = nil
	} else if g.namespace != "" && !g.allNamespaces {
		list.Quotas = slices.DeleteFunc(all, func(q *pb.Quota) bool { return q.GetNamespace() != g.namespace })
	}
	failed := forEach(ctx, g.app, names, func(name string) error {
		i := slices.IndexFunc(all, func(q *pb.Quota) bool { return q.GetNamespace() == name })
		if i < 0 {
			return fmt.Errorf("namespace %q has no quota", name)
		}
		list.Quotas = append(list.Quotas, all[i])
		return nil
	})
	return cmp.Or(printFound(g, names, list, list.GetQuotas(), quotaTable(list.GetQuotas()...), "No quotas found."), failed)
}

// newTable adds the label columns that were asked for.
func (g *getter) newTable(headings ...string) *table {
	for _, key := range g.labelColumns {
		headings = append(headings, printable(strings.ToUpper(key[strings.LastIndex(key, "/")+1:])))
	}
	if g.showLabels {
		headings = append(headings, "LABELS")
	}
	return newTable(headings...)
}

func (g *getter) row(t *table, labels map[string]string, cells ...string) {
	for _, key := range g.labelColumns {
		cells = append(cells, labels[key])
	}
	if g.showLabels {
		cells = append(cells, strings.Join(pairWords(labels), ","))
	}
	t.row(cells...)
}

// printFound prints the object itself where one was named, and otherwise the list.
func printFound[T proto.Message](g *getter, names []string, list proto.Message, found []T, t *table, none string) error {
	if len(names) > 0 && len(found) == 0 {
		return nil
	}
	if len(names) == 1 {
		list = found[0]
	}
	return g.print(*g.format, list, func() {
		if len(found) == 0 {
			g.notef("%s", none)
			return
		}
		t.headless = g.withoutHeadings
		t.write(g.stdout)
	})
}
