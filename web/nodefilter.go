package web

import (
	"net/http"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

// nodeFilter is the nodes that an address picks, on the map and in the table alike.
type nodeFilter struct {
	here      address
	earmarks  earmarks
	fleetSize int
	nodes     []*capacity.NodeUse
	// problem says why the filters cannot be applied.
	problem string
}

var (
	nodeFilterParameters = []string{"q", "labels", "state", "from", "to", "earmark"}
	nodeStates           = []option{
		{"", "All"}, {"attention", "Needing attention"}, {"cordoned", "Cordoned"}, {"drained", "With a drain"},
		{"earmarked", "Earmarked"}, {"kubelet", "Kubelet"}, {"direct", "Direct"},
	}
)

func newNodeFilter(all []*capacity.NodeUse, here address, kept earmarks) nodeFilter {
	f := nodeFilter{here: here, earmarks: kept, fleetSize: len(all)}
	selector, err := convert.ParseSelector(here.get("labels"))
	if err != nil {
		f.problem = err.Error()
		return f
	}
	search, state := strings.ToLower(strings.TrimSpace(here.get("q"))), here.get("state")
	from, to, owner := here.get("from"), here.get("to"), here.get("earmark")
	isOwner := func(e earmark) bool { return e.owner == owner }
	for _, use := range all {
		n := use.Node
		inRange := n.Name >= from && (to == "" || n.Name <= to)
		if inRange && (owner == "" || slices.ContainsFunc(kept[n.Name], isOwner)) && selector.Matches(n.Labels) && f.inState(n, state) && f.mentions(n, search) {
			f.nodes = append(f.nodes, use)
		}
	}
	return f
}

func (f nodeFilter) inState(n *fleet.NodeState, state string) bool {
	switch state {
	case "":
		return true
	case "attention":
		return len(capacity.Problems(n.Node)) > 0
	case "cordoned":
		return n.Cordoned
	case "drained":
		return n.Operator.Drain != nil
	case "earmarked":
		return len(f.earmarks[n.Name]) > 0
	case "kubelet":
		return n.Kubelet != nil
	case "direct":
		return n.Steerable
	}
	return false
}

// mentions looks for lower-case text in a node's name, label values, reservations and earmarks.
func (f nodeFilter) mentions(n *fleet.NodeState, search string) bool {
	if containsFolded(n.Name, search) {
		return true
	}
	for _, value := range n.Labels {
		if containsFolded(value, search) {
			return true
		}
	}
	return slices.ContainsFunc(n.Members, func(m *fleet.Member) bool { return isNamed(m.Owner, search) }) ||
		slices.ContainsFunc(f.earmarks[n.Name], func(e earmark) bool { return e.waiter != nil && isNamed(e.waiter.Key, search) })
}

// isNamed looks for lower-case text in a reservation's name, or with a slash in NAMESPACE/NAME.
func isNamed(key fleet.Key, search string) bool {
	if strings.Contains(search, "/") {
		return containsFolded(key.String(), search)
	}
	return containsFolded(key.Name, search)
}

func containsFolded(text, lower string) bool { return strings.Contains(strings.ToLower(text), lower) }

// status is the page's.
func (f nodeFilter) status() int {
	if f.problem != "" {
		return http.StatusBadRequest
	}
	return http.StatusOK
}

// filtered reports whether the page shows a selection.
func (f nodeFilter) filtered() bool {
	return slices.ContainsFunc(nodeFilterParameters, func(key string) bool { return f.here.get(key) != "" })
}

func (f nodeFilter) unfilteredURL() string {
	all := f.here.with("page", "")
	for _, key := range nodeFilterParameters {
		all = all.with(key, "")
	}
	return all.String()
}

// otherView leads from the map to the table of the same nodes, or back.
func (f nodeFilter) otherView() (text, url string) {
	text, other := "As a table", nodesSection.address()
	if f.here.path == other.path {
		text, other = "As a map", mapSection.address()
	}
	for _, key := range append([]string{"resource"}, nodeFilterParameters...) {
		other = other.with(key, f.here.get(key))
	}
	return text, other.String()
}
