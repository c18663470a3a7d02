package output

import (
	"maps"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// LabelColumns are the columns to add to a list: one for each of Keys, and with All one of every label.
type LabelColumns struct {
	Keys []string
	All  bool
}

// NodeTable lists nodes with what they have free.
func (c LabelColumns) NodeTable(nodes []*pb.Node) *Table {
	t := c.newTable("NAME", "STATUS", "KIND", "CPU-FREE", "MEMORY-FREE", "DEVICES-FREE", "CPU-LENT", "MEMORY-LENT", "NUMA", "MEMBERS", "TAINTS", "REASON")
	for _, n := range nodes {
		free, all := n.GetFree(), n.GetAllocatable()
		numa := ""
		if len(n.GetNuma()) > 0 {
			numa = Decimal(len(n.GetNuma()))
		}
		c.addRow(t, n.GetLabels(), n.GetName(), nodeCondition(n), n.GetKind(), outOf(fleet.ResourceCPU, free, all), outOf(fleet.ResourceMemory, free, all),
			extendedOutOf(free, all), lentSummary(n, fleet.ResourceCPU), lentSummary(n, fleet.ResourceMemory),
			numa, Decimal(n.GetMemberCount()), JoinEach(n.GetTaints(), ",", taintWord), nodeReason(n))
	}
	return t.DropEmpty("DEVICES-FREE", "CPU-LENT", "MEMORY-LENT", "NUMA", "TAINTS", "REASON")
}

// ReservationTable lists reservations, with the namespaces of those that are not in the given one.
func (c LabelColumns) ReservationTable(reservations []*pb.Reservation, namespace string) *Table {
	t := c.newTable("NAMESPACE", "NAME", "STATE", "MEMBERS", "NODES", "EXPIRES", "SOURCE", "AGE", "ENDED")
	for _, r := range reservations {
		shown := r.GetNamespace()
		if shown == namespace {
			shown = ""
		}
		c.addRow(t, reservationLabels(r), shown, r.GetName(), reservationCondition(r), Decimal(len(r.GetMembers())), nodeList(r.GetMembers()),
			holdLeft(r), r.GetSource(), ageOf(r.GetCreateTime()), LocalTime(r.GetEndTime()))
	}
	return t.DropEmpty("NAMESPACE", "EXPIRES", "SOURCE", "ENDED")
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

// labelHeading is a label's key without its domain.
func labelHeading(key string) string {
	return Printable(strings.ToUpper(key[strings.LastIndex(key, "/")+1:]))
}

// newTable adds the label columns that were asked for.
func (c LabelColumns) newTable(headings ...string) *Table {
	for _, key := range c.Keys {
		headings = append(headings, labelHeading(key))
	}
	if c.All {
		headings = append(headings, "LABELS")
	}
	return NewTable(headings...)
}

func (c LabelColumns) addRow(t *Table, labels map[string]string, cells ...string) {
	for _, key := range c.Keys {
		cells = append(cells, labels[key])
	}
	if c.All {
		cells = append(cells, strings.Join(pairWords(labels), ","))
	}
	t.Row(cells...)
}
