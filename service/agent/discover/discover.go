// Package discover reads a machine's hardware from sysfs or hwloc XML, adds
// what nvidia-smi knows, and applies a site's configuration.
//
// Faulty or missing firmware data is repaired with a warning, so a result
// always passes fleet.NewMachine. An error means that a source is unreadable,
// lacks something essential, or describes another machine.
package discover

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/textfile"
)

// Sources says where the hardware is described. The zero value reads this
// machine's sysfs and nothing else.
type Sources struct {
	// Root holds sys/ and proc/. No read leaves it, even through a link.
	Root string
	// HwlocXML names a file that is read in place of sysfs.
	HwlocXML string
	// SMI is the installed nvidia-smi, or nil.
	SMI *SMI
	// SavedQuery, SavedTopo and SavedList name files of nvidia-smi's output, which are read in place of running it.
	SavedQuery, SavedTopo, SavedList string
	// Config names the file that maps and corrects devices.
	Config string
}

// Result is a machine and what was wrong with its description.
type Result struct {
	Machine *fleet.Machine
	// NVLinkDomain is the value for NVLinkDomainLabel. It is empty where NVLink does not reach other machines.
	NVLinkDomain string
	Warnings     []string
}

// Local discovers the machine that the program runs on.
func Local(ctx context.Context) (*Result, error) {
	return Read(ctx, Sources{SMI: FindSMI()})
}

// Read discovers a machine.
func Read(ctx context.Context, s Sources) (*Result, error) {
	inv, err := s.readBase()
	if err != nil {
		return nil, err
	}
	inv.classify()
	domain, err := s.addNvidia(ctx, inv)
	if err != nil {
		return nil, err
	}
	if err := withFile(s.Config, inv.configure); err != nil {
		return nil, err
	}
	result, err := inv.finish()
	if err != nil {
		return nil, err
	}
	result.NVLinkDomain = domain
	return result, nil
}

func (s Sources) readBase() (*inventory, error) {
	if s.HwlocXML != "" {
		inv := &inventory{}
		return inv, withFile(s.HwlocXML, inv.readHwloc)
	}
	dir := cmp.Or(s.Root, "/")
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	inv, err := readSysfs(root.FS())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return inv, nil
}

func (s Sources) addNvidia(ctx context.Context, inv *inventory) (nvlinkDomain string, err error) {
	if s.SMI != nil && s.SavedQuery == "" && s.SavedTopo == "" && s.SavedList == "" {
		s.SMI.describe(ctx, inv)
		return inv.nvlinkDomain(s.SMI.domain), nil
	}
	if err := withFile(s.SavedQuery, func(text string) error {
		nvlinkDomain = inv.nvlinkDomain(text)
		return inv.addQuery(text)
	}); err != nil {
		return "", err
	}
	if err := withFile(s.SavedTopo, inv.addSavedTopo); err != nil {
		return "", err
	}
	return nvlinkDomain, withFile(s.SavedList, inv.addList)
}

// maxFileBytes is far above the hwloc XML of the largest machines.
const maxFileBytes = 64 << 20

// withFile passes the text of a user's file to use. An empty path does nothing.
func withFile(path string, use func(text string) error) error {
	if path == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(textfile.NewReader(file), maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(raw) > maxFileBytes {
		return fmt.Errorf("%s is larger than the limit of %s", path, fleet.FormatBytes(maxFileBytes))
	}
	if err := use(string(raw)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
