package fleettest

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// words is a parsed line: an optional count such as "2x", then flags and key=value pairs.
type words struct {
	count  int
	values map[string]string
	read   map[string]bool
}

func parseWords(line string) *words {
	w := &words{count: 1, values: map[string]string{}, read: map[string]bool{}}
	for word := range strings.FieldsSeq(line) {
		if count, err := strconv.Atoi(strings.TrimSuffix(word, "x")); err == nil {
			w.count = count
			continue
		}
		key, value, _ := strings.Cut(word, "=")
		w.values[key] = value
	}
	return w
}

func (w *words) text(key string) string {
	w.read[key] = true
	return w.values[key]
}

func (w *words) flag(key string) bool {
	w.read[key] = true
	_, ok := w.values[key]
	return ok
}

func (w *words) number(key string, otherwise int) int {
	if !w.flag(key) {
		return otherwise
	}
	return must(strconv.Atoi(w.values[key]))
}

// resources reads the words that name a resource.
func (w *words) resources() fleet.Resources {
	amounts := map[string]int64{}
	for key := range w.values {
		if name := resourceName(key); !fleet.IsExtended(name) || strings.Contains(name, "/") {
			amounts[name] = quantity(name, w.text(key))
		}
	}
	return fleet.NewResources(amounts)
}

func (w *words) finish() {
	for key := range w.values {
		if !w.read[key] {
			panic(fmt.Sprintf("fleettest: unknown word %q", key))
		}
	}
}

// Resources reads amounts such as "cpu=500m memory=8Gi gpu=2".
func Resources(spec string) fleet.Resources {
	w := parseWords(spec)
	defer w.finish()
	return w.resources()
}

// Labels reads pairs such as "rack=r1 zone=a".
func Labels(spec string) map[string]string { return parseWords(spec).values }

func resourceName(word string) string {
	switch word {
	case "gpu":
		return GPU
	case "nic":
		return NIC
	}
	return word
}

func quantity(resource, text string) int64 {
	digits := strings.TrimRight(text, "mKMGTi")
	scale, ok := map[string]int64{"": 1, "m": 1, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}[text[len(digits):]]
	if !ok {
		panic(fmt.Sprintf("fleettest: unknown unit in %q", text))
	}
	if digits == text && !fleet.InBytes(resource) {
		scale = fleet.Whole
	}
	return must(strconv.ParseInt(digits, 10, 64)) * scale
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("fleettest: %v", err))
	}
	return value
}
