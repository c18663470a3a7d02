package ledgertest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

// commands are the calls that a script can make.
var commands = map[string]func(*call) (string, error){
	// restart, checkpoint and restore replace the backend. restore goes through a backup.
	"restart":    func(c *call) (string, error) { c.Restart(); return "", nil },
	"checkpoint": func(c *call) (string, error) { c.Checkpoint(); return "", nil },
	"restore":    func(c *call) (string, error) { c.Restore(c.TakeBackup()); return "", nil },
	"resume":     func(c *call) (string, error) { return "", ErrorOf(c.Resume(c.Ctx, Alice)) },
	"verify":     func(c *call) (string, error) { return c.Problems(c.TakeBackup()), nil },

	"node":      (*call).reportNodes,
	"heartbeat": (*call).heartbeat,
	"measure":   (*call).measure,
	"update":    (*call).updateNode,
	"delete": func(c *call) (string, error) {
		return "", ErrorOf(c.DeleteNode(c.Ctx, c.caller(), c.name(), c.has("force")))
	},
	"foreign": (*call).reportForeign,
	"import":  (*call).importChunk,
	"show":    (*call).showNode,
	"quota":   (*call).setQuota,
	"line":    (*call).line,
	"evicted": (*call).evicted,

	"drain":     (*call).drain,
	"apply":     (*call).applyRepack,
	"plans":     (*call).repacks,
	"cancel":    (*call).cancelRepack,
	"concerned": (*call).concerned,

	"place":   (*call).place,
	"reserve": (*call).reserve,
	"resize":  (*call).resize,
	"observe": (*call).observe,
	"get":     func(c *call) (string, error) { return spellReservation(c.GetReservation(c.Ctx, c.ref())) },
	"confirm": func(c *call) (string, error) { return spellReservation(c.Confirm(c.Ctx, c.caller(), c.ref())) },
	"renew": func(c *call) (string, error) {
		return spellReservation(c.Renew(c.Ctx, c.caller(), c.ref(), c.duration("ttl")))
	},
	"release": func(c *call) (string, error) { return spellReservation(c.Release(c.Ctx, c.caller(), c.ref())) },

	// mark notes the revision. events lists what has happened since, and then marks.
	"mark":     func(c *call) (string, error) { c.mark = c.Revision(); return "", nil },
	"events":   (*call).events,
	"list":     (*call).listReservations,
	"history":  (*call).history,
	"versions": (*call).versions,
	"refusals": func(c *call) (string, error) {
		return joined(c.RecentRefusals(), " ", func(r scheduler.Refusal) string { return r.Name }), nil
	},
}

// reportNodes is "node NAME... | MACHINE | LABELS". A node's rack is the first letter of its name.
func (c *call) reportNodes() (string, error) {
	for _, name := range c.subjects[:len(c.subjects)-1] {
		if _, _, err := c.ReportNode(c.Ctx, Alice, name, Report(cmp.Or(c.spec, TwoSockets), "rack="+name[:1]+" "+c.words)); err != nil {
			return "", err
		}
	}
	return "", nil
}

func (c *call) heartbeat() (string, error) {
	reportNeeded, err := c.Heartbeat(c.Ctx, Alice, c.name(), c.options["boot"])
	if reportNeeded {
		return "report needed", err
	}
	return "", err
}

// measure is "measure NODE | USE OF NUMA NODE 0; OF 1 | window=1h", and answers with what the node can lend.
func (c *call) measure() (string, error) {
	use := ledger.MeasuredUse{Window: c.duration("window"), Loads: map[int]fleet.Load{}}
	for numa, used := range strings.Split(c.spec, ";") {
		use.Loads[numa] = fleet.Load{Used: fleettest.Resources(used)}
	}
	if err := c.Measure(c.Ctx, c.name(), use); err != nil {
		return "", err
	}
	lendable := map[string]int64{}
	err := c.Read(c.Ctx, func(s *ledger.State) error {
		for _, resource := range fleet.LentResources {
			lendable[resource] = s.Node(c.name()).Lendable(resource)
		}
		return nil
	})
	return fleet.NewResources(lendable).String(), err
}

