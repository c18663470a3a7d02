package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/topoplace/topoplace/service/fleet"
)

// Limits on the parts of a message that fleet leaves unbounded.
const (
	// MaxNameBytes is Kubernetes' limit on an object's name.
	MaxNameBytes = 253
	// MaxTextBytes bounds one line of free text, such as a warning or an attribute.
	MaxTextBytes = 4096
	// MaxAnnotationBytes bounds all of one reservation's annotations together.
	MaxAnnotationBytes = 64 << 10
	// MaxWorkloadBytes bounds an encoded workload, which is stored in one record.
	MaxWorkloadBytes = 512 << 10
	// MaxResources bounds the resource names in one list of quantities.
	MaxResources = 256
	// MaxTerms bounds each list of terms, requirements, tolerations or ports.
	MaxTerms = 1024
)

// Name checks the name of a node, reservation, namespace or group. It must be
// able to stand as one segment of a route.
func Name(field, name string) error {
	switch {
	case name == "":
		return fleet.Invalid(field, "is required")
	case len(name) > MaxNameBytes:
		return fleet.Invalid(field, "%s is longer than %d bytes", quoted(name), MaxNameBytes)
	case strings.ContainsAny(name, "/:"):
		return fleet.Invalid(field, "%q must not contain / or :", name)
	case name == "." || name == "..":
		return fleet.Invalid(field, "must not be %q", name)
	}
	return Text(field, name)
}

// Text checks one line of free text, which may be empty.
func Text(field, text string) error {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fleet.Invalid(field, "%s must be UTF-8 without control characters", quoted(text))
	}
	return fleet.CheckLimit(field, len(text), MaxTextBytes)
}

// Key checks a reservation's name and namespace, and fills in the default namespace.
func Key(namespace, name string) (fleet.Key, error) {
	key := fleet.Key{Namespace: cmp.Or(namespace, fleet.DefaultNamespace), Name: name}
	return key, cmp.Or(Name("name", name), Name("namespace", key.Namespace))
}

// LabelKey checks a label's key by Kubernetes' rule.
func LabelKey(field, key string) error {
	if key == "" {
		return fleet.Invalid(field, "is required")
	}
	if len(validation.IsQualifiedName(key)) > 0 {
		return fleet.Invalid(field, "%s is not a label key: an optional DNS name and '/', then %s", quoted(key), labelRule)
	}
	return nil
}

const labelRule = "up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"

func checkLabelValue(field, value string) error {
	if len(validation.IsValidLabelValue(value)) > 0 {
		return fleet.Invalid(field, "%s is not a label value: %s", quoted(value), labelRule)
	}
	return nil
}

// Labels checks a set of labels by Kubernetes' rules.
func Labels(field string, labels map[string]string) error {
	if err := fleet.CheckLimit(field, len(labels), fleet.MaxLabels); err != nil || len(labels) == 0 {
		return err
	}
	for _, key := range sortedKeys(labels) {
		if err := cmp.Or(LabelKey("", key), checkLabelValue(key, labels[key])); err != nil {
			return fleet.Under(field, err)
		}
	}
	return nil
}

// Annotations checks a set of annotations: label keys, and any values.
func Annotations(field string, annotations map[string]string) error {
	if len(annotations) == 0 {
		return nil
	}
	size := 0
	for _, key := range sortedKeys(annotations) {
		if err := LabelKey(field, strings.ToLower(key)); err != nil {
			return err
		}
		size += len(key) + len(annotations[key])
	}
	return fleet.CheckLimit(field+" (bytes)", size, MaxAnnotationBytes)
}

// checkNotes checks a list of messages, such as warnings.
func checkNotes(field string, lines []string) error {
	return checkEach(field, lines, MaxTerms, func(line string) error { return fleet.CheckLimit("", len(line), MaxTextBytes) })
}

// checkAttributes is like Labels, but the values are free text such as a GPU's model name.
func checkAttributes(field string, pairs map[string]string) error {
	err := fleet.CheckLimit("", len(pairs), fleet.MaxLabels)
	for _, key := range sortedKeys(pairs) {
		err = cmp.Or(err, LabelKey("", key), Text(key, pairs[key]))
	}
	return fleet.Under(field, err)
}

// NotNegative refuses a count or revision below zero.
func NotNegative[N int | int32 | int64](field string, n N) error {
	if n < 0 {
		return fleet.Invalid(field, "must not be negative")
	}
	return nil
}

// OneOf refuses a value that is not among the allowed words.
func OneOf[Word ~string](field string, value Word, allowed ...Word) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	words := Map(allowed, func(w Word) string { return string(w) })
	last := len(words) - 1
	return fleet.Invalid(field, "%s is not %s or %s", quoted(string(value)), strings.Join(words[:last], ", "), words[last])
}

// quoted keeps an error short, whatever the input.
func quoted(text string) string {
	const most = 80
	if len(text) > most {
		return fmt.Sprintf("%q...", text[:most])
	}
	return fmt.Sprintf("%q", text)
}
