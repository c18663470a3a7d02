package web

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

// number groups thousands: "12,345".
func number[N int | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// counted gives "1 node" or "2 nodes".
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

// quantity rounds an amount to what a reader can take in.
func quantity(resource string, value int64) string {
	switch {
	case fleet.InBytes(resource):
		return fleet.RoundQuantity(resource, value)
	case value >= fleet.Whole:
		return strings.TrimSuffix(number(value/fleet.Whole)+"."+number(value%fleet.Whole/100), ".0")
	}
	return fleet.RoundQuantity(resource, value-value%10)
}

func fraction[N int | int64](part, whole N) float64 {
	if whole <= 0 {
		return 0
	}
	return min(1, float64(part)/float64(whole))
}

// percent says 0% and 100% only where they are exact.
func percent(f float64) string {
	rounded := int(math.Round(100 * f))
	if f > 0 && f < 1 {
		rounded = min(max(rounded, 1), 99)
	}
	return strconv.Itoa(rounded) + "%"
}

// length spells a fraction for an SVG attribute.
func length(f float64) string { return strconv.FormatFloat(100*f, 'f', 1, 64) + "%" }

// isGPUDriver recognises a DRA driver or class such as gpu.nvidia.com.
func isGPUDriver(resource string) bool {
	return strings.HasPrefix(resource, "gpu.") && !strings.Contains(resource, "/")
}

func isGPU(resource string) bool { return capacity.IsGPU(resource) || isGPUDriver(resource) }

// resourceName gives a resource's everyday name where it has one.
func resourceName(resource string) string {
	switch base := path.Base(resource); {
	case resource == fleet.ResourceCPU, base == "gpu", base == "nic":
		return strings.ToUpper(base)
	case isGPUDriver(resource):
		return "GPU"
	case fleet.IsReclaimable(resource):
		return "reclaimable " + resourceName(fleet.Ordinary(resource))
	case base == "nic-vf":
		return "NIC function"
	case base == "accelerator":
		return base
	case fleet.IsHugepages(resource):
		return strings.TrimPrefix(resource, fleet.HugepagesPrefix) + " huge pages"
	case resource == fleet.ResourceEphemeralStorage:
		return "storage"
	}
	return resource
}

// resourceNoun is resourceName for an unspecified amount: "GPUs", "memory".
func resourceNoun(resource string) string {
	name := resourceName(resource)
	if name != resource && !fleet.InBytes(resource) {
		return name + "s"
	}
	return name
}

// amount gives "4 GPUs" or "64Gi memory".
func amount(resource string, value int64) string {
	if value > 0 && value <= fleet.Whole && !fleet.InBytes(resource) {
		return fleet.RoundQuantity(resource, value) + " " + resourceName(resource)
	}
	if size, ok := strings.CutPrefix(resource, fleet.HugepagesPrefix); ok {
		return quantity(resource, value) + " in " + size + " pages"
	}
	return quantity(resource, value) + " " + resourceNoun(resource)
}

// amounts gives "4 GPUs, 32 CPUs, 128Gi memory".
func amounts(r fleet.Resources) string {
	var parts []string
	sorted := capacity.SortedAmounts(r)
	slices.SortStableFunc(sorted, func(a, b fleet.Amount) int { return trueFirst(isGPU(a.Resource), isGPU(b.Resource)) })
	for _, a := range sorted {
		parts = append(parts, amount(a.Resource, a.Value))
	}
	return cmp.Or(strings.Join(parts, ", "), "no resources")
}

// alignmentWords is empty for an alignment that cannot make a node refuse.
func alignmentWords(a fleet.Alignment) string {
	switch a {
	case fleet.AlignSingleNUMANode:
		return "one NUMA node"
	case fleet.AlignSingleSocket:
		return "one socket"
	case fleet.AlignRestricted:
		return "fewest NUMA nodes"
	}
	return ""
}

// reachedWords names the alignment that members have reached. That is empty where they are not pinned.
func reachedWords(a fleet.Alignment) string {
	if a == "" {
		return "Not pinned"
	}
	return capitalized(cmp.Or(alignmentWords(a), "spread out"))
}

func alignmentReached(members ...*fleet.Member) string {
	if len(members) == 0 {
		return "–"
	}
	return reachedWords(capacity.WeakestAlignment(members...))
}

// slotsText marks a count that is not exact.
func slotsText(slots int, exact bool) string {
	if exact {
		return number(slots)
	}
	return "about " + number(slots)
}

// selectionWords gives "where rack=r1". It is empty for rules that select every node.
func selectionWords(rules *fleet.NodeRules) string {
	selector, whole := labelSelection(rules)
	var parts []string
	if rules.NodeName != "" {
		parts = append(parts, "the node is "+rules.NodeName)
	}
	if !selector.IsEverything() {
		parts = append(parts, selector.String())
	}
	if !whole {
		parts = append(parts, "its node affinity allows")
	}
	if parts == nil {
		return ""
	}
	return "where " + strings.Join(parts, " and ")
}

// labelSelection joins the node selector with the required node affinity. Where
// no one selector can say what the affinity does, it leaves that out and whole is false.
func labelSelection(rules *fleet.NodeRules) (selector fleet.Selector, whole bool) {
	if len(rules.Required) == 1 && len(rules.Required[0].Names) == 0 {
		return fleet.Selector{Requirements: slices.Concat(rules.Selector.Requirements, rules.Required[0].Labels.Requirements)}, true
	}
	return rules.Selector, len(rules.Required) == 0
}

// describeWorkload gives "8 × 4 GPUs, 32 CPUs on one NUMA node".
func describeWorkload(w *fleet.Workload) string {
	const shown = 2
	var parts []string
	for _, g := range w.Groups[:min(len(w.Groups), shown)] {
		text := amounts(g.Shape.Asks())
		if g.Count > 1 {
			text = number(g.Workers()) + " × " + text
		}
		if g.Shape.Alignment.Strict() {
			text += " on " + alignmentWords(g.Shape.Alignment)
		}
		if spares := g.Count - g.Workers(); spares > 0 {
			text += ", with " + counted(spares, "spare")
		}
		if nodes := selectionWords(&g.NodeRules); nodes != "" {
			text += ", " + nodes
		}
		parts = append(parts, text)
	}
	if more := len(w.Groups) - shown; more > 0 {
		parts = append(parts, counted(more, "more group"))
	}
	return strings.Join(parts, " + ")
}

// memberName tells a member from the others of its reservation. It is empty for the only one.
func memberName(m *fleet.Member) string { return rankWords(m, m) }

// rankWords names the members of one group from the first to the last.
func rankWords(first, last *fleet.Member) string {
	ranks := strconv.Itoa(first.Rank())
	if last != first {
		ranks += "–" + strconv.Itoa(last.Rank())
	}
	switch {
	case first.Spare() && len(first.Workload.Groups) > 1:
		return first.Spec().Name + "[spare " + ranks + "]"
	case first.Spare():
		return "spare " + ranks
	case len(first.Workload.Groups) > 1:
		return first.Spec().Name + "[" + ranks + "]"
	case first.Spec().Count > 1:
		return "#" + ranks
	}
	return ""
}

// membersWords gives "8 members and 1 spare".
func membersWords(members []*fleet.Member) string {
	workers := len(slices.DeleteFunc(slices.Clone(members), (*fleet.Member).Spare))
	if spares := len(members) - workers; spares > 0 {
		return counted(workers, "member") + " and " + counted(spares, "spare")
	}
	return counted(workers, "member")
}

// asked sums what some members ask for, claims included.
func asked(members []*fleet.Member) (sum fleet.Resources) {
	for _, m := range members {
		sum = sum.Plus(m.Shape().Asks())
	}
	return sum
}

// devicesOf returns the devices that a member was granted, and those that it has claimed, without their pools' names.
func devicesOf(m *fleet.Member) []fleet.DeviceGrant {
	grants := slices.Clone(m.Devices)
	for _, claim := range m.Claims {
		for _, d := range claim.Devices {
			grants = append(grants, fleet.DeviceGrant{DeviceRef: fleet.DeviceRef{Resource: d.Resource, ID: path.Base(d.ID)}, Milli: cmp.Or(d.Milli, fleet.Whole)})
		}
	}
	return grants
}

// deviceList gives "gpu0, gpu1 (50%)".
func deviceList(grants []fleet.DeviceGrant) string {
	parts := make([]string, len(grants))
	for i, g := range grants {
		parts[i] = g.ID
		if g.Milli < fleet.Whole {
			parts[i] += " (" + percent(fraction(g.Milli, fleet.Whole)) + ")"
		}
	}
	return strings.Join(parts, ", ")
}

// cpuList gives a member's CPUs by id, or else how much it shares.
func cpuList(m *fleet.Member) string {
	if shared := m.Shape().Peak.Renamed(fleet.Ordinary).Get(fleet.ResourceCPU); m.CPUs.IsEmpty() && shared > 0 {
		return fleet.RoundQuantity(fleet.ResourceCPU, shared) + " shared"
	}
	return strings.ReplaceAll(m.CPUs.String(), ",", ", ")
}

func idList(ids []int) string {
	parts := make([]string, len(ids))
	for i, id := range ids {
		parts[i] = strconv.Itoa(id)
	}
	return strings.Join(parts, ", ")
}

// shortKey leaves out the default namespace.
func shortKey(key fleet.Key) string {
	if key.Namespace == fleet.DefaultNamespace || key.Namespace == "" {
		return key.Name
	}
	return key.String()
}

func orDash(text string) string { return cmp.Or(text, "–") }

func countOrDash(count int) string {
	if count == 0 {
		return "–"
	}
	return number(count)
}

func quantityOrDash(resource string, value int64) string {
	if value == 0 {
		return "–"
	}
	return quantity(resource, value)
}

func capitalized(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

// title names a resource in a heading, leaving a qualified name as it is spelt.
func title(resource string) string {
	if name := resourceName(resource); !strings.Contains(name, "/") {
		return capitalized(name)
	}
	return resource
}

// pluralTitle gives "GPUs" or "Memory".
func pluralTitle(resource string) string {
	return title(resource) + strings.TrimPrefix(resourceNoun(resource), resourceName(resource))
}

func sentence(text string) string { return capitalized(strings.TrimSuffix(text, ".")) + "." }

// span gives a duration in its largest unit.
func span(d time.Duration) string {
	switch d = max(d, 0); {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d.Round(time.Hour)/time.Hour)
	}
	return fmt.Sprintf("%d days", d.Round(24*time.Hour)/(24*time.Hour))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func minuteStamp(t time.Time) string { return t.UTC().Format("2 Jan 15:04 UTC") }

// dueWords gives "in 5 min".
func dueWords(t time.Time) string { return "in " + span(time.Until(t)) }

// abbreviator leaves out the words that some long names all start and end with, so that what tells them apart stands out.
func abbreviator(names []string) func(name string) string {
	if len(names) < 2 || !slices.ContainsFunc(names, func(name string) bool { return len(name) > longName }) {
		return func(name string) string { return name }
	}
	start, end := names[0], names[0]
	for _, name := range names {
		for !strings.HasPrefix(name, start) || len(start) == len(name) {
			start = start[:strings.LastIndexAny(start[:len(start)-1], "-._")+1]
		}
	}
	end = end[len(start):]
	for _, name := range names {
		// Only whole labels of a domain name are left out at the end.
		for end != "" && (end[0] != '.' || !strings.HasSuffix(name[len(start)+1:], end)) {
			end = end[1:]
		}
	}
	// An ellipsis takes the room of a few letters.
	const leastGain = 4
	return func(name string) string {
		if len(end) > leastGain {
			name = strings.TrimSuffix(name, end) + "…"
		}
		if len(start) > leastGain {
			name = "…" + name[len(start)-1:]
		}
		return name
	}
}

// shortened keeps the end of a long id, which is where ids differ.
func shortened(id string, most int) string {
	if runes := []rune(id); len(runes) > most {
		return "…" + string(runes[len(runes)-most+1:])
	}
	return id
}