func (c *call) updateNode() (string, error) {
	gpus := func(option string) []fleet.DeviceRef {
		return convert.Map(c.list(option), func(id string) fleet.DeviceRef { return fleet.DeviceRef{Resource: fleettest.GPU, ID: id} })
	}
	taints := func(option string) []fleet.Taint {
		return convert.Map(c.list(option), func(key string) fleet.Taint { return fleet.Taint{Key: key, Effect: fleet.NoExecute} })
	}
	update := ledger.NodeUpdate{
		SetLabels: c.labels("label"), RemoveLabels: c.list("unlabel"), SetTaints: taints("taint"), RemoveTaints: taints("untaint"),
		SetUnhealthy: gpus("unhealthy"), RemoveUnhealthy: gpus("healthy"),
	}
	if c.has("cordon") || c.has("uncordon") {
		update.Cordoned = new(c.has("cordon"))
	}
	if c.has("if") {
		update.IfRevision = new(int64(c.number("if")))
	}
	return "", ErrorOf(c.UpdateNode(c.Ctx, Alice, c.name(), update))
}

// reportForeign is "foreign NODE GPU": bob uses a GPU outside any reservation.
func (c *call) reportForeign() (string, error) {
	use := fleet.ForeignUse{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: c.subjects[1]}, User: "bob", Command: "python", PID: 42}
	_, _, err := c.ReportAllocations(c.Ctx, Alice, pods.Observation{Node: c.name(), BootID: c.options["boot"], Foreign: []fleet.ForeignUse{use}})
	return "", err
}

// importChunk is "import SOURCE | DUMP | OPTIONS". It counts what was added, updated, unchanged and removed.
func (c *call) importChunk() (string, error) {
	chunk := Chunk(c.name(), c.spec)
	chunk.DumpID, chunk.Index, chunk.More = c.options["dump"], c.number("chunk"), c.has("more")
	for _, n := range chunk.Nodes {
		n.Labels, n.Unschedulable = c.labels("label"), c.has("cordon")
		for _, key := range c.list("taint") {
			n.Taints = append(n.Taints, fleet.Taint{Key: key, Effect: fleet.NoExecute})
		}
	}
	r, err := c.Import(c.Ctx, Alice, chunk)
	return fmt.Sprintf("nodes %v namespaces %v pods %v warnings %d", r.Nodes, r.Namespaces, r.Pods, len(r.Warnings)), err
}

// showNode is "show NODE FACT... | at=REVISION".
func (c *call) showNode() (string, error) {
	n, err := c.GetNode(c.Ctx, c.name(), int64(c.number("at")))
	if err != nil {
		return "", err
	}
	members := slices.SortedFunc(slices.Values(n.Members), fleet.CompareMembers)
	facts := map[string]string{
		"kind": string(n.Kind), "labels": fmt.Sprint(n.Labels), "taints": fmt.Sprint(n.Taints), "cordoned": fmt.Sprint(n.Cordoned),
		"stale": fmt.Sprint(n.Status.Stale), "cpus": n.Used.CPUs.String(), "groups": fmt.Sprint(n.MemoryGroups),
		"lendable": fleet.RoundQuantity(fleet.ResourceCPU, n.Lendable(fleet.ResourceCPU)),
		"ways":     joined(members, " ", func(m *fleet.Member) string { return fmt.Sprint(m.CacheWays) }),
		"members":  joined(members, " ", func(m *fleet.Member) string { return m.Owner.Name }),
		"marks":    joined(members, " ", func(m *fleet.Member) string { return fmt.Sprint(fleet.ReasonTexts(m.Degraded, nil)) }),
	}
	return joined(c.subjects[1:], " ", func(fact string) string { return facts[fact] }), nil
}

