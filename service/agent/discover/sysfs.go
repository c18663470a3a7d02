package discover

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	cpuDir    = "sys/devices/system/cpu"
	nodeDir   = "sys/devices/system/node"
	pciDir    = "sys/bus/pci/devices"
	kfdDir    = "sys/devices/virtual/kfd/kfd/topology/nodes"
	nvidiaDir = "proc/driver/nvidia/gpus"
)

// sysfs reads a tree in which any file may be missing.
type sysfs struct {
	*inventory
	files   fs.FS
	cpuinfo string
	online  fleet.CPUSet
}

func readSysfs(files fs.FS) (*inventory, error) {
	s := &sysfs{inventory: &inventory{}, files: files}
	s.cpuinfo = s.text("proc/cpuinfo")
	s.readCPUs()
	if len(s.cpus) == 0 {
		return nil, errors.New("no online CPU in " + cpuDir + " or proc/cpuinfo; the root must be the folder that holds sys/ and proc/")
	}
	s.readNodes()
	s.readPCI()
	s.readResctrl()
	return s.inventory, nil
}

// read returns a file's bytes, or nothing. It opens only regular files, because a pipe in a dump would block.
func (s *sysfs) read(name string) []byte {
	const maxBytes = 32 << 20 // proc/cpuinfo takes 3 KiB a CPU.
	if info, err := fs.Stat(s.files, name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := s.files.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxBytes))
	if err != nil {
		return nil
	}
	return raw
}

// text returns a file's trimmed text. Some kernels end it with a NUL.
func (s *sysfs) text(parts ...string) string {
	text, _, _ := strings.Cut(string(s.read(path.Join(parts...))), "\x00")
	return strings.TrimSpace(text)
}

func (s *sysfs) isDir(parts ...string) bool {
	info, err := fs.Stat(s.files, path.Join(parts...))
	return err == nil && info.IsDir()
}

// names lists a folder in order.
func (s *sysfs) names(parts ...string) []string {
	if !s.isDir(parts...) {
		return nil
	}
	entries, _ := fs.ReadDir(s.files, path.Join(parts...)) // What was read before an error still counts.
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// numbered returns the numbers of a folder's entries such as cpu0 and cpu12, in ascending order.
func (s *sysfs) numbered(dir, prefix string, highest int) []int {
	var ids []int
	for _, name := range s.names(dir) {
		if id, ok := parseID(strings.TrimPrefix(name, prefix), highest); ok && name == prefix+strconv.Itoa(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// target returns where a link points, without following it.
func (s *sysfs) target(parts ...string) string {
	target, err := fs.ReadLink(s.files, path.Join(parts...))
	if err != nil {
		return ""
	}
	return path.Clean(target)
}

// set reads the first of the files that holds a CPU set. A file whose name ends
// in "map", "siblings" or "cpus" is a mask, and any other a list.
func (s *sysfs) set(dir string, names ...string) (fleet.CPUSet, bool) {
	for _, name := range names {
		text := s.text(dir, name)
		if text == "" || text == "(null)" {
			continue
		}
		parse := fleet.ParseCPUSet
		if strings.HasSuffix(name, "map") || strings.HasSuffix(name, "siblings") || strings.HasSuffix(name, "cpus") {
			parse = parseMask
		}
		set, err := parse(text)
		if err == nil {
			return set, true
		}
		s.warn("%s/%s is ignored: %v", dir, name, err)
	}
	return fleet.CPUSet{}, false
}
