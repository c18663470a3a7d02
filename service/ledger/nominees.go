package ledger

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// indexNominee follows a reservation that was saved or loaded.
func (s *State) indexNominee(r *fleet.Reservation) {
	if r.Live() && r.Nominated() {
		s.nominees[r.Key] = struct{}{}
	} else {
		delete(s.nominees, r.Key)
	}
}

// NomineesYieldingTo returns the nominated pods that a workload may treat as gone.
func (s *State) NomineesYieldingTo(owner fleet.Key, w *fleet.Workload) []*fleet.Member {
	var yielding []*fleet.Member
	for key := range s.nominees {
		if m := s.Reservation(key).Members[0]; m.YieldsTo(owner, w) {
			yielding = append(yielding, m)
		}
	}
	slices.SortFunc(yielding, fleet.CompareMembers)
	return yielding
}
