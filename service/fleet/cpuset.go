package fleet

import (
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// CPUSet is an immutable set of CPU ids. The zero value is empty.
type CPUSet struct {
	words []uint64 // The last word is never zero.
}

// NewCPUSet returns the set of ids, each of which must lie in [0, MaxCPUID].
func NewCPUSet(ids ...int) CPUSet {
	if len(ids) == 0 {
		return CPUSet{}
	}
	words := make([]uint64, slices.Max(ids)/64+1)
	for _, id := range ids {
		words[id/64] |= 1 << (id % 64)
	}
	return CPUSet{words}
}

// ParseCPUSet reads the kernel's list syntax, such as "0-3,8".
func ParseCPUSet(text string) (CPUSet, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return CPUSet{}, nil
	}
	var words [MaxCPUID/64 + 1]uint64
	for part := range strings.SplitSeq(text, ",") {
		first, last, err := parseCPURange(part)
		if err != nil {
			return CPUSet{}, err
		}
		for word := first / 64; word <= last/64; word++ {
			low, high := max(first-word*64, 0), min(last-word*64, 63)
			words[word] |= ^uint64(0) >> (63 - high) &^ (1<<low - 1)
		}
	}
	return CPUSet{slices.Clone(trimmed(words[:]).words)}, nil
}

func parseCPURange(part string) (first, last int, err error) {
	from, to, isRange := strings.Cut(part, "-")
	if !isRange {
		to = from
	}
	low, errLow := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
	high, errHigh := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
	switch {
	case errLow != nil || errHigh != nil:
		return 0, 0, fmt.Errorf("%.40q is not a CPU id or a range such as 0-3", part)
	case low > high:
		return 0, 0, fmt.Errorf("the CPU range %.40q runs backwards", part)
	case high > MaxCPUID:
		return 0, 0, fmt.Errorf("CPU id %d is above the highest supported, %d", high, MaxCPUID)
	}
	return int(low), int(high), nil
}

func trimmed(words []uint64) CPUSet {
	for len(words) > 0 && words[len(words)-1] == 0 {
		words = words[:len(words)-1]
	}
	if len(words) == 0 {
		return CPUSet{}
	}
	return CPUSet{words}
}

// String gives the kernel's list syntax.
func (s CPUSet) String() string {
	var text []byte
	first, last := -1, -1
	flush := func() {
		if first < 0 {
			return
		}
		if len(text) > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(first), 10)
		if last > first {
			text = strconv.AppendInt(append(text, '-'), int64(last), 10)
		}
	}
	for id := range s.All() {
		if first < 0 || id != last+1 {
			flush()
			first = id
		}
		last = id
	}
	flush()
	return string(text)
}

// All yields the ids in ascending order.
func (s CPUSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s.words {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// List returns the ids in ascending order.
func (s CPUSet) List() []int {
	return slices.AppendSeq(make([]int, 0, s.Len()), s.All())
}

// Len returns the number of CPUs.
func (s CPUSet) Len() int {
	n := 0
	for _, word := range s.words {
		n += bits.OnesCount64(word)
	}
	return n
}

// IsEmpty reports whether the set has no CPU.
func (s CPUSet) IsEmpty() bool { return len(s.words) == 0 }

// Has reports whether id is in the set.
func (s CPUSet) Has(id int) bool {
	return id >= 0 && id/64 < len(s.words) && s.words[id/64]&(1<<(id%64)) != 0
}

// Equal reports whether both sets have the same CPUs.
func (s CPUSet) Equal(other CPUSet) bool { return slices.Equal(s.words, other.words) }

// Union returns the CPUs in either set.
func (s CPUSet) Union(other CPUSet) CPUSet {
	if len(s.words) < len(other.words) {
		s, other = other, s
	}
	if other.IsEmpty() {
		return s
	}
	words := slices.Clone(s.words)
	for i, word := range other.words {
		words[i] |= word
	}
	return CPUSet{words}
}

// Intersection returns the CPUs in both sets.
func (s CPUSet) Intersection(other CPUSet) CPUSet {
	words := make([]uint64, min(len(s.words), len(other.words)))
	for i := range words {
		words[i] = s.words[i] & other.words[i]
	}
	return trimmed(words)
}

// Difference returns the CPUs in s that other lacks.
func (s CPUSet) Difference(other CPUSet) CPUSet {
	if other.IsEmpty() {
		return s
	}
	words := slices.Clone(s.words)
	for i := range min(len(words), len(other.words)) {
		words[i] &^= other.words[i]
	}
	return trimmed(words)
}

// Overlap counts the CPUs in both sets, without allocating.
func (s CPUSet) Overlap(other CPUSet) int {
	n := 0
	for i := range min(len(s.words), len(other.words)) {
		n += bits.OnesCount64(s.words[i] & other.words[i])
	}
	return n
}

// IsSubsetOf reports whether other has every CPU of s.
func (s CPUSet) IsSubsetOf(other CPUSet) bool {
	if len(s.words) > len(other.words) {
		return false
	}
	for i, word := range s.words {
		if word&^other.words[i] != 0 {
			return false
		}
	}
	return true
}

// MarshalText writes the kernel's list syntax.
func (s CPUSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the kernel's list syntax.
func (s *CPUSet) UnmarshalText(text []byte) (err error) {
	*s, err = ParseCPUSet(string(text))
	return err
}
