package fleet

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestParseCPUSet(t *testing.T) {
	for _, tc := range []struct{ text, want, problem string }{
		{text: "", want: ""},
		{text: "3,0-2,8\n", want: "0-3,8"},
		{text: "60-130, 8191", want: "60-130,8191"},
		{text: "1,1,0-1", want: "0-1"},
		{text: "3-1", problem: "backwards"},
		{text: "8192", problem: "highest"},
		{text: "-1", problem: "not a CPU id"},
		{text: "0,,1", problem: "not a CPU id"},
	} {
		set, err := ParseCPUSet(tc.text)
		if set.String() != tc.want || (err == nil) != (tc.problem == "") || err != nil && !strings.Contains(err.Error(), tc.problem) {
			t.Errorf("%q: got %q, %v; want %q, %q", tc.text, set, err, tc.want, tc.problem)
		}
	}
}

func TestCPUSetOperationsAgreeWithLists(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	random := func() []int { return r.Perm(1 + r.IntN(200))[:r.IntN(2)*r.IntN(2)] }
	for range 2000 {
		a, b := slices.Concat(random(), random(), r.Perm(r.IntN(70))), slices.Concat(random(), random(), r.Perm(r.IntN(70)))
		where := func(keep func(inA, inB bool) bool) CPUSet {
			return NewCPUSet(slices.DeleteFunc(slices.Concat(a, b), func(id int) bool {
				return !keep(slices.Contains(a, id), slices.Contains(b, id))
			})...)
		}
		x, y := NewCPUSet(a...), NewCPUSet(b...)
		both, onlyA := where(func(a, b bool) bool { return a && b }), where(func(a, b bool) bool { return a && !b })
		if !x.Union(y).Equal(where(func(a, b bool) bool { return a || b })) || !x.Intersection(y).Equal(both) ||
			!x.Difference(y).Equal(onlyA) || x.Overlap(y) != both.Len() || x.IsSubsetOf(y) != onlyA.IsEmpty() {
			t.Fatalf("an operation on %s and %s is wrong", x, y)
		}
	}
}
