package convert

import (
	"cmp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

var (
	setOperators = []fleet.Operator{fleet.OpIn, fleet.OpNotIn, fleet.OpExists, fleet.OpDoesNotExist}
	allOperators = append(slices.Clip(setOperators), fleet.OpGt, fleet.OpLt)

	kubectlOperators = map[selection.Operator]fleet.Operator{
		selection.Equals: fleet.OpIn, selection.DoubleEquals: fleet.OpIn, selection.In: fleet.OpIn,
		selection.NotEquals: fleet.OpNotIn, selection.NotIn: fleet.OpNotIn,
		selection.Exists: fleet.OpExists, selection.DoesNotExist: fleet.OpDoesNotExist,
		selection.GreaterThan: fleet.OpGt, selection.LessThan: fleet.OpLt,
	}
)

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

// requirement checks that the operator is allowed and has the values that it needs.
func requirement(r *pb.Requirement, allowed []fleet.Operator) (fleet.Requirement, error) {
	op := fleet.Operator(r.GetOperator())
	err := OneOf("operator", op, allowed...)
	switch n := len(r.GetValues()); {
	case err != nil:
	case (op == fleet.OpIn || op == fleet.OpNotIn) && n == 0:
		err = fleet.Invalid("values", "%s needs at least one value", op)
	case (op == fleet.OpExists || op == fleet.OpDoesNotExist) && n > 0:
		err = fleet.Invalid("values", "%s takes no values", op)
	case (op == fleet.OpGt || op == fleet.OpLt) && n != 1:
		err = fleet.Invalid("values", "%s takes exactly one value", op)
	}
	r.Values = sortedSet(r.Values)
	return fleet.Requirement{Key: r.GetKey(), Operator: op, Values: r.GetValues()}, err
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

func labelSelector(field string, s *pb.LabelSelector) (fleet.Selector, error) {
	if s == nil {
		return fleet.Selector{Nothing: true}, nil
	}
	expressions, err := Each("matchExpressions", s.GetMatchExpressions(), MaxTerms, func(r *pb.Requirement) (fleet.Requirement, error) {
		out, err := requirement(r, setOperators)
		for _, value := range out.Values {
			err = cmp.Or(err, labelValue("values", value))
		}
		return out, cmp.Or(LabelKey("key", r.GetKey()), err)
	})
	err = cmp.Or(Labels("matchLabels", s.GetMatchLabels()), err)
	return selectorOf(equalities(s.GetMatchLabels()), expressions), fleet.Under(field, err)
}

// withOwnLabels narrows a selector by the member's own value of each key, as
// the API server does for matchLabelKeys. A key that the member lacks is skipped.
func withOwnLabels(field string, s fleet.Selector, keys []string, op fleet.Operator, own map[string]string) (fleet.Selector, error) {
	if len(keys) == 0 {
		return s, nil
	}
	if s.Nothing {
		return s, fleet.Invalid(field, "needs a labelSelector")
	}
	var added []fleet.Requirement
	_, err := Each(field, keys, fleet.MaxLabels, func(key string) (string, error) {
		if value, ok := own[key]; ok {
			added = append(added, fleet.Requirement{Key: key, Operator: op, Values: []string{value}})
		}
		return key, LabelKey("", key)
	})
	return selectorOf(s.Requirements, added), err
}

func deviceSelector(s *pb.DeviceSelector) (fleet.DeviceSelector, error) {
	expressions, err := Each("matchExpressions", s.GetMatchExpressions(), MaxTerms, attributeRequirement)
	return fleet.DeviceSelector{Resource: s.GetResource(), Attributes: selectorOf(equalities(s.GetMatchAttributes()), expressions)},
		cmp.Or(deviceResource("resource", s.GetResource()), attributes("matchAttributes", s.GetMatchAttributes()), err)
}

// attributeRequirement turns the quantity of a Gt or Lt into the integer that attributes are compared with.
func attributeRequirement(r *pb.Requirement) (fleet.Requirement, error) {
	out, err := requirement(r, allOperators)
	if err = cmp.Or(LabelKey("key", r.GetKey()), err); err != nil || out.Operator != fleet.OpGt && out.Operator != fleet.OpLt {
		return out, err
	}
	bound, err := Quantity(fleet.ResourceMemory, r.Values[0])
	r.Values = []string{fleet.FormatBytes(bound)}
	out.Values = []string{strconv.FormatInt(bound, 10)}
	return out, fleet.Under("values[0]", err)
}

// attributes are like labels, but their values are free text such as a GPU's model name.
func attributes(field string, pairs map[string]string) error {
	err := fleet.CheckLimit("", len(pairs), fleet.MaxLabels)
	for _, key := range sortedKeys(pairs) {
		err = cmp.Or(err, LabelKey("", key), Text(key, pairs[key]))
	}
	return fleet.Under(field, err)
}
