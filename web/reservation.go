package web

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	eventsPerPage = 50
	// The picture of a gang on more than mostNodesOpen nodes starts with its domains closed, and that of one on more than mostNodesSpread names no node.
	mostNodesOpen, mostNodesSpread = 32, 1024
)

type reservationDetail struct {
	*fleet.Reservation
	// members are its own or, while it waits, those of its earmark.
	members memberList
	// waiter is set while it waits, and occupants while it has an earmark.
	waiter        *waiter
	occupants     []occupant
	occupantPager pager
	// events is newest first.
	events history.Page[history.Event]
	here   address
}

// memberList is the members of a reservation or of a tried placement.
type memberList struct {
	all, shown []*fleet.Member
	pager      pager
	domains    []domainSpread
	// level is the narrowest topology label that any member's node has.
	level string
	snap  *ledger.Snapshot
	// nodeURL leads to a node as the members have it.
	nodeURL func(node string) string
	// nodes are in order, and abbreviated gives what the picture shows of their names.
	nodes       []string
	abbreviated func(string) string
}

// domainSpread is the members in one domain of the narrowest level.
type domainSpread struct {
	name    string
	members []*fleet.Member
	// byNode is nil for a gang too large to name its nodes.
	byNode map[string][]*fleet.Member
}

func (d *Dashboard) reservationPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	key, here := fleet.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}, addressOf(r.URL)
	revision, err := here.revision("revision")
	if err := cmp.Or(access.FromContext(r.Context()).MayUseNamespace(key.Namespace), err); err != nil {
		return page{}, err
	}
	reservation, err := d.reservationAt(r.Context(), key, revision)
	if err != nil {
		return page{}, err
	}
	// The page's own links stay with this reservation if its name is used again.
	v := reservationDetail{Reservation: reservation, here: here.withRevision(reservation.CreateRevision)}
	v.members = newMemberList(reservation.Members, snap, v.here, func(node string) string { return holderURL(node, reservation) })
	if reservation.State == fleet.Waiting {
		v.waiter = &waiter{reservation, d.config.Backend.Line().StandingOf(reservation)}
		if e := v.waiter.Earmark; e != nil {
			v.members = newMemberList(e.Members, snap, v.here, nodeURL)
			v.occupants, v.occupantPager = pageOf(occupantsOf(r.Context(), snap, e), v.here, "page")
		}
	}
	events := history.PageRequest{Size: eventsPerPage, Token: here.get("events")}
	v.events, err = d.config.Backend.ReservationHistory(r.Context(), ledger.Ref{Key: key, UID: reservation.UID}, events)
	slices.Reverse(v.events.Items)
	return page{title: shortKey(key), body: reservationView(v)}, err
}

// reservationAt returns the last version of the reservation that had a name at a revision, or that had it last for zero.
func (d *Dashboard) reservationAt(ctx context.Context, key fleet.Key, revision int64) (*fleet.Reservation, error) {
	latest, err := d.config.Backend.GetReservation(ctx, ledger.Ref{Key: key})
	if revision == 0 || err == nil && latest.CreateRevision <= revision {
		return latest, err
	}
	for next := (history.PageRequest{}); ; {
		events, err := d.config.Backend.ReservationHistory(ctx, ledger.Ref{Key: key}, next)
		if err != nil {
			return nil, err
		}
		for _, e := range slices.Backward(events.Items) {
			if e.Reservation.CreateRevision <= revision {
				return e.Reservation, nil
			}
		}
		if events.NextToken == "" {
			return nil, ledger.Errorf(ledger.ReasonNotFound, "no reservation %s from revision %d is kept", key, revision)
		}
		next.Token = events.NextToken
	}
}

