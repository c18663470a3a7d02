package manifest

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// decoder fills Go structs from a tree. Going by the type that is wanted, not by
// what YAML guesses, is what keeps a label of 1.10 or "no" the text that it is,
// and lets every complaint carry a path and a line.
type decoder struct {
	object object
	// path has one key or "[index]" for each level.
	path  []string
	notes []note
}

// decode reads an object as a T. Its notes are about unknown and repeated fields.
func decode[T any](o object) (*T, []note, error) {
	d, target := decoder{object: o}, new(T)
	err := d.value(o.tree, reflect.ValueOf(target).Elem())
	return target, d.notes, err
}

func (d *decoder) where() string {
	return strings.ReplaceAll(strings.Join(d.path, "."), ".[", "[")
}

// in says which object an error is about.
func (o object) in(err error) error {
	switch e := err.(type) { //nolint:errorlint // Only this package's own, unwrapped errors come here.
	case *fleet.FieldError:
		if o.kind == "" {
			return e
		}
		return fleet.Invalid("", "%s: %v", o, e)
	case *fleet.LimitError:
		return &fleet.LimitError{What: strings.TrimPrefix(o.String()+": "+e.What, ": "), Got: e.Got, Limit: e.Limit}
	}
	return err
}

func (d *decoder) mismatch(n *yaml.Node, want string) error {
	found := fmt.Sprintf("%q", shorten(n.Value))
	switch n.Kind {
	case yaml.MappingNode:
		found = "a map"
	case yaml.SequenceNode:
		found = "a list"
	}
	return d.object.in(fleet.Invalid(d.where(), "expected %s, found %s%s", want, found, atLine(n, d.object.firstLine)))
}

func (d *decoder) remark(key *yaml.Node, text string) {
	if len(d.notes) <= maxNotes {
		d.notes = append(d.notes, note{subject: d.object.String(), text: d.where() + ": " + text, where: atLine(key, d.object.firstLine)})
	}
}

// below runs step one level further down the path.
func (d *decoder) below(name string, step func() error) error {
	d.path = append(d.path, shorten(name))
	err := step()
	d.path = d.path[:len(d.path)-1]
	return err
}

