package fleet

import (
	"slices"
	"strconv"
	"strings"
)

// Operator compares a label with a requirement's values, as in Kubernetes.
type Operator string

// The operators. Gt and Lt compare integers.
const (
	OpIn           Operator = "In"
	OpNotIn        Operator = "NotIn"
	OpExists       Operator = "Exists"
	OpDoesNotExist Operator = "DoesNotExist"
	OpGt           Operator = "Gt"
	OpLt           Operator = "Lt"
)

// Requirement is one condition on one label.
type Requirement struct {
	Key      string
	Operator Operator
	Values   []string
}

// Holds reports whether a label's value, or its absence, meets the requirement.
func (r *Requirement) Holds(value string, present bool) bool {
	switch r.Operator {
	case OpIn:
		return present && slices.Contains(r.Values, value)
	case OpNotIn:
		return !present || !slices.Contains(r.Values, value)
	case OpExists:
		return present
	case OpDoesNotExist:
		return !present
	case OpGt, OpLt:
		return present && len(r.Values) == 1 && r.ordered(value)
	}
	return false
}

func (r *Requirement) ordered(value string) bool {
	have, errHave := strconv.ParseInt(value, 10, 64)
	bound, errBound := strconv.ParseInt(r.Values[0], 10, 64)
	if errHave != nil || errBound != nil {
		return false
	}
	return r.Operator == OpGt && have > bound || r.Operator == OpLt && have < bound
}

// Selector picks objects by their labels. The zero value picks everything.
type Selector struct {
	Requirements []Requirement
	// Nothing stands for an absent Kubernetes selector, which picks no object.
	Nothing bool
}

// IsEverything reports whether the selector has no condition.
func (s Selector) IsEverything() bool { return !s.Nothing && len(s.Requirements) == 0 }

// Matches reports whether the labels meet every requirement.
func (s Selector) Matches(labels map[string]string) bool {
	for i := range s.Requirements {
		r := &s.Requirements[i]
		if value, present := labels[r.Key]; !r.Holds(value, present) {
			return false
		}
	}
	return !s.Nothing
}

// String spells the selector as kubectl does.
func (s Selector) String() string {
	if s.Nothing {
		return "<none>"
	}
	parts := make([]string, len(s.Requirements))
	for i, r := range s.Requirements {
		parts[i] = r.String()
	}
	return strings.Join(parts, ",")
}

func (r *Requirement) String() string {
	values := strings.Join(r.Values, ",")
	switch {
	case r.Operator == OpExists:
		return r.Key
	case r.Operator == OpDoesNotExist:
		return "!" + r.Key
	case r.Operator == OpGt:
		return r.Key + ">" + values
	case r.Operator == OpLt:
		return r.Key + "<" + values
	case r.Operator == OpIn && len(r.Values) == 1:
		return r.Key + "=" + values
	}
	return r.Key + " " + strings.ToLower(string(r.Operator)) + " (" + values + ")"
}
