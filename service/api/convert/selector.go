package convert

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

var kubectlOperators = map[selection.Operator]fleet.Operator{
	selection.Equals: fleet.OpIn, selection.DoubleEquals: fleet.OpIn, selection.In: fleet.OpIn,
	selection.NotEquals: fleet.OpNotIn, selection.NotIn: fleet.OpNotIn,
	selection.Exists: fleet.OpExists, selection.DoesNotExist: fleet.OpDoesNotExist,
	selection.GreaterThan: fleet.OpGt, selection.LessThan: fleet.OpLt,
}

// ParseSelector reads a label selector in kubectl's syntax. An empty one picks everything.
func ParseSelector(text string) (fleet.Selector, error) {
	const mostBytes = 64 << 10
	if err := fleet.CheckLimit("", len(text), mostBytes); err != nil || text == "" {
		return fleet.Selector{}, err
	}
	parsed, err := labels.ParseToRequirements(text)
	if err != nil {
		return fleet.Selector{}, fleet.Invalid("", "%s is not a selector such as \"rack in (r1,r2),!spare\": %.200v", quoted(text), err.Error())
	}
	return fleet.Selector{Requirements: Map(parsed, func(r labels.Requirement) fleet.Requirement {
		return fleet.Requirement{Key: r.Key(), Operator: kubectlOperators[r.Operator()], Values: sortedSet(r.ValuesUnsorted())}
	})}, nil
}

func equalities(pairs map[string]string) []fleet.Requirement {
	return Map(sortedKeys(pairs), func(key string) fleet.Requirement {
		return fleet.Requirement{Key: key, Operator: fleet.OpIn, Values: []string{pairs[key]}}
	})
}

// selectorOf orders the requirements and drops repeats, so that equal selectors share caches.
func selectorOf(requirements ...[]fleet.Requirement) fleet.Selector {
	compare := func(a, b fleet.Requirement) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Operator, b.Operator), slices.Compare(a.Values, b.Values))
	}
	all := slices.Concat(requirements...)
	slices.SortFunc(all, compare)
	return fleet.Selector{Requirements: slices.CompactFunc(all, func(a, b fleet.Requirement) bool { return compare(a, b) == 0 })}
}

func requirementOf(r *pb.Requirement) fleet.Requirement {
	return fleet.Requirement{Key: r.GetKey(), Operator: fleet.Operator(r.GetOperator()), Values: r.GetValues()}
}

func comparesNumbers(op fleet.Operator) bool { return op == fleet.OpGt || op == fleet.OpLt }

// labelSelectorOf builds a selector with further requirements. An absent selector picks nothing.
func labelSelectorOf(s *pb.LabelSelector, more []fleet.Requirement) fleet.Selector {
	if s == nil {
		return fleet.Selector{Nothing: true}
	}
	return selectorOf(equalities(s.GetMatchLabels()), Map(s.GetMatchExpressions(), requirementOf), more)
}

// ownValues compares each key with the member's own value of it, as the API
// server does for matchLabelKeys. A key that the member lacks is skipped.
func ownValues(keys []string, op fleet.Operator, own map[string]string) []fleet.Requirement {
	var requirements []fleet.Requirement
	for _, key := range keys {
		if value, ok := own[key]; ok {
			requirements = append(requirements, fleet.Requirement{Key: key, Operator: op, Values: []string{value}})
		}
	}
	return requirements
}
