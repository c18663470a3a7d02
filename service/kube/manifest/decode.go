package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"github.com/topoplace/topoplace/service/fleet"
)

// Objects are decoded by the API server's own JSON decoder. sigs.k8s.io/yaml
// cannot prepare YAML for it here, because it turns a label of 1.10 into "1.1"
// and expands aliases without a limit. The keys below get special treatment.
var (
	// textKeys hold text, even where it looks like a number or a boolean.
	textKeys = keys(`name generateName namespace namespaces uid nodeName nominatedNodeName priorityClassName bootID kubeletVersion
		labels annotations nodeSelector matchLabels key values value`)
	// unquotedKeys hold a number or a boolean, even where a template has put it in quotes.
	unquotedKeys = keys("replicas parallelism completions priority hostPort containerPort hostNetwork weight maxSkew minDomains")
	// quantityKeys hold quantities, which are checked before the decoder sees them.
	quantityKeys = keys("requests limits overhead capacity allocatable available allocatedResources")
	// unreadKeys cannot affect placement, so a fault under one of them is no error.
	unreadKeys = keys(`managedFields image images command args env envFrom securityContext volumeMounts lifecycle
		livenessProbe readinessProbe startupProbe ephemeralContainers ephemeralContainerStatuses state lastState
		configMap secret emptyDir projected downwardAPI volumeAttributes nodeAllocatableResourceClaimStatuses costs`)

	// quantityForm keeps numbers short, because resource.ParseQuantity takes time
	// and memory in proportion to an exponent's value.
	quantityForm = regexp.MustCompile(`^[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2}|[a-zA-Z]{0,2})$`)

	typeNames = map[reflect.Kind]string{
		reflect.String: "text in quotes", reflect.Bool: "true or false", reflect.Slice: "a list",
		reflect.Int32: "a whole number of 32 bits", reflect.Int64: "a whole number",
	}
)

func keys(list string) sets.Set[string] { return sets.New(strings.Fields(list)...) }

// decode reads an object as a T, and warns of unknown and repeated fields.
func decode[T any](o object) (*T, []warning, error) {
	c, target := converter{object: o}, new(T)
	text, err := c.toJSON()
	if err != nil {
		return nil, nil, o.wrap(err)
	}
	unknown, err := kjson.UnmarshalStrict(text, target, kjson.DisallowUnknownFields)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, nil, o.wrap(fleet.Invalid(o.join(wrong.Field), "expected %s, found %s", cmp.Or(typeNames[wrong.Type.Kind()], "a map"), shorten(wrong.Value)))
	} else if err != nil {
		return nil, nil, o.wrap(fleet.Invalid("", "%s", shorten(err.Error())))
	}
	for _, err := range unknown {
		path := err.(kjson.FieldError).FieldPath() //nolint:errorlint // The library documents this type.
		steps := strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' })
		key, value := descend(o.tree, steps)
		// A top-level key that only holds an anchor is meant to be unknown.
		if len(steps) > 0 && (len(steps) > 1 || value.Anchor == "") {
			c.warn(o.join(path), key, "unknown field"+suggestField(reflect.TypeFor[T](), steps))
		}
	}
	return target, c.warnings, nil
}

// descend follows keys and indexes as far as they exist, and returns the last key and its value.
func descend(n *yaml.Node, steps []string) (key, value *yaml.Node) {
	key, value = n, n
	for _, step := range steps {
		if i, err := strconv.Atoi(step); err == nil && value.Kind == yaml.SequenceNode && i >= 0 && i < len(value.Content) {
			value = resolve(value.Content[i])
		} else if e := findEntry(value, step); e.key != nil {
			key, value = e.key, e.value
		}
	}
	return key, value
}

// scalarMode says how the scalars under a key are read.
type scalarMode int

const (
	asWritten scalarMode = iota
	asText
	asUnquoted
	asQuantity
	// asAttribute is asWritten for a device's attributes, whose names are the driver's and mean nothing here.
	asAttribute
)

// converter turns an object's tree into JSON.
type converter struct {
	object object
	// protobuf is set for the API's own form, in which any number may be given as text.
	protobuf bool
	warnings []warning
}

func (c *converter) toJSON() ([]byte, error) {
	var path *field.Path
	if c.object.path != "" {
		path = field.NewPath(c.object.path)
	}
	value, err := c.convert(c.object.tree, path, asWritten)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return nil, fleet.Invalid("", "%v", err) // JSON has no .inf or .nan.
	}
	return text, nil
}

func (c *converter) warn(path string, key *yaml.Node, text string) {
	if len(c.warnings) <= maxWarnings {
		c.warnings = append(c.warnings, warning{subject: c.object.String(), text: shorten(path) + ": " + text, where: atLine(key, c.object.firstLine)})
	}
}

