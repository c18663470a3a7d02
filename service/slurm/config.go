package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	mebibyte = 1 << 20
	header   = "# Written by \"topoplace slurm config\". Run it again instead of editing this file.\n"
	// rootSwitch cannot clash with a name made from a label, in which "_" is followed by two hex digits.
	rootSwitch = "all_nodes"
)

var (
	plainPath = regexp.MustCompile(`^/[A-Za-z0-9._/-]*$`)
	notInType = regexp.MustCompile(`[^a-z0-9]+`)
)

// ConfigOptions shape the generated configuration.
type ConfigOptions struct {
	// Switches are the labels whose values form the network's tree, widest first.
	// One that no node has is tried without its domain, as "zone", and is then left out.
	Switches []string
	// Blocks asks for topology/block in place of topology/tree. It is the label whose values are the blocks.
	Blocks string
	// BlockSizes are Slurm's. The default is the size of the smallest block.
	BlockSizes []int
	// Features are the labels to offer to --constraint, as KEY-VALUE.
	Features []string
	// DeviceDir holds the GPUs' device files. The default is /dev.
	DeviceDir string
}

// File is one of Slurm's configuration files.
type File struct{ Name, Text string }

// Config is Slurm's description of a fleet.
type Config struct {
	// Files are nodes.conf, for slurm.conf to include, gres.conf and topology.conf.
	Files []File
	// Nodes are those described. Each of the others has a warning.
	Nodes    []*pb.Node
	Warnings []string
}

// NewConfig describes nodes, which must come with their machines. The warnings are set even with an error.
func NewConfig(nodes []*pb.Node, o ConfigOptions) (Config, error) {
	var c Config
	o.DeviceDir = cmp.Or(o.DeviceDir, "/dev")
	if !plainPath.MatchString(o.DeviceDir) {
		return c, fleet.Invalid("device folder", "%q must be an absolute path of letters, digits, '.', '_' and '-'", o.DeviceDir)
	}
	var nodeLines, gresLines []string
	for _, n := range nodes {
		line, gres, err := describeNode(n, o)
		if err != nil {
			c.Warnings = append(c.Warnings, fmt.Sprintf("node %q is left out: %v", n.GetName(), err))
			continue
		}
		for _, g := range gpusOf(n.GetMachine()) {
			if isUnhealthy(n, g.Device) {
				c.Warnings = append(c.Warnings, fmt.Sprintf("GPU %q of node %q is unhealthy, and is left out", g.GetId(), n.GetName()))
			}
		}
		c.Nodes, nodeLines, gresLines = append(c.Nodes, n), append(nodeLines, line), append(gresLines, gres...)
	}
	if len(c.Nodes) == 0 {
		return c, errors.New("there is no node to describe; start 'topoplace agent' on the compute nodes")
	}
	topology, err := c.topologyLines(o)
	c.Files = []File{newFile("nodes.conf", nodeLines), newFile("gres.conf", gresLines), newFile("topology.conf", topology)}
	return c, err
}

func (c *Config) topologyLines(o ConfigOptions) ([]string, error) {
	var levels []string
	for _, key := range o.Switches {
		if !c.HasLabel(key) {
			key = path.Base(key)
		}
		if c.HasLabel(key) && !slices.Contains(levels, key) {
			levels = append(levels, key)
		}
	}
	if o.Blocks != "" {
		return c.blockLines(o, levels)
	}
	return switchLines(rootSwitch, "", c.Nodes, levels), nil
}

// HasLabel reports whether any of the described nodes has a label.
func (c Config) HasLabel(key string) bool {
	return slices.ContainsFunc(c.Nodes, func(n *pb.Node) bool {
		_, has := n.GetLabels()[key]
		return has
	})
}

func newFile(name string, lines []string) File {
	return File{name, header + strings.Join(append(lines, ""), "\n")}
}

