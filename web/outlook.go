package web

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// An outlook is the fleet-wide analysis of one revision, which all readers share.
type outlook struct {
	snap   *ledger.Snapshot
	survey *capacity.FleetUse
	// shapes are single members of the common kinds, those with devices first.
	shapes []*fleet.Workload
	// summary is made when the overview first asks for it.
	summary func() *summary
}

const (
	// A costly outlook is kept for outlookRest times what it took, however fast the fleet changes.
	outlookRest = 20
	// That of a small fleet is simply made again for each revision.
	smallFleet = 200
	// An outlook keeps a past revision in memory, so it is dropped this long after its rest.
	outlookGrace = 5 * time.Second
)

// outlooks holds the latest outlook.
type outlooks struct {
	analyzer *capacity.Analyzer

	mu     sync.Mutex
	latest *outlook
	made   time.Time
	cost   time.Duration
	expiry *time.Timer
}

// of returns the outlook of a snapshot, or a slightly older one where making it is costly.
func (c *outlooks) of(snap *ledger.Snapshot) *outlook {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o := c.latest; o != nil && o.snap.Epoch == snap.Epoch {
		resting := len(o.snap.Nodes) > smallFleet && time.Since(c.made) < outlookRest*c.cost
		if o.snap.Revision >= snap.Revision || resting {
			return o
		}
	}
	began := time.Now()
	o := &outlook{snap: snap, survey: c.analyzer.FleetUse(snap.Snapshot), shapes: commonShapes(snap.Mix)}
	o.summary = sync.OnceValue(func() *summary {
		defer c.charge(time.Now())
		return summarize(o, c.analyzer)
	})
	c.latest, c.made, c.cost = o, time.Now(), time.Since(began)
	c.expireIn(outlookGrace)
	return o
}

// expireIn is called under the lock.
func (c *outlooks) expireIn(wait time.Duration) {
	if c.expiry != nil {
		c.expiry.Stop()
	}
	c.expiry = time.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if left := outlookRest*c.cost + outlookGrace - time.Since(c.made); left > 0 {
			c.expireIn(left)
		} else {
			c.latest = nil
		}
	})
}

func (c *outlooks) charge(began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cost += time.Since(began)
}

// shapesShown is how many shapes with devices, and how many without, count as common.
const shapesShown = 5

func commonShapes(mix fleet.Mix) []*fleet.Workload {
	var withDevices, without []*fleet.Workload
	for _, d := range mix {
		list, peak := &without, d.Example().Shape.Peak
		if fleet.IsExtended(leadResource(peak)) {
			list = &withDevices
		}
		if len(*list) == shapesShown || len(peak) == 0 {
			continue
		}
		// Kinds that differ only in what the pages do not show would look like repeats.
		w := memberOf(d.Workload, d.Group)
		if w != nil && !slices.ContainsFunc(*list, func(other *fleet.Workload) bool { return describeWorkload(other) == describeWorkload(w) }) {
			*list = append(*list, w)
		}
	}
	return slices.Concat(withDevices, without)
}

// leadResource returns the resource that a reader would size a member by, if it asks for any.
func leadResource(peak fleet.Resources) string {
	if len(peak) == 0 {
		return fleet.ResourceCPU
	}
	return slices.MinFunc(peak, func(a, b fleet.Amount) int { return compareResources(a.Resource, b.Resource) }).Resource
}

// memberOf returns a workload of one member of a group, without the rules that
// tie it to other members. It is nil if the workload has no readable source.
func memberOf(w *fleet.Workload, group int) *fleet.Workload {
	groups := convert.WorkloadProto(w).GetGroups()
	if group >= len(groups) {
		return nil
	}
	g := groups[group]
	g.Name, g.Count, g.MinCount, g.Labels, g.NodeName = "", nil, nil, nil, ""
	g.Within, g.Slices, g.TopologySpreadConstraints = nil, nil, nil
	if g.Affinity != nil {
		g.Affinity = &pb.Affinity{NodeAffinity: g.Affinity.NodeAffinity}
	}
	member, err := convert.Workload(fleet.DefaultNamespace, &pb.Workload{Groups: []*pb.Group{g}})
	if err != nil {
		return nil
	}
	return member
}

// summary is what the overview needs beyond the survey.
type summary struct {
	slots     []shapeSlots
	alignment alignmentCount
	concerns  []concern
}

type shapeSlots struct {
	workload *fleet.Workload
	capacity.Slots
	exact bool
}

func summarize(o *outlook, analyzer *capacity.Analyzer) *summary {
	s := &summary{alignment: alignmentCount{reached: map[fleet.Alignment]int{}}, concerns: nodeConcerns(o.snap.Nodes)}
	for _, w := range o.shapes {
		// The summary outlives the request that first asks for it, and without a deadline counting cannot fail.
		if count, err := analyzer.Slots(context.Background(), o.snap.Snapshot, w, fleet.Selector{}); err == nil {
			s.slots = append(s.slots, shapeSlots{w, count.Slots, count.Exact})
		}
	}
	for r := range o.snap.Reservations() {
		s.alignment.add(r)
		if r.Degraded() {
			s.concerns = append(s.concerns, degradedConcern(r))
		}
	}
	return s
}

// alignments lists what a member can reach, strongest first.
var alignments = []fleet.Alignment{fleet.AlignSingleNUMANode, fleet.AlignSingleSocket, fleet.AlignRestricted, fleet.AlignNone}

// alignmentCount counts reservations by the weakest alignment among their pinned members.
type alignmentCount struct {
	reached          map[fleet.Alignment]int
	pinned, unpinned int
}

func (c *alignmentCount) add(r *fleet.Reservation) {
	if m := leastAligned(r.Members); m != nil {
		c.pinned++
		c.reached[alignments[weakness(m)]]++
	} else {
		c.unpinned++
	}
}

func (c *alignmentCount) aligned() int { return c.pinned - c.reached[fleet.AlignNone] }

func weakness(m *fleet.Member) int {
	if at := slices.Index(alignments, m.Reached); at >= 0 {
		return at
	}
	return len(alignments) - 1
}

// leastAligned returns nil where no member is tied to NUMA nodes.
func leastAligned(members []*fleet.Member) *fleet.Member {
	var least *fleet.Member
	for _, m := range members {
		if len(m.NUMA) > 0 && (least == nil || weakness(m) > weakness(least)) {
			least = m
		}
	}
	return least
}
