package kubelet

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

func (a *admission) membersWhere(test func(*fleet.Member) bool) []*fleet.Member {
	var members []*fleet.Member
	for _, m := range a.node.Members {
		if test(m) {
			members = append(members, m)
		}
	}
	return members
}

// firstOwner returns the least owner of some members, so that an answer does not depend on their order.
func firstOwner(members []*fleet.Member) fleet.Key { return slices.MinFunc(members, byOwner).Owner }

// reasonAbout returns a reason that names the first of some members and counts the rest.
func reasonAbout(code fleet.ReasonCode, members []*fleet.Member) fleet.Reason {
	reason := fleet.Reason{Code: code, Other: firstOwner(members)}
	if len(members) > 1 {
		reason.Args = []string{strconv.Itoa(len(members) - 1)}
	}
	return reason
}

// otherPods stands for some members in a refusal's message, which names no reservation.
func otherPods(members []*fleet.Member) string {
	if len(members) == 1 {
		return "another pod"
	}
	return fmt.Sprintf("another pod (and %d more)", len(members)-1)
}

func (a *admission) numaNames(cells fleet.CellMask) string {
	ids := fleet.NewCPUSet(a.node.Machine.NUMAIDs(cells)...).String()
	if cells.Len() == 1 {
		return "NUMA node " + ids
	}
	return "NUMA nodes " + ids
}

func numaCount(count int) string {
	if count == 1 {
		return "1 NUMA node"
	}
	return strconv.Itoa(count) + " NUMA nodes"
}

func (set *hintSet) what() string {
	parts := make([]string, len(set.supplies))
	for i, s := range set.supplies {
		parts[i] = fleet.Describe(s.resource, s.need)
	}
	return strings.Join(parts, " with ")
}

// verb makes a verb agree with what the hints are for.
func (set *hintSet) verb(plural string) string {
	if s := set.supplies[0]; fleet.InBytes(s.resource) || s.need == fleet.Whole {
		return plural + "s"
	}
	return plural
}

func (set *hintSet) reusedCells() fleet.CellMask {
	var cells fleet.CellMask
	for _, reused := range set.reused {
		cells |= reused
	}
	return cells
}
