package interpod

import (
	"iter"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

type label struct{ key, value string }

// anchorsOf returns labels of which anything that the selector picks has
// exactly one. It returns false where the selector gives no such list.
func anchorsOf(s fleet.Selector) ([]label, bool) {
	for _, r := range s.Requirements {
		if r.Operator == fleet.OpIn {
			anchors := make([]label, 0, len(r.Values))
			for _, value := range slices.Compact(slices.Sorted(slices.Values(r.Values))) {
				anchors = append(anchors, label{r.Key, value})
			}
			return anchors, true
		}
	}
	return nil, s.Nothing
}

// byLabel is a set of items for each label.
type byLabel[T comparable] map[label]map[T]struct{}

func (b byLabel[T]) add(l label, item T) {
	if b[l] == nil {
		b[l] = map[T]struct{}{}
	}
	b[l][item] = struct{}{}
}

func (b byLabel[T]) remove(l label, item T) {
	if delete(b[l], item); len(b[l]) == 0 {
		delete(b, l)
	}
}

// selectors files items by their selector's anchors, so that the few which
// might pick a member are found without trying them all.
type selectors[T comparable] struct {
	filed byLabel[T]
}

// unanchored is where selectors without anchors are filed. No real label has an empty key.
var unanchored = label{}

func filingLabels(s fleet.Selector) []label {
	if anchors, ok := anchorsOf(s); ok {
		return anchors
	}
	return []label{unanchored}
}

func (s *selectors[T]) add(selector fleet.Selector, item T) {
	if s.filed == nil {
		s.filed = byLabel[T]{}
	}
	for _, l := range filingLabels(selector) {
		s.filed.add(l, item)
	}
}

func (s *selectors[T]) remove(selector fleet.Selector, item T) {
	for _, l := range filingLabels(selector) {
		s.filed.remove(l, item)
	}
}

// mayPick yields, once each and in no order, every item whose selector could match the labels.
func (s *selectors[T]) mayPick(labels map[string]string) iter.Seq[T] {
	return func(yield func(T) bool) {
		for item := range s.filed[unanchored] {
			if !yield(item) {
				return
			}
		}
		for key, value := range labels {
			for item := range s.filed[label{key, value}] {
				if !yield(item) {
					return
				}
			}
		}
	}
}