func (d *decoder) value(n *yaml.Node, v reflect.Value) error {
	n = resolve(n)
	if isNull(n) {
		return nil
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch target := v.Addr().Interface().(type) {
	case *resource.Quantity:
		return d.quantity(n, target)
	case *metav1.Time:
		return d.time(n, target)
	}
	switch v.Kind() {
	case reflect.Struct:
		return d.structure(n, v)
	case reflect.Map:
		return d.dictionary(n, v)
	case reflect.Slice:
		return d.list(n, v)
	case reflect.Bool:
		return d.boolean(n, v)
	case reflect.Int32, reflect.Int64:
		return d.integer(n, v)
	case reflect.String:
		if n.Kind != yaml.ScalarNode {
			return d.mismatch(n, "text")
		}
		v.SetString(n.Value)
	}
	return nil
}

// eachEntry visits a map's keys with the path set.
func (d *decoder) eachEntry(n *yaml.Node, visit func(entry) error) error {
	if n.Kind != yaml.MappingNode {
		return d.mismatch(n, "a map")
	}
	all := entries(n)
	if err := d.checkLength(len(all)); err != nil {
		return err
	}
	for _, e := range all {
		if e.key.Kind != yaml.ScalarNode {
			return d.mismatch(e.key, "a key (if this is a template, render it first)")
		}
		if err := d.below(e.key.Value, func() error { return visit(e) }); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) checkLength(length int) error {
	if length <= MaxListItems {
		return nil
	}
	return d.object.in(fleet.CheckLimit(d.where(), length, MaxListItems))
}

const repeatedKey = "given more than once; the last one counts"

func (d *decoder) structure(n *yaml.Node, v reflect.Value) error {
	fields := fieldsOf(v.Type())
	return d.eachEntry(n, func(e entry) error {
		f, known := fields[e.key.Value]
		switch {
		case !known && (e.value.Anchor == "" || len(d.path) > 1):
			// A top-level key that only holds an anchor is meant to be unknown.
			d.remark(e.key, "unknown field"+hint(e.key.Value, fields))
		case f.read:
			if e.repeated {
				d.remark(e.key, repeatedKey)
			}
			return d.value(e.value, v.FieldByIndex(f.index))
		case known:
			d.findStrays(e.value, f.typ)
		}
		return nil
	})
}

// findStrays looks in a field that is not read for one that was indented into it by mistake.
func (d *decoder) findStrays(n *yaml.Node, t reflect.Type) {
	switch {
	case t.Kind() == reflect.Pointer:
		d.findStrays(n, t.Elem())
	case t.Kind() == reflect.Slice && n.Kind == yaml.SequenceNode && len(n.Content) > 0:
		// What follows a list can only slip into its last item.
		last := len(n.Content) - 1
		d.path = append(d.path, "["+strconv.Itoa(last)+"]")
		d.findStrays(resolve(n.Content[last]), t.Elem())
		d.path = d.path[:len(d.path)-1]
	case t.Kind() == reflect.Struct && n.Kind == yaml.MappingNode:
		for i := 0; i < len(n.Content); i += 2 {
			key := n.Content[i]
			if _, known := fieldsOf(t)[key.Value]; !known && homes[key.Value] != "" {
				d.path = append(d.path, key.Value)
				d.remark(key, "unknown field"+hint(key.Value, nil))
				d.path = d.path[:len(d.path)-1]
			}
		}
	}
}

func (d *decoder) dictionary(n *yaml.Node, v reflect.Value) error {
	v.Set(reflect.MakeMap(v.Type()))
	return d.eachEntry(n, func(e entry) error {
		if e.repeated {
			d.remark(e.key, repeatedKey)
		}
		value := reflect.New(v.Type().Elem()).Elem()
		if err := d.value(e.value, value); err != nil {
			return err
		}
		v.SetMapIndex(reflect.ValueOf(e.key.Value).Convert(v.Type().Key()), value)
		return nil
	})
}

func (d *decoder) list(n *yaml.Node, v reflect.Value) error {
	if n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		return nil // Charts often default a list to {}.
	}
	if n.Kind != yaml.SequenceNode {
		return d.mismatch(n, "a list")
	}
	if err := d.checkLength(len(n.Content)); err != nil {
		return err
	}
	v.Grow(len(n.Content))
	for i, item := range n.Content {
		if isNull(resolve(item)) {
			continue
		}
		v.SetLen(v.Len() + 1)
		if err := d.below("["+strconv.Itoa(i)+"]", func() error { return d.value(item, v.Index(v.Len()-1)) }); err != nil {
			return err
		}
	}
	return nil
}

// boolean follows YAML 1.1, as Kubernetes does.
func (d *decoder) boolean(n *yaml.Node, v reflect.Value) error {
	value, ok := parseBool(n.Value)
	if !ok {
		return d.mismatch(n, "true or false")
	}
	v.SetBool(value)
	return nil
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on":
		return true, true
	case "false", "no", "n", "off":
		return false, true
	}
	return false, false
}

func (d *decoder) integer(n *yaml.Node, v reflect.Value) error {
	number, err := strconv.ParseInt(n.Value, 0, 64)
	if err != nil {
		// Helm writes large numbers as 1e+06, and some tools every number as 3.0.
		float, floatErr := strconv.ParseFloat(n.Value, 64)
		if number = int64(float); floatErr != nil || float64(number) != float {
			return d.mismatch(n, "a whole number")
		}
	}
	if v.OverflowInt(number) {
		return d.mismatch(n, "a smaller number")
	}
	v.SetInt(number)
	return nil
}

// quantityForm keeps numbers short: resource.ParseQuantity takes time and memory
// in proportion to an exponent's value.
var quantityForm = regexp.MustCompile(`^[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2}|[a-zA-Z]{0,2})$`)

func (d *decoder) quantity(n *yaml.Node, target *resource.Quantity) error {
	text := strings.TrimSpace(n.Value)
	if number, err := strconv.ParseInt(text, 0, 64); err == nil && n.Style == 0 {
		text = strconv.FormatInt(number, 10) // As YAML reads 1_000 and 0x10.
	}
	if quantityForm.MatchString(text) {
		if quantity, err := resource.ParseQuantity(text); err == nil && quantity.Sign() >= 0 {
			*target = quantity
			return nil
		}
	}
	return d.mismatch(n, "a quantity of zero or more, such as 2, 500m or 8Gi")
}

func (d *decoder) time(n *yaml.Node, target *metav1.Time) error {
	// YAML libraries write a time back with a space in place of the T.
	parsed, err := time.Parse(time.RFC3339, strings.Replace(n.Value, " ", "T", 1))
	if err != nil {
		return d.mismatch(n, "a time such as 2026-01-31T12:00:00Z")
	}
	target.Time = parsed
	return nil
}