func (c *converter) convert(n *yaml.Node, path *field.Path, mode scalarMode) (any, error) {
	n = resolve(n)
	switch {
	case n.Kind == yaml.ScalarNode:
		return c.scalar(n, path, mode)
	case n.Kind == yaml.MappingNode:
		return c.mapping(n, path, mode)
	case len(n.Content) > MaxListItems:
		return nil, fleet.CheckLimit(shorten(path.String()), len(n.Content), MaxListItems)
	}
	list := make([]any, 0, len(n.Content))
	for i, item := range n.Content {
		value, err := c.convert(item, path.Index(i), mode)
		if err != nil {
			return nil, err
		}
		if value != nil {
			list = append(list, value)
		}
	}
	return list, nil
}

func (c *converter) mapping(n *yaml.Node, path *field.Path, mode scalarMode) (any, error) {
	all := entries(n)
	if len(all) > MaxListItems {
		return nil, fleet.CheckLimit(shorten(path.String()), len(all), MaxListItems)
	}
	fields := make(map[string]any, len(all))
	for _, e := range all {
		key, inner := e.key.Value, mode
		switch {
		case e.key.Kind != yaml.ScalarNode:
			return nil, fleet.Invalid(shorten(path.String()), "a key is not text (if this is a template, render it first)%s", atLine(e.key, c.object.firstLine))
		case e.repeated:
			c.warn(path.Child(key).String(), e.key, "given more than once; the last one counts")
		}
		own, differs := draMode(key, e.value)
		switch isDRA := slices.Contains(draKinds, c.object.kind); {
		case mode != asWritten:
		case isDRA && unreadDRAKeys.Has(key):
			continue
		case isDRA && differs:
			inner = own
		case unreadKeys.Has(key) && !c.protobuf:
			c.warnOfMisplaced(e.value, path.Child(key))
			fields[key] = nil
			continue
		case quantityKeys.Has(key) && !c.protobuf:
			inner = asQuantity
		case unquotedKeys.Has(key):
			inner = asUnquoted
		case e.value.Kind != yaml.ScalarNode && len(e.value.Content) == 0 && !strings.HasSuffix(key, "Selector") && !c.protobuf:
			// Charts often default a list to {}. Only in a selector does empty differ from absent.
			fields[key] = nil
			continue
		case !isNull(e.value) && (strings.HasSuffix(key, "Time") || strings.HasSuffix(key, "Timestamp")) && !c.protobuf:
			// Only whether a time is set matters, so it may be in any form.
			fields[key] = time.Unix(0, 0).UTC()
			continue
		case key == "status" && e.value.Kind == yaml.ScalarNode: // That of a condition is True or False as text.
			inner = asText
		case textKeys.Has(key) && path != nil: // At the top, a PriorityClass's value is a number.
			inner = asText
		}
		value, err := c.convert(e.value, path.Child(key), inner)
		if err != nil {
			return nil, err
		}
		fields[key] = value
	}
	return fields, nil
}

// warnOfMisplaced looks under an unread key for a field that was indented into it by mistake.
func (c *converter) warnOfMisplaced(n *yaml.Node, path *field.Path) {
	// What follows a list can only slip into its last item.
	if last := len(n.Content) - 1; n.Kind == yaml.SequenceNode && last >= 0 {
		n, path = resolve(n.Content[last]), path.Index(last)
	}
	for _, e := range entries(n) {
		// An ephemeral container, and its status, have resources of their own.
		if home := homes[e.key.Value]; home != "" && lookup(n, "image") == nil {
			c.warn(path.Child(e.key.Value).String(), e.key, "unknown field; it belongs in "+home)
		}
	}
}

func (c *converter) scalar(n *yaml.Node, path *field.Path, mode scalarMode) (any, error) {
	if isNull(n) {
		return nil, nil
	}
	if mode == asQuantity && !isQuantity(n) {
		return nil, fleet.Invalid(shorten(path.String()), "expected a quantity of zero or more, such as 2, 500m or 8Gi, found %q%s",
			shorten(n.Value), atLine(n, c.object.firstLine))
	}
	if mode == asUnquoted {
		n = &yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}
	}
	if mode == asText || n.Style&^yaml.TaggedStyle != 0 {
		return n.Value, nil
	}
	if value, ok := parseBool(n.Value); ok {
		return value, nil
	}
	var value any
	if c.protobuf || n.ShortTag() == "!!str" || n.Decode(&value) != nil {
		return n.Value, nil //nolint:nilerr // The decoder says what it wanted in place of text.
	}
	return value, nil
}

func isQuantity(n *yaml.Node) bool {
	if number, err := strconv.ParseInt(n.Value, 0, 64); err == nil {
		return number >= 0 // YAML also reads 1_000 and 0x10.
	}
	text := strings.TrimSpace(n.Value)
	if !quantityForm.MatchString(text) {
		return false
	}
	quantity, err := resource.ParseQuantity(text)
	return err == nil && quantity.Sign() >= 0
}

// parseBool follows YAML 1.1, as Kubernetes does.
func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on":
		return true, true
	case "false", "no", "n", "off":
		return false, true
	}
	return false, false
}
