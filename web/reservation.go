package web

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	eventsShown = 50
	// mostNodesSpread bounds the nodes that the picture of a gang names.
	mostNodesSpread = 256
)

type reservationDetail struct {
	*fleet.Reservation
	members memberList
	// events is newest first.
	events []history.Event
}

// memberList is the members of a reservation or of a tried placement.
type memberList struct {
	all, shown []*fleet.Member
	pager      pager
	domains    []domainSpread
	// nodeURL leads to a node as the members have it.
	nodeURL func(node string) string
}

// domainSpread is the members in one domain of the narrowest level.
type domainSpread struct {
	name    string
	members int
	// byNode is nil for a gang too large to name its nodes.
	byNode map[string][]*fleet.Member
}

func (d *Dashboard) reservationPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	key := fleet.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	reservation, err := d.config.Backend.GetReservation(r.Context(), ledger.Ref{Key: key})
	if err != nil {
		return page{}, err
	}
	v := reservationDetail{Reservation: reservation, members: newMemberList(reservation.Members, snap, addressOf(r.URL))}
	v.members.nodeURL = func(node string) string {
		if reservation.Live() {
			return ownerURL(node, key)
		}
		return pastOwnerURL(node, key, heldAt(reservation))
	}
	events, err := d.config.Backend.ReservationHistory(r.Context(), ledger.Ref{Key: key, UID: reservation.UID}, history.PageRequest{Size: eventsShown})
	if err != nil {
		return page{}, err
	}
	v.events = events.Items
	slices.Reverse(v.events)
	return page{title: shortKey(key), section: reservationsSection, body: reservationView(v)}, nil
}

// heldAt returns the latest revision at which this version of a reservation had its place.
func heldAt(r *fleet.Reservation) int64 {
	if r.Live() {
		return r.Revision
	}
	return r.Revision - 1
}

func pastOwnerURL(node string, owner fleet.Key, revision int64) string {
	return nodeAddress(node).with("owner", owner.String()).with("revision", strconv.FormatInt(revision, 10)).String()
}

func newMemberList(members []*fleet.Member, snap *ledger.Snapshot, here address) memberList {
	list := memberList{all: members}
	list.shown, list.pager = pageOf(members, here)
	named := len(nodesOf(members)) <= mostNodesSpread
	domains := map[string]*domainSpread{}
	for _, m := range members {
		name := domainWords(snap.Snapshot.Node(m.Node), snap.Levels)
		if domains[name] == nil {
			domains[name] = &domainSpread{name: name, byNode: map[string][]*fleet.Member{}}
		}
		domains[name].members++
		if named {
			domains[name].byNode[m.Node] = append(domains[name].byNode[m.Node], m)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(domains), compareNaturally) {
		list.domains = append(list.domains, *domains[name])
	}
	return list
}

// domainWords gives "Zone a · rack r1".
func domainWords(n *fleet.NodeState, levels []string) string {
	if n == nil {
		return "No longer in the fleet"
	}
	var parts []string
	for _, key := range levels {
		if value, ok := n.Labels[key]; ok {
			parts = append(parts, path.Base(key)+" "+value)
		}
	}
	if parts == nil {
		return "No topology labels"
	}
	return capitalized(strings.Join(parts, " · "))
}

// caveats lists each of the members' caveats once.
func (l memberList) caveats() []string {
	var all []string
	for _, m := range l.all {
		all = append(all, fleet.ReasonTexts(m.Caveats, nil)...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	return all[:min(len(all), 10)]
}

func reservationFacts(r *fleet.Reservation) []fact {
	facts := []fact{{"Alignment reached", alignmentReached(r.Members...)}}
	facts = append(facts, workloadFacts(r.Workload)...)
	facts = append(facts, fact{"Created", timestamp(r.Created)}, fact{"By", r.Creator}, fact{"Managed by", r.Manager})
	if r.State == fleet.Held {
		facts = append(facts, fact{"Expires", "in " + span(time.Until(r.Expires)) + " unless confirmed or renewed"})
	}
	if !r.Live() {
		facts = append(facts, fact{"Ended", timestamp(r.Ended)})
	}
	for _, key := range slices.Sorted(maps.Keys(r.Annotations)) {
		facts = append(facts, fact{shortened(key, 24), r.Annotations[key]})
	}
	return known(append(facts, fact{"UID", r.UID})...)
}

func workloadFacts(w *fleet.Workload) []fact {
	facts := []fact{{"Kept within", withinWords(w.Within)}}
	for _, g := range w.Groups {
		name := "Each member"
		if len(w.Groups) > 1 {
			name = "Group " + g.Name
		}
		parts := []string{amounts(g.Shape.Peak), g.Shape.QoS.String(), string(g.Shape.Alignment)}
		if within := withinWords(g.Within); within != "" {
			parts = append(parts, "within "+within)
		}
		if g.Slices.Size > 0 {
			parts = append(parts, "slices of "+number(g.Slices.Size)+" per "+g.Slices.TopologyKey)
		}
		if !g.NodeRules.Selector.IsEverything() {
			parts = append(parts, "on "+g.NodeRules.Selector.String())
		}
		facts = append(facts, fact{name, strings.Join(parts, " · ")})
	}
	if w.Priority != 0 {
		facts = append(facts, fact{"Priority", number(int(w.Priority))})
	}
	if w.Unmovable {
		facts = append(facts, fact{"Repacking", "Unmovable"})
	}
	return facts
}

func withinWords(rules []fleet.Within) string {
	parts := make([]string, len(rules))
	for i, within := range rules {
		if parts[i] = "one " + within.TopologyKey; !within.Required {
			parts[i] += " if possible"
		}
	}
	return strings.Join(parts, ", ")
}