// setQuota is "quota NAMESPACE | CAPS | guaranteed", or with "delete" for the caps, and answers with what the namespace holds.
func (c *call) setQuota() (string, error) {
	if c.has("delete") {
		return "", ErrorOf(c.DeleteQuota(c.Ctx, Alice, c.name()))
	}
	hard := map[string]int64{}
	for word := range strings.FieldsSeq(c.spec) {
		resource, quantity, _ := strings.Cut(word, "=")
		if resource == "gpu" {
			resource = fleettest.GPU
		}
		hard[resource] = Must(convert.Quantity(resource, quantity))
	}
	q := &fleet.Quota{Namespace: c.name(), Hard: hard}
	if c.has("guaranteed") {
		q.Hard, q.Guaranteed = nil, hard
	}
	account, err := c.SetQuota(c.Ctx, Alice, q)
	return account.Held.String(), err
}

// line lists the waiters in order, each with its cause.
func (c *call) line() (string, error) {
	snapshot, err := c.Snapshot(c.Ctx)
	if err != nil {
		return "", err
	}
	line := c.Line()
	waiters := slices.SortedFunc(snapshot.Waiters(), func(a, b *fleet.Reservation) int { return line.StandingOf(a).Position - line.StandingOf(b).Position })
	return joined(waiters, ", ", func(r *fleet.Reservation) string { return r.Name + " " + string(line.StandingOf(r).Cause) }), nil
}

// evicted lists the reservations that are asked to leave, each with its reason.
func (c *call) evicted() (string, error) {
	snapshot, err := c.Snapshot(c.Ctx)
	if err != nil {
		return "", err
	}
	return joined(slices.Collect(snapshot.Evicted()), ", ", func(r *fleet.Reservation) string { return r.Name + " " + string(r.Eviction.Reason) }), nil
}

// place is "place | WORKLOAD | preempt". Victims follow the reason for a refusal.
func (c *call) place() (string, error) {
	p, err := c.Place(c.Ctx, scheduler.PlaceRequest{Request: place.Request{Workload: Job("", c.spec)}, Preempt: c.has("preempt")})
	if err != nil {
		return "", err
	}
	victims := joined(p.Victims, " ", func(r ledger.Ref) string { return r.Name })
	switch {
	case p.OverQuota != nil:
		return "over quota " + victims, nil //nolint:nilerr // A refusal is an answer here.
	case p.NoFit != nil:
		return "no fit " + victims, nil //nolint:nilerr // A refusal is an answer here.
	}
	return spellMembers(p.Members), nil
}

// reserve is "reserve NAME | WORKLOAD | OPTIONS".
func (c *call) reserve() (string, error) {
	key := Key(c.name())
	r, _, err := c.Reserve(c.Ctx, c.caller(), scheduler.ReserveRequest{
		Key: key, Workload: Job(key.Namespace, c.spec), TTL: c.duration("ttl"), RequestID: c.options["id"], Nodes: c.list("nodes"),
		Labels: c.labels("label"), Annotations: c.labels("note"), Manager: c.options["manager"],
		Assignments: c.assignments(), Running: c.has("running"), Replace: convert.Map(c.list("replace"), Ref),
		Wait: c.has("wait"), Preempt: c.has("preempt"), TimeLimit: c.duration("limit"), ByUser: c.has("user"),
	})
	return spellReservation(r, err)
}

func (c *call) resize() (string, error) {
	ranks := func(option string) []scheduler.MemberRef {
		return convert.Map(c.list(option), func(rank string) scheduler.MemberRef { return scheduler.MemberRef{Index: Must(strconv.Atoi(rank))} })
	}
	ask := scheduler.ResizeRequest{
		Ref: c.ref(), Replace: ranks("replace"), Drop: ranks("drop"), ReplaceNodes: c.list("off"), ReplaceDegraded: c.has("degraded"), RequestID: c.options["id"],
		ReplaceEvicted: c.has("evicted"), MoveSlices: c.has("moveSlices"),
	}
	if c.has("count") {
		ask.Counts = map[string]int{cmp.Or(c.options["group"], "0"): c.number("count")}
	}
	r, _, err := c.Resize(c.Ctx, c.caller(), ask)
	return spellReservation(r, err)
}

