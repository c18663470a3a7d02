package fleet

import (
	"cmp"
	"iter"
	"slices"
)

// Rank names one member of a reservation, by its Group and Index.
type Rank struct{ Group, Index int }

// RankOf names a member.
func RankOf(m *Member) Rank { return Rank{m.Group, m.Index} }

// Member returns the member of a rank, or nil.
func (r *Reservation) Member(rank Rank) *Member {
	at, found := slices.BinarySearchFunc(r.Members, &Member{Group: rank.Group, Index: rank.Index}, CompareRanks)
	if !found {
		return nil
	}
	return r.Members[at]
}

// CompareRanks orders the members of one reservation by group and then by rank.
func CompareRanks(a, b *Member) int {
	return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Index, b.Index))
}

// CompareMembers orders members by reservation and then by rank.
func CompareMembers(a, b *Member) int { return cmp.Or(a.Owner.Compare(b.Owner), CompareRanks(a, b)) }

// PairByRank compares two versions of a reservation's members, each in order of
// rank. It yields the old and the new member of each rank where they are not
// the very same. Either is nil where its version lacks the rank.
func PairByRank(old, next []*Member) iter.Seq2[*Member, *Member] {
	return func(yield func(*Member, *Member) bool) {
		for len(old)+len(next) > 0 {
			var a, b *Member
			switch {
			case len(next) == 0 || len(old) > 0 && CompareRanks(old[0], next[0]) < 0:
				a, old = old[0], old[1:]
			case len(old) == 0 || CompareRanks(old[0], next[0]) > 0:
				b, next = next[0], next[1:]
			default:
				a, b, old, next = old[0], next[0], old[1:], next[1:]
			}
			if a != b && !yield(a, b) {
				return
			}
		}
	}
}
