package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	versionsPerPage  = 10
	mostVersionPages = 100
	nodeEventsShown  = 8
)

type nodeDetail struct {
	name string
	// NodeState is nil for a node that has been deleted.
	*fleet.NodeState
	picture picture
	// snap is nil in a view of the past.
	snap *ledger.Snapshot
	here address
	// past is the revision shown, or zero for now. at is the time that led to it, if any.
	past int64
	at   time.Time
	// membersCompacted is set where that revision's members are no longer kept.
	membersCompacted bool
	versions         history.Page[history.NodeVersion]
	// comparison has the changes between two revisions, where from is not zero.
	from, to   int64
	comparison []history.NodeChange
	// events are the latest of the node's reservations, newest first.
	events []history.Event
}

func (d *Dashboard) nodePage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	ctx := r.Context()
	v := &nodeDetail{name: r.PathValue("name"), here: addressOf(r.URL)}
	for _, read := range []func(context.Context, *nodeDetail) error{d.readMoment, d.readVersions, d.readComparison} {
		if err := read(ctx, v); err != nil {
			return page{}, err
		}
	}
	events, err := d.config.Backend.NodeEvents(ctx, v.name, history.PageRequest{Size: nodeEventsShown})
	if err != nil {
		return page{}, err
	}
	v.events = events.Items
	slices.Reverse(v.events)
	p := page{title: v.name, body: nodeView(v), static: v.past != 0}
	node, err := d.config.Backend.GetNode(ctx, v.name, v.past)
	if ledger.ReasonOf(err) == ledger.ReasonNotFound {
		p.body, p.status = absentNodeView(v), http.StatusNotFound
		return p, nil
	} else if err != nil {
		return page{}, err
	}
	v.NodeState, v.membersCompacted = node.NodeState, node.MembersCompacted
	v.picture = newPicture(node.NodeState, snap.Mix, v.here.get("owner"), v.here)
	if v.past == 0 {
		v.picture.kept, v.snap = d.earmarks(snap)[v.name], snap
	}
	return p, nil
}

// timeLayouts are what a browser's date and time field sends, and RFC 3339.
var timeLayouts = []string{"2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339}

// readMoment reads the parameter "at", or else "revision".
func (d *Dashboard) readMoment(ctx context.Context, v *nodeDetail) (err error) {
	text := v.here.get("at")
	if text == "" {
		v.past, err = v.here.revision("revision")
		return err
	}
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			v.at = at
			v.past, err = d.config.Backend.RevisionAt(ctx, at)
			return err
		}
	}
	return fleet.Invalid("at", "%q is not a time such as 2030-01-31T23:00", text)
}

// momentWords gives "at revision 7".
func (v *nodeDetail) momentWords() string {
	if v.at.IsZero() {
		return fmt.Sprint("at revision ", v.past)
	}
	return fmt.Sprintf("at %s, which is revision %d", timestamp(v.at), v.past)
}

// onlyReports is set where the versions leave out cordons, labels and the like.
func (v *nodeDetail) onlyReports() bool { return v.here.get("only") == "reports" }

// readVersions reads on past the versions that are left out, within a bound.
func (d *Dashboard) readVersions(ctx context.Context, v *nodeDetail) error {
	v.versions.NextToken = v.here.get("versions")
	for range mostVersionPages {
		next, err := d.config.Backend.NodeVersions(ctx, v.name, history.PageRequest{Size: versionsPerPage, Token: v.versions.NextToken})
		if err != nil {
			return err
		}
		next.Items = slices.DeleteFunc(next.Items, func(version history.NodeVersion) bool { return v.onlyReports() && !version.Reported })
		v.versions.Items, v.versions.NextToken = append(v.versions.Items, next.Items...), next.NextToken
		if next.NextToken == "" || len(v.versions.Items) >= versionsPerPage {
			break
		}
	}
	return nil
}

func (d *Dashboard) readComparison(ctx context.Context, v *nodeDetail) error {
	from, errFrom := v.here.revision("from")
	to, errTo := v.here.revision("to")
	err := cmp.Or(errFrom, errTo)
	if err == nil && from != 0 {
		v.from, v.to = from, to
		v.comparison, err = d.config.Backend.CompareNode(ctx, v.name, from, to)
	}
	return err
}

// difference cuts two texts into the words that they start with, those that differ, and those that they end with.
func difference(before, after string) (start, removed, added, end string) {
	a, b := strings.SplitAfter(before, " "), strings.SplitAfter(after, " ")
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		start, a, b = start+a[0], a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		end, a, b = a[len(a)-1]+end, a[:len(a)-1], b[:len(b)-1]
	}
	return start, strings.Join(a, ""), strings.Join(b, ""), end
}

func kindWords(n *fleet.Node) string {
	switch {
	case n.Steerable:
		return "Direct"
	case n.Kubelet != nil:
		return "Kubelet: " + n.Kubelet.Topology
	case n.Zones != nil:
		return "Totals per NUMA node"
	}
	return "Totals only"
}