func newMemberList(members []*fleet.Member, snap *ledger.Snapshot, here address, nodeURL func(node string) string) memberList {
	list := memberList{all: members, nodeURL: nodeURL, snap: snap}
	for _, key := range snap.Levels {
		if slices.ContainsFunc(members, func(m *fleet.Member) bool { return list.label(m, key) != "" }) {
			list.level = key
		}
	}
	list.shown, list.pager = pageOf(members, here, "page")
	list.nodes = nodesOf(members)
	list.abbreviated = abbreviator(list.nodes)
	named := len(list.nodes) <= mostNodesSpread
	domains := map[string]*domainSpread{}
	for _, m := range members {
		name := domainWords(snap.Snapshot.Node(m.Node), snap.Levels)
		if domains[name] == nil {
			domains[name] = &domainSpread{name: name, byNode: map[string][]*fleet.Member{}}
		}
		domains[name].members = append(domains[name].members, m)
		if named {
			domains[name].byNode[m.Node] = append(domains[name].byNode[m.Node], m)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(domains), compareNaturally) {
		list.domains = append(list.domains, *domains[name])
	}
	return list
}

// rankRun is members of consecutive ranks and the same state.
type rankRun struct {
	text     string
	degraded bool
}

// rankRuns gives "#0–7" for eight members.
func rankRuns(members []*fleet.Member) (runs []rankRun) {
	follows := func(a, b *fleet.Member) bool {
		return a.Group == b.Group && a.Spare() == b.Spare() && a.Rank()+1 == b.Rank() && (len(a.Degraded) > 0) == (len(b.Degraded) > 0)
	}
	for len(members) > 0 {
		count := 1
		for count < len(members) && follows(members[count-1], members[count]) {
			count++
		}
		runs = append(runs, rankRun{cmp.Or(rankWords(members[0], members[count-1]), "#0"), len(members[0].Degraded) > 0})
		members = members[count:]
	}
	return runs
}

// summary gives "256 members: #0–255", or only their number where the ranks are scattered.
func (d domainSpread) summary() string {
	words := membersWords(d.members)
	if runs := rankRuns(d.members); len(runs) == 1 {
		words += ": " + runs[0].text
	}
	return words
}

func (d domainSpread) degraded() bool {
	return slices.ContainsFunc(d.members, func(m *fleet.Member) bool { return len(m.Degraded) > 0 })
}

// label returns the value of a label on a member's node, if that is still in the fleet.
func (l memberList) label(m *fleet.Member, key string) string {
	if n := l.snap.Snapshot.Node(m.Node); n != nil {
		return n.Labels[key]
	}
	return ""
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
func (l memberList) caveats(ctx context.Context) []string {
	var all []string
	for _, m := range l.all {
		all = append(all, fleet.ReasonTexts(m.Caveats, visibleTo(ctx))...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	return all[:min(len(all), 10)]
}

func reservationFacts(r *fleet.Reservation) []fact {
	var facts []fact
	if len(r.Members) > 0 {
		facts = append(facts, fact{"Alignment reached", alignmentReached(r.Members...)})
	}
	facts = append(facts, workloadFacts(r.Workload)...)
	facts = append(facts, fact{"Created", timestamp(r.Created)}, fact{"By", r.Creator}, fact{"Managed by", r.Manager})
	if r.Waiting == nil && r.Started.Sub(r.Created) >= time.Second {
		facts = append(facts, fact{"Started", timestamp(r.Started) + ", after " + span(r.Started.Sub(r.Created))})
	}
	if end := r.End(time.Now()); r.State == fleet.Active && !end.IsZero() {
		facts = append(facts, fact{"Time limit", span(r.TimeLimit) + ", which ends " + dueWords(end) + ", at " + minuteStamp(end)})
	} else if r.TimeLimit > 0 {
		facts = append(facts, fact{"Time limit", span(r.TimeLimit)})
	}
	if r.Waiting != nil {
		facts = append(facts, fact{"Only on", strings.Join(r.Waiting.Nodes, ", ")})
	}
	if r.State == fleet.Held {
		facts = append(facts, fact{"Expires", dueWords(r.Expires) + " unless confirmed or renewed"})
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
		parts := []string{amounts(g.Shape.Asks()), g.Shape.QoS.String(), string(g.Shape.Alignment)}
		if ways := g.Shape.CacheWays; ways > 0 {
			parts = append(parts, counted(ways, "cache way"))
		}
		if within := withinWords(g.Within); within != "" {
			parts = append(parts, "within "+within)
		}
		if g.Slices.Size > 0 {
			parts = append(parts, "slices of "+number(g.Slices.Size-g.Spares)+" per "+g.Slices.TopologyKey)
		}
		if nodes := selectionWords(&g.NodeRules); nodes != "" {
			parts = append(parts, nodes)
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
