package output

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// This file spells values for the cells of tables.

// Decimal spells a whole number.
func Decimal[T int | int32 | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

// Counted gives "1 node" or "3 nodes".
func Counted[T int | int32 | int64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Decimal(n) + " " + noun + "s"
}

// JoinEach spells each item and joins the results.
func JoinEach[T any](items []T, separator string, spell func(T) string) string {
	return strings.Join(convert.Map(items, spell), separator)
}

func idList(ids []int32) string { return JoinEach(ids, ",", Decimal[int32]) }

// pairWords lists KEY=VALUE in the order of the keys.
func pairWords(pairs map[string]string) []string {
	var words []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		words = append(words, key+"="+pairs[key])
	}
	return words
}

// roundedQuantity spells a quantity for people. One that is absent is zero.
func roundedQuantity(resource, text string) string {
	if text == "" {
		return "0"
	}
	magnitude, negative := strings.CutPrefix(text, "-")
	value, err := convert.Quantity(resource, magnitude)
	if err != nil {
		return text
	}
	if negative {
		value = -value
	}
	return fleet.RoundQuantity(resource, value)
}

// resourceOrder lists resource names with CPU and memory first.
func resourceOrder(quantities map[string]string) []string {
	rank := map[string]int{fleet.ResourceCPU: -2, fleet.ResourceMemory: -1}
	names := slices.Sorted(maps.Keys(quantities))
	slices.SortStableFunc(names, func(a, b string) int { return rank[a] - rank[b] })
	return names
}

// outOf gives "PART/WHOLE" for one resource, or nothing where there is none of it.
func outOf(resource string, part, whole map[string]string) string {
	if whole[resource] == "" {
		return ""
	}
	return roundedQuantity(resource, part[resource]) + "/" + roundedQuantity(resource, whole[resource])
}

// extendedOutOf is outOf for each device resource, by name.
func extendedOutOf(part, whole map[string]string) string {
	names := slices.DeleteFunc(resourceOrder(whole), func(name string) bool { return !fleet.IsExtended(name) })
	return JoinEach(names, ",", func(name string) string { return name + "=" + outOf(name, part, whole) })
}

func taintWord(t *pb.Taint) string {
	return fleet.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: fleet.TaintEffect(t.GetEffect())}.String()
}

func deviceWord(d *pb.DeviceGrant) string {
	if d.GetShare() != "" {
		return d.GetId() + "@" + d.GetShare()
	}
	return d.GetId()
}

// memberName is GROUP/INDEX, or the index alone in a group that has no name of its own.
func memberName(m *pb.Member) string {
	name := Decimal(m.GetIndex())
	if m.GetSpare() {
		name = "spare-" + name
	}
	if m.GetGroup() == "0" || m.GetGroup() == "" {
		return name
	}
	return m.GetGroup() + "/" + name
}

func ageOf(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	// The server's clock may be a little ahead of this machine's.
	return duration.HumanDuration(max(0, time.Since(t.AsTime())))
}

func timeLeft(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return duration.HumanDuration(max(0, time.Until(t.AsTime()).Round(time.Second)))
}

// LocalTime spells a time in this machine's zone.
func LocalTime(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.RFC3339)
}

// nodeList names the first few of the members' nodes.
func nodeList(members []*pb.Member) string {
	return firstFew(convert.Map(members, (*pb.Member).GetNode))
}

// firstFew lists the first few different names, and counts the rest.
func firstFew(names []string) string {
	const most = 3
	var shown []string
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] && len(shown) < most {
			shown = append(shown, name)
		}
		seen[name] = true
	}
	text := strings.Join(shown, ",")
	if len(seen) > most {
		text += fmt.Sprintf(",+%d", len(seen)-most)
	}
	return text
}

func nodeCondition(n *pb.Node) string {
	condition := "Ready"
	switch {
	case n.GetNotReady() && n.GetStale():
		condition = "NotReady,Stale"
	case n.GetNotReady():
		condition = "NotReady"
	case n.GetStale():
		condition = "Stale"
	}
	if n.GetCordoned() && n.GetDrain().GetState() != "started" {
		condition += ",Cordoned"
	}
	return condition + drainCondition(n)
}

func reservationCondition(r *pb.Reservation) string {
	condition := r.GetState()
	if r.GetWorkload().GetReclaimable() {
		condition += ",reclaimable"
	}
	if r.GetDegraded() {
		condition += ",degraded"
	}
	if e := r.GetEviction(); e != nil {
		condition += "," + e.GetReason()
	}
	return condition
}
