package discover

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/topoplace/topoplace/service/fleet"
)

var shortPaths = strings.NewReplacer("CPU/", cpuDir+"/", "NODE/", nodeDir+"/", "PCI/", pciDir+"/", "/T/", "/topology/", "NV/", nvidiaDir+"/")

// tree builds a dump from lines of "path=text" and "path->target". A path may
// hold one {a,b} to stand for several, and the text \n and \0.
func tree(text string) fstest.MapFS {
	files := fstest.MapFS{}
	for line := range strings.Lines(text) {
		name, content, isFile := strings.Cut(strings.TrimSpace(line), "=")
		file := &fstest.MapFile{Data: []byte(strings.NewReplacer(`\n`, "\n", `\0`, "\x00").Replace(content) + "\n")}
		if !isFile {
			name, content, _ = strings.Cut(name, "->")
			file = &fstest.MapFile{Data: []byte(content), Mode: fs.ModeSymlink}
		}
		before, rest, _ := strings.Cut(name, "{")
		choices, after, _ := strings.Cut(rest, "}")
		for choice := range strings.SplitSeq(choices, ",") {
			if path := shortPaths.Replace(before + choice + after); fs.ValidPath(path) {
				files[path] = file
			}
		}
	}
	return files
}

func readTree(text string) (*Result, error) {
	inv, err := readSysfs(tree(text))
	if err != nil {
		return nil, err
	}
	inv.classify()
	return inv.finish()
}

// facts spells a result as lines that tests can look for.
func facts(r *Result) string {
	m := r.Machine
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	add("online %s; offline %s; isolated %s; model %s;", m.Online, m.Offline, m.Isolated, m.CPUModel)
	add("cores %s; l3 %s;", strings.Join(cpuLists(m.Cores), " "), strings.Join(cpuLists(m.L3Groups), " "))
	for _, socket := range m.Sockets {
		add("socket %d %s;", socket.ID, socket.CPUs)
	}
	add("%d nodes; %d devices; %d links; %d warnings;", len(m.NUMANodes), len(m.Devices), len(m.Links), len(r.Warnings))
	for i, n := range m.NUMANodes {
		add("node %d %s %s cpus %s; pages %v; distances %v", n.ID, n.Kind, fleet.FormatBytes(n.MemoryBytes), m.Cells[i].CPUs, n.Hugepages, n.Distances)
	}
	for _, d := range m.Devices {
		add("%s %s numa %v path %v of %s;", d.ID, d.Resource, d.NUMA, d.PCIPath, d.PhysicalFunction)
		add("%s unhealthy=%v", d.ID, d.Unhealthy)
		for key, value := range d.Attributes {
			add("%s %s=%s;", d.ID, key, value)
		}
	}
	for _, l := range m.Links {
		add("%s %s %s x%d %d;", l.A.ID, l.Kind, l.B.ID, l.Lanes, l.MBPerSecond)
	}
	return strings.Join(append(lines, r.Warnings...), "\n")
}

func cpuLists(groups []fleet.CPUGroup) []string {
	var lists []string
	for _, group := range groups {
		lists = append(lists, group.CPUs.String())
	}
	return lists
}

// expect checks for each of the |-separated parts of want, among the facts or in the error.
func expect(t *testing.T, r *Result, err error, want string) {
	t.Helper()
	got := fmt.Sprint("error: ", err)
	if err == nil {
		got = facts(r)
	} else if !strings.HasPrefix(want, "error") {
		t.Fatal(err)
	}
	for part := range strings.SplitSeq(want, "|") {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in:\n%s", part, got)
		}
	}
}

func fixture(t testing.TB, name string) string {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(raw)
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}
