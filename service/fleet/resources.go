package fleet

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The resource names that Kubernetes defines.
const (
	ResourceCPU              = "cpu"
	ResourceMemory           = "memory"
	ResourceEphemeralStorage = "ephemeral-storage"
	HugepagesPrefix          = "hugepages-"
)

// Whole is one CPU or one device, in the thousandths that both are counted in.
const Whole = 1000

// IsHugepages reports whether the resource is huge pages of some size.
func IsHugepages(resource string) bool { return strings.HasPrefix(resource, HugepagesPrefix) }

// IsMemory reports whether the resource is ordinary memory or huge pages.
func IsMemory(resource string) bool { return resource == ResourceMemory || IsHugepages(resource) }

// InBytes reports whether the resource is counted in bytes. Every other one is
// counted in thousandths.
func InBytes(resource string) bool {
	return IsMemory(resource) || resource == ResourceEphemeralStorage || resource == ResourceReclaimableMemory
}

// Unit returns how many of what a resource is counted in make one CPU, byte or device.
func Unit(resource string) float64 {
	if InBytes(resource) {
		return 1
	}
	return Whole
}

// IsExtended reports whether the resource is a device or another counted
// thing, rather than CPU, memory or storage.
func IsExtended(resource string) bool {
	return resource != ResourceCPU && resource != ResourceReclaimableCPU && !InBytes(resource)
}

// HugepagesResource names the resource for pages of a size: "hugepages-2Mi".
func HugepagesResource(pageBytes int64) string { return HugepagesPrefix + FormatBytes(pageBytes) }

// Amount is a quantity of one resource, in the unit that InBytes gives.
type Amount struct {
	Resource string
	Value    int64
}

// Resources is an immutable list of amounts, sorted by resource, with no zeros.
type Resources []Amount

// NewResources builds Resources from amounts by resource name.
func NewResources(amounts map[string]int64) Resources {
	var r Resources
	for _, resource := range slices.Sorted(maps.Keys(amounts)) {
		if value := amounts[resource]; value != 0 {
			r = append(r, Amount{resource, value})
		}
	}
	return r
}

// Get returns the amount of a resource, or zero.
func (r Resources) Get(resource string) int64 {
	for i := range r {
		if r[i].Resource == resource {
			return r[i].Value
		}
	}
	return 0
}

// With returns r with one resource set to value.
func (r Resources) With(resource string, value int64) Resources {
	return r.Plus(Resources{{resource, value - r.Get(resource)}})
}

// Plus returns the sum of both.
func (r Resources) Plus(other Resources) Resources {
	return combine(r, other, func(a, b int64) int64 { return a + b })
}

// Minus returns r less other. Amounts can become negative.
func (r Resources) Minus(other Resources) Resources {
	return combine(r, other, func(a, b int64) int64 { return a - b })
}

// Max returns the larger amount of each resource.
func (r Resources) Max(other Resources) Resources {
	return combine(r, other, func(a, b int64) int64 { return max(a, b) })
}

// Times returns every amount multiplied by n, saturating far above MaxAmount.
func (r Resources) Times(n int) Resources {
	const ceiling = 1 << 61
	return combine(r, nil, func(a, _ int64) int64 {
		if n > 0 && a > ceiling/int64(n) {
			return ceiling
		}
		return a * int64(n)
	})
}

func combine(a, b Resources, op func(a, b int64) int64) Resources {
	var out Resources
	room := max(len(a), len(b))
	for len(a) > 0 || len(b) > 0 {
		var next Amount
		switch {
		case len(a) > 0 && len(b) > 0 && a[0].Resource == b[0].Resource:
			next, a, b = Amount{a[0].Resource, op(a[0].Value, b[0].Value)}, a[1:], b[1:]
		case len(b) == 0 || len(a) > 0 && a[0].Resource < b[0].Resource:
			next, a = Amount{a[0].Resource, op(a[0].Value, 0)}, a[1:]
		default:
			next, b = Amount{b[0].Resource, op(0, b[0].Value)}, b[1:]
		}
		if next.Value != 0 {
			if out == nil {
				out = make(Resources, 0, room)
			}
			out = append(out, next)
		}
	}
	return out
}

// String lists the amounts as "cpu=4 memory=8Gi".
func (r Resources) String() string {
	parts := make([]string, len(r))
	for i, a := range r {
		parts[i] = a.Resource + "=" + FormatQuantity(a.Resource, a.Value)
	}
	return strings.Join(parts, " ")
}

// FormatQuantity spells a value exactly, as a Kubernetes quantity.
func FormatQuantity(resource string, value int64) string {
	switch {
	case InBytes(resource):
		return FormatBytes(value)
	case value%Whole == 0:
		return strconv.FormatInt(value/Whole, 10)
	default:
		return strconv.FormatInt(value, 10) + "m"
	}
}

var binaryUnits = [...]string{"", "Ki", "Mi", "Gi", "Ti", "Pi"}

// FormatBytes spells bytes exactly, in the largest binary unit that divides them.
func FormatBytes(bytes int64) string {
	unit := 0
	for bytes != 0 && bytes%1024 == 0 && unit < len(binaryUnits)-1 {
		bytes /= 1024
		unit++
	}
	return strconv.FormatInt(bytes, 10) + binaryUnits[unit]
}

// RoundQuantity spells a value for people: "1.5" CPUs, "62.7Gi". Bytes are cut
// to one decimal and never rounded up, so free memory is not overstated.
func RoundQuantity(resource string, value int64) string {
	if !InBytes(resource) {
		return strconv.FormatFloat(float64(value)/Whole, 'f', -1, 64)
	}
	scaled, unit := float64(value), 0
	for (scaled >= 1024 || scaled <= -1024) && unit < len(binaryUnits)-1 {
		scaled /= 1024
		unit++
	}
	return strconv.FormatFloat(float64(int64(scaled*10))/10, 'f', -1, 64) + binaryUnits[unit]
}

// Describe puts an amount into words: "1 CPU", "8Gi of memory", "2 nvidia.com/gpu".
func Describe(resource string, value int64) string {
	number := RoundQuantity(resource, value)
	switch {
	case resource == ResourceCPU && value == Whole:
		return "1 CPU"
	case resource == ResourceCPU:
		return number + " CPUs"
	case resource == ResourceReclaimableCPU && value == Whole:
		return "1 reclaimable CPU"
	case resource == ResourceReclaimableCPU:
		return number + " reclaimable CPUs"
	case InBytes(resource):
		return number + " of " + resource
	default:
		return number + " " + resource
	}
}
