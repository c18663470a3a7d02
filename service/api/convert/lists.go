package convert

import (
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Each converts a list that has a limit, and names the element at fault.
func Each[In, Out any](field string, list []In, limit int, convert func(In) (Out, error)) ([]Out, error) {
	if err := fleet.CheckLimit(field, len(list), limit); err != nil || len(list) == 0 {
		return nil, err
	}
	out := make([]Out, len(list))
	for i, item := range list {
		var err error
		if out[i], err = convert(item); err != nil {
			return nil, fleet.Under(fmt.Sprintf("%s[%d]", field, i), err)
		}
	}
	return out, nil
}

// checkEach is Each for a list that is only checked.
func checkEach[T any](field string, list []T, limit int, check func(T) error) error {
	return errorOf(Each(field, list, limit, func(item T) (struct{}, error) { return struct{}{}, check(item) }))
}

// errorOf keeps only a parser's error, for a check. valueOf keeps only its value, for input that was checked before.
func errorOf[T any](_ T, err error) error { return err }
func valueOf[T any](value T, _ error) T   { return value }

type set[T comparable] map[T]bool

// add reports whether the item is new.
func (s set[T]) add(item T) bool {
	isNew := !s[item]
	s[item] = true
	return isNew
}

// Map converts each element of a list. An empty list gives nil.
func Map[In, Out any](list []In, convert func(In) Out) []Out {
	if len(list) == 0 {
		return nil
	}
	out := make([]Out, len(list))
	for i, item := range list {
		out[i] = convert(item)
	}
	return out
}

func ints(ids []int32) []int   { return Map(ids, func(id int32) int { return int(id) }) }
func int32s(ids []int) []int32 { return Map(ids, func(id int) int32 { return int32(id) }) }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// sortedSet sorts a list in place and drops its repeats.
func sortedSet(list []string) []string {
	slices.Sort(list)
	return slices.Compact(list)
}