func describeNode(n *pb.Node, o ConfigOptions) (line string, gres []string, err error) {
	switch {
	case !usableNodeName(n.GetName()):
		return "", nil, errors.New("a name in Slurm has up to 63 letters, digits, '.', '_' and '-', and is not ALL or DEFAULT")
	case n.GetKind() != string(fleet.KindDirect):
		return "", nil, fmt.Errorf("it is of the kind %s, not direct", n.GetKind())
	}
	l, errLayout := layoutOf(n.GetMachine())
	kept, errKept := keptCPUs(n)
	// slurmd drains a node that has less than its line says, and this is never more.
	memory, errMemory := convert.Quantity(fleet.ResourceMemory, cmp.Or(n.GetAllocatable()[fleet.ResourceMemory], "0"))
	if err := cmp.Or(errLayout, errKept, errMemory); err != nil {
		return "", nil, err
	}
	if memory < mebibyte {
		return "", nil, errors.New("it has no memory to hand out")
	}
	gpus := slices.DeleteFunc(gpusOf(n.GetMachine()), func(g gpu) bool { return isUnhealthy(n, g.Device) })
	slices.SortFunc(gpus, func(a, b gpu) int { return compareNumbered(a.file, b.file) })
	for _, g := range gpus {
		gres = append(gres, "NodeName="+n.GetName()+" Name=gpu"+setting("Type", gpuType(g))+
			setting("File", path.Join(o.DeviceDir, g.file))+setting("Cores", l.coresNear(g.Device).String()))
	}
	line = fmt.Sprintf("NodeName=%s CPUs=%d Sockets=%d CoresPerSocket=%d ThreadsPerCore=%d RealMemory=%d",
		n.GetName(), len(l.cpus), l.sockets, l.coresPerSocket, l.threads, memory/mebibyte)
	return line + setting("CpuSpecList", l.wholeCoresOf(kept).String()) + setting("Gres", gresCounts(gpus)) +
		setting("Features", features(n, o.Features)), gres, nil
}

// isUnhealthy reports whether the agent or an operator says that a device is.
func isUnhealthy(n *pb.Node, d *pb.Device) bool {
	return d.GetUnhealthy() || slices.ContainsFunc(n.GetUnhealthyDevices(), func(marked *pb.DeviceRef) bool {
		return marked.GetResource() == d.GetResource() && marked.GetId() == d.GetId()
	})
}

// setting returns " KEY=VALUE", or nothing for an empty value.
func setting(key, value string) string {
	if value == "" {
		return ""
	}
	return " " + key + "=" + value
}

// keptCPUs returns those that a node does not hand out.
func keptCPUs(n *pb.Node) (fleet.CPUSet, error) {
	kept, err := fleet.ParseCPUSet(n.GetSystemReserve().GetCpus())
	if err != nil || n.GetSystemReserve().GetGrantIsolatedCpus() {
		return kept, err
	}
	isolated, err := fleet.ParseCPUSet(n.GetMachine().GetIsolatedCpus())
	return kept.Union(isolated), err
}

// gpuType is never empty, since Slurm refuses a mixture of GPUs with and without a
// type. It starts with a letter, or "gpu:4090" would be a count.
func gpuType(g gpu) string {
	name := strings.Trim(notInType.ReplaceAllString(strings.ToLower(g.GetAttributes()[fleet.AttributeModel]), "_"), "_")
	if name == "" || name[0] <= '9' {
		vendor, _, _ := strings.Cut(g.GetResource(), ".")
		name = strings.TrimSuffix(vendor+"_"+name, "_")
	}
	return shortened(name)
}

func gresCounts(gpus []gpu) string {
	var types []string
	counts := map[string]int{}
	for _, g := range gpus {
		counts[gpuType(g)]++
		if counts[gpuType(g)] == 1 {
			types = append(types, gpuType(g))
		}
	}
	for i, name := range types {
		types[i] = fmt.Sprintf("gpu:%s:%d", name, counts[name])
	}
	return strings.Join(types, ",")
}

func features(n *pb.Node, keys []string) string {
	var words []string
	for _, key := range keys {
		if word, has := labelWord(n, key); has {
			words = append(words, word)
		}
	}
	return strings.Join(words, ",")
}

// labelWord spells a node's label as KEY-VALUE without the key's domain, or as KEY where the node lacks it.
func labelWord(n *pb.Node, key string) (word string, has bool) {
	word = escaped(path.Base(key))
	value, has := n.GetLabels()[key]
	if has {
		word += "-" + escaped(value)
	}
	return word, has
}

// switchLines describes a switch and those below it. A name includes its parents',
// since two zones may each have a rack r1.
func switchLines(name, prefix string, nodes []*pb.Node, levels []string) []string {
	if len(levels) == 0 {
		return []string{"SwitchName=" + name + " Nodes=" + strings.Join(convert.Map(nodes, (*pb.Node).GetName), ",")}
	}
	below := map[string][]*pb.Node{}
	for _, n := range nodes {
		word, _ := labelWord(n, levels[0])
		below[prefix+word] = append(below[prefix+word], n)
	}
	var lines, children []string
	for _, child := range slices.Sorted(maps.Keys(below)) {
		children = append(children, shortened(child))
		lines = append(lines, switchLines(shortened(child), child+".", below[child], levels[1:])...)
	}
	return append(lines, "SwitchName="+name+" Switches="+strings.Join(children, ","))
}
