package discover

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// topoRow is one device in the output of nvidia-smi topo -m.
type topoRow struct {
	// name is "GPU0", or a NIC's RDMA name such as "mlx5_0".
	name  string
	cells []string
	// cpus, numa and memoryNodes are empty where nvidia-smi does not say.
	cpus, numa, memoryNodes fleet.CPUSet
}

const (
	columnCPUs       = "CPU Affinity"
	columnNUMA       = "NUMA Affinity"
	columnMemoryNode = "GPU NUMA ID"
)

var (
	// Copying from a terminal can keep an escape sequence and lose its first byte.
	escapePattern     = regexp.MustCompile(`\x1b?\[[0-9;]*m`)
	gpuNamePattern    = regexp.MustCompile(`^GPU\d+$`)
	connectionPattern = regexp.MustCompile(`^(X|NV\d{1,4}|PIX|PXB|PHB|NODE|SYS|SOC)$`)
	affinityPattern   = regexp.MustCompile(`CPU\s+Affinity|NUMA\s+Affinity|GPU\s+NUMA\s+ID`)
)

// unpasted removes what copying from a terminal or a web page leaves in text.
func unpasted(text string) string {
	return strings.NewReplacer("\u00a0", " ", "\r\n", "\n", "\r", "\n").Replace(escapePattern.ReplaceAllString(text, ""))
}

