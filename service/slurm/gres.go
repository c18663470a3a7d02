package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/textfile"
)

// gpu is a device with the file through which a job reaches it, relative to /dev.
type gpu struct {
	*pb.Device
	file string
}

// gpusOf returns a machine's GPUs that have a device file, healthy or not: AMD's and then NVIDIA's, each in PCI order.
func gpusOf(m *pb.Machine) []gpu {
	const firstRenderNode = 128
	return slices.Concat(
		gpusNamed(m, discover.ResourceAMD, "dri/renderD", firstRenderNode),
		gpusNamed(m, discover.ResourceNVIDIA, "nvidia", 0),
	)
}

// gpusNamed numbers a resource's files by the devices' minors. Where none is known it counts from
// first, by the runtime's numbers or else in PCI order. A GPU that lacks what the others have has no driver.
func gpusNamed(m *pb.Machine, resource, prefix string, first int) []gpu {
	devices := slices.DeleteFunc(slices.Clone(m.GetDevices()), func(d *pb.Device) bool { return d.GetResource() != resource })
	slices.SortStableFunc(devices, func(a, b *pb.Device) int {
		return cmp.Or(discover.ComparePCI(a.GetPciAddress(), b.GetPciAddress()), compareNumbered(a.GetId(), b.GetId()))
	})
	numberedBy := func(attribute string, first int) (gpus []gpu) {
		for _, d := range devices {
			if number, err := strconv.Atoi(d.GetAttributes()[attribute]); err == nil {
				gpus = append(gpus, gpu{d, prefix + strconv.Itoa(first+number)})
			}
		}
		return gpus
	}
	gpus := numberedBy(discover.AttributeMinor, 0)
	if gpus == nil {
		gpus = numberedBy(discover.AttributeIndex, first)
	}
	if gpus == nil {
		for i, d := range devices {
			gpus = append(gpus, gpu{d, prefix + strconv.Itoa(first+i)})
		}
	}
	return gpus
}

// compareNumbered orders names by their stems and then by the numbers that end them, as Slurm orders GPUs' files.
func compareNumbered(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), len(a)-len(b), strings.Compare(a, b))
}

// gresConf is what gres.conf says of GPUs, by node. The empty name stands for every node.
type gresConf struct {
	files map[string][]string
	// detected is set where Slurm asks the driver about the GPUs, and then puts them in PCI order.
	detected map[string]bool
}

// readGresConf reads the file beside slurm.conf. A cluster need not have one.
func readGresConf(dir string) (gresConf, error) {
	conf := gresConf{files: map[string][]string{}, detected: map[string]bool{}}
	if _, err := os.Stat(filepath.Join(dir, "gres.conf")); errors.Is(err, fs.ErrNotExist) {
		return conf, nil
	}
	return conf, conf.read(dir, "gres.conf", 0)
}

var (
	confComment      = regexp.MustCompile(`#.*`)
	confContinuation = regexp.MustCompile(`\\[ \t\r]*\n`)
	confInclude      = regexp.MustCompile(`(?i)^\s*include\s+(\S+)`)
	confSetting      = regexp.MustCompile(`(\w+)\s*=\s*"?([^\s"]*)`)
)

func (conf gresConf) read(dir, name string, depth int) error {
	const maxDepth = 10
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	if depth > maxDepth {
		return fmt.Errorf("%s includes itself", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(textfile.NewReader(file))
	if err != nil {
		return err
	}
	for line := range strings.Lines(confContinuation.ReplaceAllString(confComment.ReplaceAllString(string(text), ""), "")) {
		if included := confInclude.FindStringSubmatch(line); included != nil {
			err = conf.read(dir, included[1], depth+1)
		} else {
			err = conf.addLine(line)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (conf gresConf) addLine(line string) error {
	settings := map[string]string{}
	for _, match := range confSetting.FindAllStringSubmatch(line, -1) {
		settings[strings.ToLower(match[1])] = match[2]
	}
	nodes, errNodes := expandHosts(settings["nodename"])
	files, errFiles := expandHosts(cmp.Or(settings["file"], settings["files"]))
	if nodes == nil {
		nodes = []string{""}
	}
	for _, node := range nodes {
		if strings.EqualFold(settings["name"], "gpu") {
			conf.files[node] = append(conf.files[node], files...)
		}
		if library := settings["autodetect"]; library != "" {
			conf.detected[node] = !strings.EqualFold(library, "off")
		}
	}
	return cmp.Or(errNodes, errFiles)
}

// byIndex returns a node's GPUs by Slurm's index, with nil for one that the machine no longer has.
// The indexes come from gres.conf, so they stay as they are when a GPU is lost, until that is rewritten.
func (conf gresConf) byIndex(node string, m *pb.Machine) []*pb.Device {
	gpus := gpusOf(m)
	files := slices.SortedFunc(slices.Values(slices.Concat(conf.files[""], conf.files[node])), compareNumbered)
	if len(files) == 0 {
		return convert.Map(gpus, func(g gpu) *pb.Device { return g.Device })
	}
	devices := convert.Map(files, func(file string) *pb.Device {
		if i := slices.IndexFunc(gpus, func(g gpu) bool { return path.Base(g.file) == path.Base(file) }); i >= 0 {
			return gpus[i].Device
		}
		return nil
	})
	detected, ofNode := conf.detected[node]
	// Where a GPU has left the bus its place in PCI order is unknown, and the files' order is the best guess.
	if (detected || !ofNode && conf.detected[""]) && !slices.Contains(devices, nil) {
		slices.SortStableFunc(devices, func(a, b *pb.Device) int { return discover.ComparePCI(a.GetPciAddress(), b.GetPciAddress()) })
	}
	return devices
}