// observe is "observe NAME | WORKLOAD | on=NODE:CPUS".
func (c *call) observe() (string, error) {
	seen := ledger.ObserveRequest{Ref: c.ref(), Assignments: c.assignments(), Manager: c.options["manager"], Labels: c.labels("label")}
	if c.spec != "" {
		seen.Workload = Job(seen.Namespace, c.spec)
	}
	return spellReservation(c.Observe(c.Ctx, c.caller(), seen))
}

// events takes a watch's filters. With agent=NODE it has that node's agent's rights, and with "keep" it does not mark.
func (c *call) events() (string, error) {
	ask := history.WatchRequest{
		Kinds:     convert.Map(c.list("kinds"), func(kind string) history.Kind { return history.Kind(kind) }),
		Namespace: c.options["namespace"], Selector: Must(convert.ParseSelector(c.options["selector"])), Epoch: c.options["epoch"],
		IncludeWaiting: c.has("waiting"), Name: c.options["name"],
	}
	if c.has("agent") {
		ask.Rights.Nodes = func(node string) bool { return node == c.options["agent"] }
	}
	events, err := c.Events(c.mark+int64(c.number("skip")), ask)
	if !c.has("keep") {
		c.mark = c.Revision()
	}
	if len(c.spec) > 0 {
		events = slices.DeleteFunc(events, func(e history.Event) bool { return e.Type == history.Bookmark })
	}
	return joined(events, ", ", func(e history.Event) string {
		if c.has("members") && e.Reservation != nil {
			return SpellEvent(e) + " " + spellMembers(e.Reservation.Members)
		}
		return SpellEvent(e)
	}), err
}

// pages reads a list to its end, and separates its pages with "/".
func pages[T any](size int, read func(history.PageRequest) (history.Page[T], error), separator string, spell func(T) string) (string, error) {
	var all []string
	for ask := (history.PageRequest{Size: size}); ; {
		page, err := read(ask)
		all = append(all, joined(page.Items, separator, spell))
		if err != nil || page.NextToken == "" {
			return strings.Join(all, " / "), err
		}
		ask.Token = page.NextToken
	}
}

func (c *call) listReservations() (string, error) {
	filter := history.ReservationFilter{
		Namespace: c.options["namespace"], Node: c.options["node"], Manager: c.options["manager"], IncludeEnded: c.has("ended"),
		IncludeWaiting: c.has("waiting"), OnlyWaiting: c.has("onlyWaiting"),
		Selector: Must(convert.ParseSelector(c.options["selector"])),
	}
	return pages(c.number("size"), func(ask history.PageRequest) (history.Page[*fleet.Reservation], error) {
		return c.ListReservations(c.Ctx, filter, ask)
	}, " ", func(r *fleet.Reservation) string { return r.Name })
}

// history lists the causes of a reservation's events, or with "node" those of the members on a node.
func (c *call) history() (string, error) {
	return pages(c.number("size"), func(ask history.PageRequest) (history.Page[history.Event], error) {
		if c.has("node") {
			return c.NodeEvents(c.Ctx, c.name(), ask)
		}
		return c.ReservationHistory(c.Ctx, c.ref(), ask)
	}, ", ", func(e history.Event) string { return string(e.Cause) + " " + spellMembers(e.Reservation.Members) })
}

func (c *call) versions() (string, error) {
	return pages(c.number("size"), func(ask history.PageRequest) (history.Page[history.NodeVersion], error) {
		return c.NodeVersions(c.Ctx, c.name(), ask)
	}, "; ", func(v history.NodeVersion) string {
		changed := joined(v.Changes, ", ", func(change history.NodeChange) string { return change.Subject })
		return fmt.Sprint(v.Revision, " ", v.Actor, ": ", cmp.Or(changed, "deleted"))
	})
}
