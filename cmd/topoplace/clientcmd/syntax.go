package clientcmd

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// This file reads the short forms that flags and arguments use. It checks only
// their shape: the server judges the values.

func parseEach[Text, T any](texts []Text, parse func(Text) (T, error)) ([]T, error) {
	var parsed []T
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, value)
	}
	return parsed, nil
}

// cutStrength removes a trailing ":preferred" or ":required", which is the default.
func cutStrength(text string) (rest string, required bool) {
	if rest, preferred := strings.CutSuffix(text, ":preferred"); preferred {
		return rest, false
	}
	return strings.TrimSuffix(text, ":required"), true
}

func parseWithin(text string) (*pb.Within, error) {
	key, required := cutStrength(text)
	if key == "" || strings.ContainsAny(key, ":=") {
		return nil, cli.UsageErrorf("--within: %q is not KEY or KEY:preferred, such as rack", text)
	}
	return &pb.Within{TopologyKey: key, Required: required}, nil
}

func parseSlices(text string) (*pb.Slices, error) {
	number, key, _ := strings.Cut(text, ":")
	size, err := strconv.ParseInt(number, 10, 32)
	if err != nil || key == "" {
		return nil, cli.UsageErrorf("--slices: %q is not SIZE:KEY, such as 8:rack", text)
	}
	return &pb.Slices{Size: int32(size), TopologyKey: key}, nil
}

func parsePairing(text string) (*pb.DevicePairing, error) {
	rest, required := cutStrength(text)
	rest, closeness, _ := strings.Cut(rest, ":")
	resource, with, _ := strings.Cut(rest, "=")
	if resource == "" || with == "" {
		return nil, cli.UsageErrorf("--pair: %q is not RESOURCE=PARTNER[:CLOSENESS][:preferred], such as gpu=example.com/nic:pcie-switch", text)
	}
	return &pb.DevicePairing{Resource: resource, With: with, Closeness: cmp.Or(closeness, "pcie-switch"), Required: required}, nil
}

var deviceCondition = regexp.MustCompile(`^([^:]+):([^=!<>]+)(!=|=|>|<)([^=].*)$`)

func parseDeviceSelector(text string) (*pb.DeviceSelector, error) {
	parts := deviceCondition.FindStringSubmatch(text)
	if parts == nil {
		return nil, cli.UsageErrorf("--device-selector: %q is not RESOURCE:KEY=VALUE (or !=, >, <), such as 'gpu:memory>40Gi'", text)
	}
	operator := map[string]string{"=": "In", "!=": "NotIn", ">": "Gt", "<": "Lt"}[parts[3]]
	condition := &pb.Requirement{Key: parts[2], Operator: operator, Values: strings.Split(parts[4], "|")}
	return &pb.DeviceSelector{Resource: parts[1], MatchExpressions: []*pb.Requirement{condition}}, nil
}

// parseToleration reads KEY[=VALUE][:EFFECT]. Without a value any is tolerated.
func parseToleration(text string) *pb.Toleration {
	rest, effect, _ := strings.Cut(text, ":")
	key, value, hasValue := strings.Cut(rest, "=")
	if hasValue {
		return &pb.Toleration{Key: key, Operator: "Equal", Value: value, Effect: effect}
	}
	return &pb.Toleration{Key: key, Operator: "Exists", Effect: effect}
}

var selectorOperators = map[selection.Operator]string{
	selection.Equals: "In", selection.DoubleEquals: "In", selection.In: "In",
	selection.NotEquals: "NotIn", selection.NotIn: "NotIn",
	selection.Exists: "Exists", selection.DoesNotExist: "DoesNotExist",
	selection.GreaterThan: "Gt", selection.LessThan: "Lt",
}

func parseNodeSelector(text string) ([]*pb.Requirement, error) {
	parsed, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, cli.UsageErrorf("--selector: %w", err)
	}
	var requirements []*pb.Requirement
	for _, r := range parsed {
		requirements = append(requirements, &pb.Requirement{Key: r.Key(), Operator: selectorOperators[r.Operator()], Values: r.ValuesUnsorted()})
	}
	return requirements, nil
}

// parseReservationRef reads [NAMESPACE/]NAME[:UID]. A name has neither separator.
func parseReservationRef(text, namespace string) *pb.ReservationRef {
	rest, uid, _ := strings.Cut(text, ":")
	namespace, name := cutNamespace(rest, namespace)
	return &pb.ReservationRef{Namespace: namespace, Name: name, Uid: uid}
}

// cutNamespace reads [NAMESPACE/]NAME.
func cutNamespace(text, fallback string) (namespace, name string) {
	if namespace, name, found := strings.Cut(text, "/"); found {
		return cmp.Or(namespace, fallback), name
	}
	return fallback, text
}

// cutResource reads [RESOURCE=]REST.
func cutResource(text string) (resource, rest string) {
	if resource, rest, found := strings.Cut(text, "="); found {
		return resource, rest
	}
	return "", text
}

// parseMemberRef reads [GROUP/]INDEX.
func parseMemberRef(text string) (*pb.MemberRef, error) {
	cut := strings.LastIndex(text, "/")
	index, err := strconv.ParseInt(text[cut+1:], 10, 32)
	if err != nil {
		return nil, cli.UsageErrorf("%q is not a member: write INDEX or GROUP/INDEX, as the MEMBER column does", text)
	}
	return &pb.MemberRef{Group: text[:max(cut, 0)], Index: new(int32(index))}, nil
}

func parseRevision(text string) (int64, error) {
	revision, err := strconv.ParseInt(text, 10, 64)
	if err != nil || revision < 1 {
		return 0, cli.UsageErrorf("%q is not a revision: those are whole numbers from 1", text)
	}
	return revision, nil
}
