package output

import (
	"maps"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fabric"
)

// PrintFabric lists a fabric's groups, and all that could not be matched. nodeOf is by host, and updates by node.
func (p *Printer) PrintFabric(l fabric.Layout, nodes []string, nodeOf map[string]string, updates map[string]*pb.UpdateNodeRequest) {
	t := NewTable("SPINE", "LEAF-GROUP", "LEAVES", "HOSTS", "MATCHED", "CHANGES", "NODES")
	var unmatched []string
	inFabric := map[string]bool{}
	for _, g := range l.Groups {
		var matched []string
		changes := 0
		for _, host := range g.Hosts {
			node, found := nodeOf[host]
			if !found {
				unmatched = append(unmatched, host)
				continue
			}
			matched, inFabric[node] = append(matched, node), true
			if updates[node] != nil {
				changes++
			}
		}
		t.Row(g.Spine, g.Name, Decimal(len(g.Leaves)), Decimal(len(g.Hosts)), Decimal(len(matched)), Decimal(changes), firstFew(matched))
	}
	t.Write(p.Stdout)
	p.printNames("Hosts that match no node", unmatched)
	p.printNames("Hosts that are cabled into several groups, and are counted in the one with most of their leaves", l.Straddling)
	nameless := NewTable("ADAPTERS", "DESCRIPTION")
	for _, description := range slices.Sorted(maps.Keys(l.Nameless)) {
		nameless.Row(Decimal(l.Nameless[description]), description)
	}
	p.printSection("Adapters that name no single host (rdma-ndd on a host names them)", nameless)
	p.printNames("Nodes that are not in the fabric, and keep their labels", slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return inFabric[node] }))
}

// printNames lists every name under a title, as many to a line as fit.
func (p *Printer) printNames(title string, names []string) {
	const width = 110
	if len(names) == 0 {
		return
	}
	p.Printf("\n%s (%d):\n", title, len(names))
	line := " "
	for _, name := range slices.Sorted(slices.Values(names)) {
		if len(line)+len(name) > width && line != " " {
			p.Printf("%s\n", line)
			line = " "
		}
		line += " " + Printable(name)
	}
	p.Printf("%s\n", line)
}
