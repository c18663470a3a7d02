package web

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/web/drawing"
)

// picture is a node's drawing as one page shows it.
type picture struct {
	*drawing.Machine
	use *capacity.NodeUse
	// selected is the owner that is lit, as namespace/name. It is empty for none.
	selected string
	// here is the page whose "owner" parameter selects. It has no path on a page
	// that is about something else, where owners lead to the node's own page.
	here    address
	lending capacity.NodeLending
	kept    []earmark
}

func newPicture(n *fleet.NodeState, mix fleet.Mix, selected string, here address) picture {
	p := picture{Machine: drawing.New(n), use: capacity.NodeUseOf(n, mix), here: here}
	p.lending = p.use.Lending()
	if slices.ContainsFunc(p.Owners, func(o *drawing.Owner) bool { return o.Key.String() == selected }) {
		p.selected = selected
	}
	return p
}

// drawable is false for a node that is known only by its totals.
func (p picture) drawable() bool { return p.use.Node.Machine != nil || len(p.Unlocated) > 0 }

func (p picture) selects() bool { return p.here.path != "" }

// link selects an owner, or clears the selection if it is that owner.
func (p picture) link(o *drawing.Owner) string {
	switch {
	case o.Key == trialOwner:
		return nodeURL(p.use.Node.Name)
	case !p.selects():
		return ownerURL(p.use.Node.Name, o.Key)
	case o.Key.String() == p.selected:
		return p.here.with("owner", "").String()
	}
	return p.here.with("owner", o.Key.String()).String()
}

// paint returns the classes of whatever an owner holds.
func (p picture) paint(o *drawing.Owner) string {
	classes := "owned o" + strconv.Itoa(o.Colour())
	if o.Members[0].Held {
		classes += " held"
	}
	switch p.selected {
	case "":
		return classes
	case o.Key.String():
		return classes + " lit"
	}
	return classes + " dim"
}

// isKept reports whether an earmark has a CPU or device: one that a planned
// member has or, on a kubelet's node, any that is free.
func (p picture) isKept(free bool, has func(planned *fleet.Member) bool) bool {
	n := p.use.Node
	return slices.ContainsFunc(p.kept, func(e earmark) bool { return free && n.Kubelet != nil || slices.ContainsFunc(e.members, has) })
}

func (p picture) keepsThread(t drawing.Thread) bool {
	return p.isKept(len(t.Owners) == 0 && !t.System, func(m *fleet.Member) bool { return m.CPUs.Has(t.ID) })
}

func (p picture) keepsDevice(d drawing.Device) bool {
	return p.isKept(d.Usable && !d.Blocked && d.Held() == 0, func(m *fleet.Member) bool {
		return slices.ContainsFunc(m.Devices, func(g fleet.DeviceGrant) bool { return g.DeviceRef == d.DeviceRef }) ||
			slices.ContainsFunc(m.Claims, func(c fleet.ClaimAllocation) bool { return c.Holds(d.DeviceRef) })
	})
}

func partByID(parts []capacity.Part, id int) capacity.Part {
	if at := slices.IndexFunc(parts, func(p capacity.Part) bool { return p.ID == id }); at >= 0 {
		return parts[at]
	}
	return capacity.Part{ID: id}
}

// lends reports whether there is more to show than what is reserved.
func (p picture) lends() bool { return p.lending.Measured || len(p.lending.Lent) > 0 }

// unpinned leaves out reclaimable work, which the sockets show as lent.
func (p picture) unpinned() fleet.Resources {
	return slices.DeleteFunc(p.use.Unpinned(), func(a fleet.Amount) bool { return fleet.IsReclaimable(a.Resource) })
}

// freeWords gives "Free: 2 GPUs, 24 CPUs".
func freeWords(uses capacity.Uses) string {
	var parts []string
	for _, u := range uses.Sorted() {
		if capacity.IsGPU(u.Resource) || isGPUDriver(u.Resource) && !hasPluginGPUs(uses) || u.Resource == fleet.ResourceCPU {
			parts = append(parts, amount(u.Resource, u.Free))
		}
	}
	if parts == nil {
		return ""
	}
	return "Free: " + strings.Join(parts, ", ")
}

// freeWord calls a NUMA node's memory free only if nothing unpinned may be using it.
func (p picture) freeWord(resource string) string {
	if p.use.Unpinned().Get(resource) > 0 {
		return "unpinned"
	}
	return "free"
}

// coresClass lays many cores out in rows that divide them evenly.
func coresClass(cores int) string {
	switch {
	case cores <= 8:
		return "cores"
	case cores%16 == 0:
		return "cores rows of8"
	case cores%6 == 0:
		return "cores rows of6"
	}
	return "cores rows"
}

func (p picture) cellNote(c drawing.Cell) string {
	switch {
	case !c.Whole:
		return "memory shared with other sockets"
	case c.Kind == fleet.MemoryGPU:
		return fleet.RoundQuantity(fleet.ResourceMemory, c.Bytes) + " of GPU memory, not handed out"
	case c.Kind == fleet.MemoryExpansion:
		return "memory expansion"
	case c.Bytes == 0:
		return "no memory"
	}
	return freeWords(partByID(p.use.NUMANodes, c.ID).Uses)
}

func socketNote(s drawing.Socket) string {
	var cores, threads int
	for _, cell := range s.Cells {
		for _, cache := range cell.Caches {
			cores += len(cache.Cores)
			for _, core := range cache.Cores {
				threads += len(core.Threads)
			}
		}
	}
	return counted(cores, "core") + ", " + counted(threads, "thread")
}