// hardwareWords gives "2 sockets · 2 NUMA nodes · 64 cores".
func hardwareWords(n *fleet.Node) string {
	m := n.Machine
	if m == nil {
		return amounts(n.Supply.Totals)
	}
	parts := []string{m.CPUModel, counted(len(m.Sockets), "socket"), counted(len(m.NUMANodes), "NUMA node"), counted(len(m.Cores), "core")}
	for _, pool := range m.Pools {
		parts = append(parts, amount(pool.Resource, int64(len(pool.Devices))*fleet.Whole))
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " · ")
}

// fact is one line of a description.
type fact struct{ name, value string }

func known(facts ...fact) []fact {
	return slices.DeleteFunc(facts, func(f fact) bool { return f.value == "" })
}

func nodeFacts(n *fleet.NodeState) []fact {
	var facts []fact
	if r := n.Report; r != nil {
		facts = known(
			fact{"Kept for the system", n.Machine.Online.Difference(n.Supply.CPUs).String()},
			fact{"Isolated CPUs", n.Machine.Isolated.String()},
			fact{"Offline CPUs", n.Machine.Offline.String()},
			fact{"Heartbeat", heartbeatWords(r.Interval)},
			fact{"Boot", r.BootID},
		)
	}
	if n.Kubelet != nil {
		k := n.Report.Kubelet
		facts = append(facts,
			fact{"Topology Manager", n.Kubelet.Topology + ", " + n.Kubelet.Scope + " scope"},
			fact{"CPU Manager", cmp.Or(k.CPUManagerPolicy, "none")},
			fact{"Memory Manager", cmp.Or(k.MemoryManagerPolicy, "None")},
		)
		facts = append(facts, known(fact{"Not modelled", strings.Join(k.Unmodelled, ", ")})...)
	}
	if n.Supply.MaxPods != fleet.NoPodLimit {
		facts = append(facts, fact{"Pods", fmt.Sprintf("%d of %d", len(n.Members), n.Supply.MaxPods)})
	}
	if n.Cluster != nil {
		facts = append(facts, known(fact{"Cluster", n.Cluster.Manager})...)
	}
	if n.Report != nil {
		for _, warning := range n.Report.Warnings {
			facts = append(facts, fact{"Discovery", warning})
		}
	}
	return facts
}

func heartbeatWords(interval time.Duration) string {
	if interval == 0 {
		return "none, so it never goes stale"
	}
	return "every " + interval.String()
}

// useRow is one line of a node's table of use.
type useRow struct {
	name string
	capacity.Part
	// inner marks a NUMA node below its socket.
	inner bool
}

// useRows lists each socket with its NUMA nodes, and then the whole node.
func useRows(u *capacity.NodeUse) []useRow {
	var rows []useRow
	var listed fleet.CellMask
	numa := func(cell int, inner bool) {
		if part := u.NUMANodes[cell]; len(part.Uses) > 0 {
			rows = append(rows, useRow{"NUMA " + strconv.Itoa(part.ID), part, inner})
		}
	}
	for i, socket := range u.Sockets {
		cells := u.Node.Machine.Sockets[i].Cells & u.Node.Machine.HomedCells()
		listed |= cells
		rows = append(rows, useRow{name: "Socket " + strconv.Itoa(socket.ID), Part: socket})
		if cells.Len() == 1 {
			rows[len(rows)-1].name += " · NUMA " + strconv.Itoa(u.NUMANodes[cells.First()].ID)
			continue
		}
		for cell := range cells.All() {
			numa(cell, true)
		}
	}
	for cell := range u.NUMANodes {
		if !listed.Has(cell) {
			numa(cell, false)
		}
	}
	if len(rows) == 1 {
		return rows
	}
	return append(rows, useRow{name: "Whole node", Part: capacity.Part{Uses: u.Total}})
}

// evictionOf returns why a member is asked to leave, or nil.
func (v *nodeDetail) evictionOf(m *fleet.Member) *fleet.Eviction {
	if v.snap != nil {
		if r := v.snap.Reservation(m.Owner); r != nil && r.Eviction != nil && (r.MustLeave() || slices.Contains(r.Eviction.Members, fleet.RankOf(m))) {
			return r.Eviction
		}
	}
	return nil
}

// memberState picks the badge for a member that is not simply running.
func memberState(m *fleet.Member) (tone, text string) {
	switch {
	case len(m.Degraded) > 0:
		return "bad", "Degraded"
	case m.Spare():
		return "", "Spare"
	case m.Held:
		return "warn", "Held"
	case m.Terminating:
		return "", "Terminating"
	case m.Shape().Reclaimable:
		return "good", "Reclaimable"
	case m.Origin == fleet.Predicted:
		return "", "Predicted"
	}
	return "", ""
}

func memberMemory(m *fleet.Member) string {
	if bytes := m.Shape().Peak.Renamed(fleet.Ordinary).Get(fleet.ResourceMemory); bytes > 0 {
		return quantity(fleet.ResourceMemory, bytes)
	}
	return ""
}

// memberDevices gives ids where they are known, and otherwise amounts.
func memberDevices(m *fleet.Member) string {
	if grants := devicesOf(m); len(grants) > 0 {
		return deviceList(grants)
	}
	devices := slices.DeleteFunc(slices.Clone(m.Shape().Peak), func(a fleet.Amount) bool { return !fleet.IsExtended(a.Resource) })
	if len(devices) == 0 {
		return ""
	}
	return amounts(devices)
}
