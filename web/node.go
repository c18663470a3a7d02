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
	versionsPerPage = 10
	nodeEventsShown = 8
)

type nodeDetail struct {
	*fleet.NodeState
	picture picture
	here    address
	// past is the revision shown, or zero for now.
	past int64
	// forgotten is set where that revision's members are no longer kept.
	forgotten bool
	versions  history.Page[history.NodeVersion]
	// events are the latest of the node's reservations, newest first.
	events []history.Event
}

func (d *Dashboard) nodePage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	ctx, name := r.Context(), r.PathValue("name")
	v := nodeDetail{here: addressOf(r.URL)}
	var err error
	if v.past, err = d.revisionAsked(ctx, v.here); err != nil {
		return page{}, err
	}
	node, err := d.config.Backend.GetNode(ctx, name, v.past)
	if err != nil {
		return page{}, err
	}
	v.versions, err = d.config.Backend.NodeVersions(ctx, name, history.PageRequest{Size: versionsPerPage, Token: v.here.get("versions")})
	if err != nil {
		return page{}, err
	}
	events, err := d.config.Backend.NodeEvents(ctx, name, history.PageRequest{Size: nodeEventsShown})
	if err != nil {
		return page{}, err
	}
	v.events = events.Items
	slices.Reverse(v.events)
	v.NodeState, v.forgotten = node.NodeState, node.MembersCompacted
	v.picture = newPicture(node.NodeState, snap.Mix, v.here.get("owner"), v.here)
	return page{title: name, section: mapSection, body: nodeView(v), static: v.past != 0}, nil
}

// timeLayouts are what a browser's date and time field sends, and RFC 3339.
var timeLayouts = []string{"2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339}

// revisionAsked reads "revision" or "at" from an address. Zero is now.
func (d *Dashboard) revisionAsked(ctx context.Context, here address) (int64, error) {
	if text := strings.TrimSpace(here.get("revision")); text != "" {
		revision, err := strconv.ParseInt(text, 10, 64)
		if err != nil || revision < 1 {
			return 0, fleet.Invalid("revision", "%q is not a number from 1 up", text)
		}
		return revision, nil
	}
	text := here.get("at")
	if text == "" {
		return 0, nil
	}
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return d.config.Backend.RevisionAt(ctx, at)
		}
	}
	return 0, fleet.Invalid("at", "%q is not a time such as 2030-01-31T23:00", text)
}

func (v nodeDetail) atRevision(revision int64) string {
	return nodeAddress(v.Name).with("revision", strconv.FormatInt(revision, 10)).String()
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

// memberState picks the badge for a member that is not simply running.
func memberState(m *fleet.Member) (tone, text string) {
	switch {
	case len(m.Degraded) > 0:
		return "bad", "Degraded"
	case m.Held:
		return "warn", "Held"
	case m.Terminating:
		return "", "Terminating"
	case m.Origin == fleet.Predicted:
		return "", "Predicted"
	}
	return "", ""
}

func memberMemory(m *fleet.Member) string {
	if bytes := m.Shape().Peak.Get(fleet.ResourceMemory); bytes > 0 {
		return quantity(fleet.ResourceMemory, bytes)
	}
	return ""
}

// memberDevices gives ids where they are known, and otherwise amounts.
func memberDevices(m *fleet.Member) string {
	if len(m.Devices) > 0 {
		return deviceList(m.Devices)
	}
	devices := slices.DeleteFunc(slices.Clone(m.Shape().Peak), func(a fleet.Amount) bool { return !fleet.IsExtended(a.Resource) })
	if len(devices) == 0 {
		return ""
	}
	return amounts(devices)
}