func threadTitle(t drawing.Thread, core int) string {
	state := "free"
	switch {
	case len(t.Owners) > 0:
		names := make([]string, len(t.Owners))
		for i, o := range t.Owners {
			names[i] = shortKey(o.Key)
		}
		state = strings.Join(names, " in conflict with ")
	case t.System && t.Isolated:
		state = "isolated, and not handed out"
	case t.System:
		state = "kept for the system"
	}
	return fmt.Sprintf("CPU %d, core %d: %s", t.ID, core, state)
}

func busName(b drawing.Bus) string {
	switch {
	case b.Driver != "":
		return "DRA driver " + b.Driver
	case b.Switch != "":
		return "PCIe switch " + strings.TrimPrefix(b.Switch, "0000:")
	case b.Root != "":
		return "PCIe root " + strings.TrimPrefix(b.Root, "pci")
	}
	return "Devices"
}

func deviceModel(d drawing.Device) string {
	return cmp.Or(strings.TrimPrefix(d.Attributes[fleet.AttributeModel], "NVIDIA "), path.Base(resourceName(d.Resource)))
}

// deviceLabel shortens an id to fit a box. Many ids are PCI addresses in the usual domain.
func deviceLabel(d drawing.Device) string {
	return shortened(strings.TrimPrefix(path.Base(d.ID), "0000:"), 12)
}

// deviceState says in a word or two who has a device.
func deviceState(d drawing.Device) string {
	switch held := d.Held(); {
	case len(d.Foreign) > 0:
		return "foreign use"
	case !d.Usable:
		return "unhealthy"
	case held > fleet.Whole:
		return "conflict"
	case d.Blocked:
		return "in other use"
	case held == 0:
		return "free"
	case soleOwner(d) != nil:
		return soleOwner(d).Key.Name
	default:
		return "shared, " + percent(fraction(fleet.Whole-held, fleet.Whole)) + " free"
	}
}

// soleOwner returns the owner who has the whole device, or nil.
func soleOwner(d drawing.Device) *drawing.Owner {
	if len(d.Shares) == 1 && d.Shares[0].Amount == fleet.Whole {
		return d.Shares[0].Owner
	}
	return nil
}

func deviceTitle(d drawing.Device) string {
	lines := []string{d.String(), d.Attributes[fleet.AttributeModel], d.PCIAddress, deviceState(d)}
	for _, use := range d.Foreign {
		lines = append(lines, foreignWords(use))
	}
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}

func foreignWords(use fleet.ForeignUse) string {
	return fmt.Sprintf("%s (pid %d, user %s)", cmp.Or(use.Command, "a process"), use.PID, cmp.Or(use.User, "unknown"))
}

// segment is one share's stretch of a bar, in fractions of its length.
type segment struct {
	drawing.Share
	start, size float64
}

func segments(shares []drawing.Share, total int64) []segment {
	list := make([]segment, len(shares))
	var before int64
	for i, share := range shares {
		list[i] = segment{share, fraction(before, total), fraction(share.Amount, total)}
		before += share.Amount
	}
	return list
}

// The geometry of the link diagram, in pixels.
const (
	chipWidth, chipHeight, chipStep = 64, 26, 76
	busRise, arcRise, captionRoom   = 20, 13, 20
)

// linkDiagram is the linked devices in a row, with their links above them.
type linkDiagram struct {
	*drawing.Links
	width, base int
}

func newLinkDiagram(links *drawing.Links) linkDiagram {
	d := linkDiagram{Links: links, width: len(links.Devices) * chipStep}
	for _, join := range links.Joins {
		d.base = max(d.base, rise(join)+captionRoom)
	}
	return d
}

func chipCentre(position int) int { return position*chipStep + chipStep/2 }

// isBus reports whether a join is drawn as one line above all its ends. Any other is an arc.
func isBus(j drawing.Join) bool { return j.Ends[len(j.Ends)-1]-j.Ends[0] == len(j.Ends)-1 }

func rise(j drawing.Join) int {
	if isBus(j) {
		return busRise
	}
	return busRise + arcRise*min(j.Ends[1]-j.Ends[0], 12)
}

func (d linkDiagram) path(j drawing.Join) string {
	from, to, top := chipCentre(j.Ends[0]), chipCentre(j.Ends[len(j.Ends)-1]), d.base-rise(j)
	if !isBus(j) {
		return fmt.Sprintf("M%d %dA%d %d 0 0 1 %d %d", from, d.base, (to-from)/2, rise(j), to, d.base)
	}
	line := fmt.Sprintf("M%d %dH%d", from, top, to)
	for _, end := range j.Ends {
		line += fmt.Sprintf("M%d %dV%d", chipCentre(end), top, d.base)
	}
	return line
}

func joinWords(j drawing.Join) string {
	text := map[fleet.LinkKind]string{fleet.LinkNVLink: "NVLink", fleet.LinkXGMI: "xGMI"}[j.Kind]
	if j.Lanes > 0 {
		text += " ×" + strconv.Itoa(j.Lanes)
	}
	if len(j.Ends) > 2 {
		text += " between every pair"
		if j.MBPerSecond > 0 {
			text += ", " + number(j.MBPerSecond/1000) + " GB/s"
		}
	}
	return text
}
