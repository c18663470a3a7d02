package interpod

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

type label struct{ key, value string }

// anyLabel stands for every label. No real label has an empty key.
var anyLabel = label{}

// byLabel is a set of items for each label.
type byLabel[T comparable] map[label]map[T]struct{}

func (b byLabel[T]) add(l label, item T) {
	if b[l] == nil {
		b[l] = map[T]struct{}{}
	}
	b[l][item] = struct{}{}
}

func (b byLabel[T]) remove(l label, item T) {
	delete(b[l], item)
	if len(b[l]) == 0 {
		delete(b, l)
	}
}

// rarest returns labels of which anything that the selector matches has exactly
// one: the values of the In requirement that has the fewest items. Where the
// selector has no such requirement, it returns anyLabel.
func (b byLabel[T]) rarest(s fleet.Selector) []label {
	if s.Nothing {
		return nil
	}
	best, fewest := []label{anyLabel}, -1
	for _, r := range s.Requirements {
		if r.Operator != fleet.OpIn {
			continue
		}
		var labels []label
		items := 0
		for _, value := range slices.Compact(slices.Sorted(slices.Values(r.Values))) {
			labels = append(labels, label{r.Key, value})
			items += len(b[label{r.Key, value}])
		}
		if fewest < 0 || items < fewest {
			best, fewest = labels, items
		}
	}
	return best
}

// file adds an item under labels that its selector requires, and returns those labels.
func (b byLabel[T]) file(s fleet.Selector, item T) []label {
	labels := b.rarest(s)
	for _, l := range labels {
		b.add(l, item)
	}
	return labels
}

// mayMatch yields, once each and in no order, every filed item whose selector could match the labels.
func (b byLabel[T]) mayMatch(labels map[string]string) iter.Seq[T] {
	return func(yield func(T) bool) {
		for item := range b[anyLabel] {
			if !yield(item) {
				return
			}
		}
		for key, value := range labels {
			for item := range b[label{key, value}] {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// mostExclusions bounds the NotIn requirements that expand rewrites, since each doubles the terms.
const mostExclusions = 3

// signedTerm is a term whose matches are added, or with a sign of -1 subtracted.
type signedTerm struct {
	fleet.PodTerm
	sign int
}

// expand rewrites a term as a sum of terms without NotIn, the widest first:
// "job, job notin (a)" becomes "job" minus "job, job in (a)".
//
// With mismatchLabelKeys every workload has a NotIn of its own, which matches
// nearly everyone, so each new member would have to be counted for each workload.
// After the rewrite they all share the first term, and the others match few members.
func expand(t *fleet.PodTerm) []signedTerm {
	widest := *t
	widest.Selector.Requirements = nil
	var excluded []fleet.Requirement
	for _, r := range t.Selector.Requirements {
		if r.Operator == fleet.OpNotIn && len(excluded) < mostExclusions {
			excluded = append(excluded, fleet.Requirement{Key: r.Key, Operator: fleet.OpIn, Values: r.Values})
		} else {
			widest.Selector.Requirements = append(widest.Selector.Requirements, r)
		}
	}
	terms := make([]signedTerm, 1<<len(excluded))
	for subset := range terms {
		term := widest
		for i, r := range excluded {
			if subset>>i&1 == 1 {
				term.Selector.Requirements = append(slices.Clip(term.Selector.Requirements), r)
			}
		}
		terms[subset] = signedTerm{term, 1 - 2*(bits.OnesCount(uint(subset))%2)}
	}
	return terms
}
