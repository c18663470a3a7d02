package drawing

import (
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Links is the devices that are joined directly, in a row.
type Links struct {
	// Devices that can reach each other are neighbours in the row.
	Devices []Device
	Joins   []Join
}

// Join is one link, or a set of equal links that join every pair of its ends.
type Join struct {
	// Ends are positions in Links.Devices, in ascending order.
	Ends        []int
	Kind        fleet.LinkKind
	Lanes       int
	MBPerSecond int64
}

// graph holds the links of each device, by its index and its neighbour's.
type graph map[int]map[int]fleet.Link

func (b builder) links() *Links {
	g := graph{}
	for _, link := range b.Machine.Links {
		if link.Kind == fleet.LinkNVLink || link.Kind == fleet.LinkXGMI {
			from, _ := b.Machine.DeviceIndex(link.A)
			to, _ := b.Machine.DeviceIndex(link.B)
			g.add(from, to, link)
			g.add(to, from, link)
		}
	}
	if len(g) == 0 {
		return nil
	}
	links := &Links{}
	for _, island := range g.islands() {
		links.Joins = append(links.Joins, g.joins(island, len(links.Devices))...)
		for _, device := range island {
			links.Devices = append(links.Devices, b.device(device))
		}
	}
	return links
}

func (g graph) add(from, to int, link fleet.Link) {
	if g[from] == nil {
		g[from] = map[int]fleet.Link{}
	}
	g[from][to] = link
}

func (g graph) islands() [][]int {
	var islands [][]int
	seen := map[int]bool{}
	for _, start := range slices.Sorted(maps.Keys(g)) {
		if seen[start] {
			continue
		}
		seen[start] = true
		island := []int{start}
		for i := 0; i < len(island); i++ {
			for next := range g[island[i]] {
				if !seen[next] {
					seen[next], island = true, append(island, next)
				}
			}
		}
		slices.Sort(island)
		islands = append(islands, island)
	}
	return islands
}

// joins lists an island's links, given where it starts in the row. A full mesh
// of equal links, as behind an NVSwitch, becomes one join.
func (g graph) joins(island []int, start int) []Join {
	var joins []Join
	var all []int
	for i, from := range island {
		all = append(all, start+i)
		for j := i + 1; j < len(island); j++ {
			if link, ok := g[from][island[j]]; ok {
				joins = append(joins, Join{[]int{start + i, start + j}, link.Kind, link.Lanes, link.MBPerSecond})
			}
		}
	}
	differs := func(j Join) bool {
		return j.Kind != joins[0].Kind || j.Lanes != joins[0].Lanes || j.MBPerSecond != joins[0].MBPerSecond
	}
	if len(joins) > 1 && len(joins) == len(island)*(len(island)-1)/2 && !slices.ContainsFunc(joins, differs) {
		joins[0].Ends = all
		return joins[:1]
	}
	return joins
}
