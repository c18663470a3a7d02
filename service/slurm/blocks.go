package slurm

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// blockLines describes the nodes for topology/block, with a block for each value of a label.
// Slurm joins neighbouring blocks into larger ones, so they are listed in the order of the levels.
func (c *Config) blockLines(o ConfigOptions, levels []string) ([]string, error) {
	blocks, position := map[string][]string{}, map[string][]string{}
	for _, n := range c.Nodes {
		word, has := labelWord(n, o.Blocks)
		if !has {
			c.Warnings = append(c.Warnings, fmt.Sprintf("node %q is in no block, since it lacks the label %s", n.GetName(), o.Blocks))
			continue
		}
		if blocks[word] == nil {
			position[word] = levelValues(n, levels)
		}
		blocks[word] = append(blocks[word], n.GetName())
	}
	if len(blocks) == 0 {
		c.Warnings = nil
		return nil, fleet.Invalid("blocks", "no node has the label %q", o.Blocks)
	}
	names := slices.Sorted(maps.Keys(blocks))
	slices.SortStableFunc(names, func(a, b string) int { return slices.CompareFunc(position[a], position[b], compareNumbered) })
	smallest := slices.MinFunc(names, func(a, b string) int { return len(blocks[a]) - len(blocks[b]) })
	sizes := o.BlockSizes
	if len(sizes) == 0 {
		sizes = []int{len(blocks[smallest])}
	}
	// slurmctld stops at either mistake.
	if sizes[0] < 1 || sizes[0] > len(blocks[smallest]) {
		return nil, fleet.Invalid("block sizes", "the first must be from 1 to %d, which is the size of the smallest block, %s", len(blocks[smallest]), smallest)
	}
	for i, size := range sizes[1:] {
		if size <= sizes[i] || size%sizes[i] != 0 || bits.OnesCount(uint(size/sizes[i])) != 1 {
			return nil, fleet.Invalid("block sizes", "%d is not %d times 2, 4, 8 or another power of two", size, sizes[i])
		}
	}
	lines := convert.Map(names, func(name string) string {
		return "BlockName=" + shortened(name) + " Nodes=" + strings.Join(blocks[name], ",")
	})
	return append(lines, "BlockSizes="+strings.Join(convert.Map(sizes, strconv.Itoa), ",")), nil
}

func levelValues(n *pb.Node, levels []string) []string {
	return convert.Map(levels, func(key string) string { return n.GetLabels()[key] })
}