func parseTopo(text string) ([]topoRow, error) {
	var lines []string
	for line := range strings.Lines(unpasted(text)) {
		// What precedes the header is a shell prompt or the like.
		if words := strings.Fields(line); len(words) > 0 && (len(lines) > 0 || gpuNamePattern.MatchString(words[0])) {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return nil, errors.New("no header that starts with GPU0; this is not the output of nvidia-smi topo -m")
	}
	var extras []string
	for _, title := range affinityPattern.FindAllString(lines[0], -1) {
		extras = append(extras, strings.Join(strings.Fields(title), " "))
	}
	names := strings.Fields(affinityPattern.ReplaceAllString(lines[0], ""))
	if len(lines) <= len(names) {
		return nil, fmt.Errorf("the matrix is cut short: %d columns but %d rows", len(names), len(lines)-1)
	}
	legend := strings.Join(lines[1+len(names):], "")
	rows := make([]topoRow, len(names))
	for i, name := range names {
		words := strings.Fields(lines[1+i])
		if words[0] != name || len(words) <= len(names) || words[1+i] != "X" {
			return nil, fmt.Errorf("the row %.60q does not match the header, which expects %.20q with %d connections", strings.Join(words, " "), name, len(names))
		}
		row := topoRow{name: name, cells: words[1 : 1+len(names)]}
		if at := slices.IndexFunc(row.cells, func(cell string) bool { return !connectionPattern.MatchString(cell) }); at >= 0 {
			return nil, fmt.Errorf("row %.20q has the unknown connection %.20q", name, row.cells[at])
		}
		if err := row.readAffinity(words[1+len(names):], extras); err != nil {
			return nil, fmt.Errorf("row %.20q: %w", name, err)
		}
		if rdma := field(legend, name); rdma != "" && !gpuNamePattern.MatchString(name) {
			row.name = rdma
		}
		rows[i] = row
	}
	return rows, nil
}

// readAffinity reads the cells after the matrix. nvidia-smi leaves the CPUs blank where the
// caller may use none of them, and sometimes the NUMA nodes too, so the cells count from the right.
func (r *topoRow) readAffinity(cells, titles []string) error {
	if len(cells) > len(titles) {
		return fmt.Errorf("%d values stand under the columns %q", len(cells), titles)
	}
	targets := map[string]*fleet.CPUSet{columnCPUs: &r.cpus, columnNUMA: &r.numa, columnMemoryNode: &r.memoryNodes}
	for i, title := range titles[len(titles)-len(cells):] {
		if cells[i] == "N/A" {
			continue
		}
		set, err := fleet.ParseCPUSet(cells[i])
		if err != nil {
			return fmt.Errorf("%s: %w", title, err)
		}
		*targets[title] = set
	}
	return nil
}

// addSavedTopo is addTopo for a file, which may have been saved on another machine or before NUMA settings changed.
func (inv *inventory) addSavedTopo(text string) error {
	rows, _ := parseTopo(text) // addTopo reports what does not parse.
	for _, row := range rows {
		ids := row.numa.List()
		if gpuNamePattern.MatchString(row.name) && len(ids) > 0 && !slices.ContainsFunc(ids, func(id int) bool { return inv.node(id) != nil }) {
			return fmt.Errorf("the matrix puts %.20s on NUMA node %s, which this machine does not have; is the output from another one?", row.name, row.numa)
		}
	}
	return inv.addTopo(text)
}

// addTopo adds the output of nvidia-smi topo -m. On an error it changes nothing.
func (inv *inventory) addTopo(text string) error {
	rows, err := parseTopo(text)
	if err != nil {
		return err
	}
	units, err := inv.unitsOfRows(rows)
	if err != nil {
		return err
	}
	for i, row := range rows {
		if units[i] == nil {
			continue
		}
		inv.addAffinity(units[i], row)
		for j, other := range units[:i] {
			if other != nil {
				inv.addConnection(other, units[i], row.cells[j])
			}
		}
	}
	return nil
}

// unitsOfRows is parallel to rows, with nil for a NIC that is not found.
func (inv *inventory) unitsOfRows(rows []topoRow) ([]*unit, error) {
	units := make([]*unit, len(rows))
	if len(inv.units) == 0 {
		for i, row := range rows {
			units[i] = unitWithoutBus(row.name)
		}
		inv.units = slices.Clone(units)
		numberGPUs(inv.gpus(VendorNVIDIA), AttributeIndex, func(*unit) bool { return true })
		return units, nil
	}
	gpus := slices.DeleteFunc(inv.gpus(VendorNVIDIA), func(u *unit) bool { return u.Attributes[AttributeIndex] == "" })
	listed := slices.DeleteFunc(slices.Clone(rows), func(r topoRow) bool { return !gpuNamePattern.MatchString(r.name) })
	if len(listed) != len(gpus) {
		return nil, fmt.Errorf("the matrix has %d GPUs but this machine has %d; is the output from another one?", len(listed), len(gpus))
	}
	for i, row := range rows {
		at := slices.IndexFunc(inv.units, func(u *unit) bool { return u.answersTo(row.name) })
		if at >= 0 {
			units[i] = inv.units[at]
		} else if gpuNamePattern.MatchString(row.name) {
			return nil, fmt.Errorf("the matrix has a %.20s, but this machine does not", row.name)
		}
	}
	return units, nil
}

// answersTo reports whether nvidia-smi calls the unit by a name. Unless a query says otherwise, it counts GPUs in PCI order.
func (u *unit) answersTo(name string) bool {
	switch {
	case u.smiName != "":
		return u.smiName == name
	case u.Kind == fleet.DeviceGPU:
		return u.vendor() == VendorNVIDIA && "GPU"+u.Attributes[AttributeIndex] == name
	default:
		return slices.Contains(strings.Split(u.Attributes[AttributeRDMA], ","), name)
	}
}

// unitWithoutBus makes a device that is known by its row alone.
func unitWithoutBus(name string) *unit {
	u := newNvidiaGPU("")
	if !gpuNamePattern.MatchString(name) {
		u = newUnit("")
		u.Resource, u.Kind = ResourceNIC, fleet.DeviceNIC
		u.set(AttributeRDMA, name)
	}
	u.ID = strings.ToLower(printable(name))
	if u.ID == "" {
		u.Resource = ""
	}
	return u
}

// addAffinity fills in what the firmware left unknown.
func (inv *inventory) addAffinity(u *unit, row topoRow) {
	for id := range row.memoryNodes.All() {
		inv.markGPUMemory(id)
	}
	if len(u.NUMA) > 0 {
		return
	}
	// With unknown locality, nvidia-smi names every node.
	u.NUMA = row.numa.List()
	if len(u.NUMA) != 1 {
		u.NUMA = inv.nodesNear(row.cpus)
	}
}

func (inv *inventory) addConnection(a, b *unit, cell string) {
	// Where both have a PCI path it says as much, and more exactly.
	pathless := len(a.PCIPath) == 0 || len(b.PCIPath) == 0
	lanes, isNVLink := strings.CutPrefix(cell, "NV")
	switch {
	case isNVLink:
		count, _ := parseCount(lanes)
		inv.links = append(inv.links, link{a: a, b: b, kind: fleet.LinkNVLink, lanes: int(count)})
	case pathless && (cell == "PIX" || cell == "PXB"):
		inv.links = append(inv.links, link{a: a, b: b, kind: fleet.LinkPCIeSwitch})
	case pathless && cell == "PHB":
		inv.links = append(inv.links, link{a: a, b: b, kind: fleet.LinkRootComplex})
	}
}
