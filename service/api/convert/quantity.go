package convert

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/topoplace/topoplace/service/fleet"
)

// Quantity reads a Kubernetes quantity in the resource's unit, bytes or
// thousandths, rounding up as Kubernetes does.
func Quantity(name, text string) (int64, error) {
	q, ok := parseQuantity(text)
	if !ok {
		return 0, fleet.Invalid("", "%s is not a quantity such as 4, 250m or 8Gi", quoted(text))
	}
	most := int64(fleet.MaxAmount)
	if !fleet.InBytes(name) {
		most /= fleet.Whole
	}
	switch {
	case q.Sign() < 0:
		return 0, fleet.Invalid("", "%s must not be negative", text)
	case q.CmpInt64(most) > 0:
		return 0, fleet.Invalid("", "%s is more than the largest quantity, %s", text, fleet.FormatBytes(most))
	}
	return inUnits(name, q), nil
}

func inUnits(name string, q resource.Quantity) int64 {
	if fleet.InBytes(name) {
		return q.Value()
	}
	return q.MilliValue()
}

// amountOf, amountsOf and resourcesOf read quantities that were checked before.
func amountOf(name, text string) int64 {
	q, _ := parseQuantity(text)
	return inUnits(name, q)
}

func amountsOf(quantities map[string]string) map[string]int64 {
	amounts := make(map[string]int64, len(quantities))
	for name, text := range quantities {
		amounts[valueOf(canonicalResource(name))] = amountOf(name, text)
	}
	return amounts
}

func resourcesOf(quantities map[string]string) fleet.Resources {
	if len(quantities) == 0 {
		return nil
	}
	return fleet.NewResources(amountsOf(quantities))
}

// parseQuantity keeps huge exponents from the library, which would expand them digit by digit.
func parseQuantity(text string) (resource.Quantity, bool) {
	const mostBytes, mostExponent = 64, 64
	if text == "" || len(text) > mostBytes || !strings.ContainsAny(text, "0123456789") {
		return resource.Quantity{}, false
	}
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		// Out of range, Atoi gives the nearest int; for a suffix such as Ei it gives zero.
		if exponent, _ := strconv.Atoi(text[at+1:]); exponent > mostExponent || exponent < -mostExponent {
			return resource.Quantity{}, false
		}
	}
	q, err := resource.ParseQuantity(text)
	return q, err == nil
}

// Resources reads quantities by resource name. It takes any name, since nodes
// and kubelets list things such as "pid" that no workload can ask for.
func Resources(quantities map[string]string) (fleet.Resources, error) {
	amounts, err := readAmounts(quantities, nil)
	return fleet.NewResources(amounts), err
}

// Amounts reads quantities of resources that a namespace can hold, and keeps zeros.
func Amounts(quantities map[string]string) (map[string]int64, error) {
	return readAmounts(quantities, func(name string, _ int64) error {
		if name == fleet.ResourceCacheWays {
			return nil
		}
		return checkResourceName(name)
	})
}

func readAmounts(quantities map[string]string, check func(name string, value int64) error) (map[string]int64, error) {
	if err := fleet.CheckLimit("", len(quantities), MaxResources); err != nil {
		return nil, err
	}
	amounts := make(map[string]int64, len(quantities))
	for _, given := range sortedKeys(quantities) {
		if len(validation.IsQualifiedName(given)) > 0 {
			return nil, fleet.Invalid("", "%s is not a resource name", quoted(given))
		}
		name, err := canonicalResource(given)
		if err != nil {
			return nil, err
		}
		if _, twice := amounts[name]; twice {
			return nil, fleet.Invalid(given, "%s is given twice", name)
		}
		value, err := Quantity(name, quantities[given])
		if err == nil && check != nil {
			err = check(name, value)
		}
		if err != nil {
			return nil, fleet.Under(given, err)
		}
		amounts[name] = value
	}
	return amounts, nil
}

// canonicalResource gives each huge page size one spelling.
func canonicalResource(name string) (string, error) {
	size, ok := strings.CutPrefix(name, fleet.HugepagesPrefix)
	if !ok {
		return name, nil
	}
	bytes, err := pageSize(size)
	if err != nil {
		return name, fleet.Under(name, err)
	}
	return fleet.HugepagesResource(bytes), nil
}

func pageSize(text string) (int64, error) {
	bytes, err := Quantity(fleet.ResourceMemory, text)
	if err != nil || bytes == 0 {
		return 0, fleet.Invalid("", "%s is not a page size such as 2Mi or 1Gi", quoted(text))
	}
	return bytes, nil
}

// checkResourceName catches "cpus" and "gpu", which would otherwise be devices that no node has.
func checkResourceName(name string) error {
	if fleet.IsExtended(name) && !strings.Contains(name, "/") && !isDriver(name) {
		return fleet.Invalid("", "is not cpu, memory, ephemeral-storage, hugepages-SIZE or a name with a domain, such as nvidia.com/gpu")
	}
	// A ResourceQuota spells it so, and a cap of that name would cap nothing.
	if strings.HasPrefix(name, "requests.") {
		return fleet.Invalid("", `is not a resource; leave out "requests."`)
	}
	return nil
}

func checkDeviceResource(field, name string) error {
	if !strings.Contains(name, "/") || !fleet.IsExtended(name) || len(validation.IsQualifiedName(name)) > 0 {
		return fleet.Invalid(field, "%s is not a device resource such as nvidia.com/gpu", quoted(name))
	}
	return nil
}

// containerAmounts reads what one container asks for.
func containerAmounts(quantities map[string]string) (map[string]int64, error) {
	return readAmounts(quantities, func(name string, value int64) error {
		if size, ok := strings.CutPrefix(name, fleet.HugepagesPrefix); ok {
			if bytes, err := pageSize(size); err == nil && value%bytes != 0 {
				return fleet.Invalid("", "%s is not a whole number of %s pages", fleet.FormatBytes(value), size)
			}
		}
		if fleet.IsReclaimable(name) {
			return fleet.Invalid("", "cannot be asked for by name; ask for %s, and make the workload reclaimable", fleet.Ordinary(name))
		}
		// The API server lets resources of Kubernetes' own domain be fractional.
		device := strings.Contains(name, "/") && !strings.Contains(name, "kubernetes.io/")
		if device && value > fleet.Whole && value%fleet.Whole != 0 {
			return fleet.Invalid("", "%s is neither whole devices nor a share below 1", fleet.FormatQuantity(name, value))
		}
		return checkResourceName(name)
	})
}

// ResourcesProto spells amounts as quantities.
func ResourcesProto(r fleet.Resources) map[string]string {
	if len(r) == 0 {
		return nil
	}
	quantities := make(map[string]string, len(r))
	for _, a := range r {
		quantities[a.Resource] = fleet.FormatQuantity(a.Resource, a.Value)
	}
	return quantities
}

// AmountsProto spells amounts as quantities, and keeps zeros.
func AmountsProto(amounts map[string]int64) map[string]string {
	quantities := make(map[string]string, len(amounts))
	for name, value := range amounts {
		quantities[name] = fleet.FormatQuantity(name, value)
	}
	return quantities
}

// CPUSet reads a field in the kernel's list syntax.
func CPUSet(field, text string) (fleet.CPUSet, error) {
	set, err := fleet.ParseCPUSet(text)
	return set, fleet.Under(field, err)
}
