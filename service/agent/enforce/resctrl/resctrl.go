// Package resctrl gives tasks their ways of the L3 caches, and their share of memory bandwidth.
//
// Each member that holds ways has a resctrl group, and all reclaimable work has one. The
// default group, which has every other process, is kept off the held ways. The kernel hands
// a group down to new threads and processes, and each round adds any that are not in theirs.
package resctrl

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/intel/goresctrl/pkg/rdt"

	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/fleet"
)

// Mount is where Linux systems mount resctrl.
const Mount = "/sys/fs/resctrl"

const (
	// groupPrefix tells our groups from those of other programs, which are left alone.
	groupPrefix      = "topoplace-"
	reclaimableClass = "reclaimable"
)

// Groups keeps the groups of one machine. The library has global state, so a process can have only one.
type Groups struct {
	// Dir is where resctrl is mounted.
	Dir string

	// applied is the configuration that is in force, or empty before the first.
	applied string
	// bandwidth is the default group's MB line, as it was found.
	bandwidth string
}

// Writable reports whether this process may divide the caches of the resctrl at dir.
func Writable(dir string) bool {
	f, err := os.OpenFile(filepath.Join(dir, "schemata"), os.O_WRONLY, 0)
	return err == nil && f.Close() == nil
}

// allocation is a partition's or a class's entry in the library's configuration.
type allocation struct {
	L3      map[string]string     `json:"l3Allocation,omitempty"`
	MB      map[string][]string   `json:"mbAllocation,omitempty"`
	Classes map[string]allocation `json:"classes,omitempty"`
}

// Apply writes the groups that the plan needs, and puts each task in its own.
func (g *Groups) Apply(plan *enforce.Plan, tasks []enforce.Task) error {
	if len(plan.Caches) == 0 && plan.BandwidthPercent == 0 {
		return nil
	}
	if err := g.configure(plan); err != nil {
		return fmt.Errorf("dividing the caches: %w", err)
	}
	var err error
	for _, task := range tasks {
		if class := classOf(task.Member); class != "" {
			err = errors.Join(err, g.join(class, task.Threads()))
		}
	}
	return err
}

// classOf names a holder's class after its first ways, which no other member has.
func classOf(m *enforce.Member) string {
	switch {
	case len(m.CacheWays) > 0:
		return fmt.Sprintf("l3-%d-ways-%s", m.CacheWays[0].L3, m.CacheWays[0].Ways)
	case m.Reclaimable:
		return reclaimableClass
	}
	return ""
}

func classes(plan *enforce.Plan) map[string]allocation {
	all := map[string]allocation{}
	for _, m := range append([]*enforce.Member{{}}, plan.Members...) {
		class := allocation{L3: map[string]string{}}
		for _, cache := range plan.Caches {
			ways := cache.SharedWays
			if at := slices.IndexFunc(m.CacheWays, func(g fleet.CacheGrant) bool { return g.L3 == cache.L3 }); at >= 0 {
				ways = m.CacheWays[at].Ways
			} else if m.Reclaimable {
				ways = cache.ReclaimableWays
			}
			class.L3[strconv.Itoa(cache.Domain)] = "0x" + ways.String()
		}
		if m.Reclaimable && plan.BandwidthPercent > 0 {
			class.MB = map[string][]string{rdt.CacheIdAll: {strconv.Itoa(plan.BandwidthPercent) + "%"}}
		}
		all[classOf(m)] = class // The library takes the empty name for the default group.
	}
	return all
}

func (g *Groups) configure(plan *enforce.Plan) error {
	whole := allocation{Classes: classes(plan)}
	if len(plan.Caches) > 0 {
		whole.L3 = map[string]string{rdt.CacheIdAll: "100%"}
	}
	if plan.BandwidthPercent > 0 {
		whole.MB = map[string][]string{rdt.CacheIdAll: {"100%"}}
	}
	config, err := json.Marshal(map[string]map[string]allocation{"partitions": {"all": whole}})
	if err != nil || string(config) == g.applied {
		return err
	}
	// A machine on which nothing was ever asked for keeps what its administrator has set.
	if ours, _ := filepath.Glob(filepath.Join(g.Dir, groupPrefix+"*")); len(ours) == 0 && len(whole.Classes) == 1 && g.applied == "" {
		return nil
	}
	if g.applied == "" {
		rdt.SetLogger(slog.New(slog.DiscardHandler))
		if err := rdt.Initialize(groupPrefix); err != nil {
			return err
		}
	}
	if g.bandwidth == "" {
		g.bandwidth = bandwidthLine(g.Dir)
	}
	err = rdt.SetConfigFromData(config, true)
	if plan.BandwidthPercent == 0 && g.bandwidth != "" {
		err = errors.Join(err, g.restoreBandwidth())
	}
	if err == nil {
		g.applied = string(config)
	}
	return err
}

func bandwidthLine(dir string) string {
	schemata, _ := os.ReadFile(filepath.Join(dir, "schemata"))
	for line := range strings.Lines(string(schemata)) {
		if line = strings.ReplaceAll(line, " ", ""); strings.HasPrefix(line, "MB:") {
			return line
		}
	}
	return ""
}

// restoreBandwidth undoes the library's "no limit", which is 100. AMD's unit is not
// percent but an eighth of a gigabyte a second, so there it would throttle the whole machine.
func (g *Groups) restoreBandwidth() (err error) {
	groups, _ := filepath.Glob(filepath.Join(g.Dir, groupPrefix+"*"))
	for _, dir := range append(groups, g.Dir) {
		f, failure := os.OpenFile(filepath.Join(dir, "schemata"), os.O_WRONLY|os.O_APPEND, 0)
		if failure == nil {
			_, failure = f.WriteString(g.bandwidth)
			failure = errors.Join(failure, f.Close())
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (g *Groups) join(class string, threads []int) error {
	group, found := rdt.GetClass(class)
	if !found {
		g.applied = "" // The next round makes it again.
		return fmt.Errorf("the resctrl group %s%s has been removed", groupPrefix, class)
	}
	present, err := group.GetPids()
	if err != nil {
		return err
	}
	slices.Sort(present)
	var missing []string
	for _, thread := range threads {
		if _, in := slices.BinarySearch(present, strconv.Itoa(thread)); !in {
			missing = append(missing, strconv.Itoa(thread))
		}
	}
	return group.AddPids(missing...)
}
