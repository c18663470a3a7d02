package kubeletconfig

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/topoplace/topoplace/service/textfile"
)

const (
	apiVersion = "kubelet.config.k8s.io/v1beta1"
	kind       = "KubeletConfiguration"
)

// object is a JSON object whose fields are not yet interpreted.
type object = map[string]any

type document struct {
	fields object
	// effective is set for a /configz reply, which has defaults, drop-ins and flags applied.
	effective bool
	warnings  []string
}

func (d *document) typed() bool { return d.fields["kind"] != nil && d.fields["apiVersion"] != nil }

// parse finds the kubelet's configuration among a file's documents. A kubeadm
// configuration has it beside others.
func parse(raw []byte) (*document, error) {
	text, err := io.ReadAll(textfile.NewReader(bytes.NewReader(raw)))
	if err != nil {
		return nil, err
	}
	var found *document
	missing := errors.New("the file is empty")
	for stream := yamlstream.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		part, err := stream.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		switch d, err := parseOne(part); {
		case err != nil:
			return nil, err
		case d.fields == nil:
		case d.fields["kind"] != nil && d.fields["kind"] != kind:
			missing = fmt.Errorf("its kind is %.60q, not %s", fmt.Sprint(d.fields["kind"]), kind)
		case d.fields["apiVersion"] != nil && d.fields["apiVersion"] != apiVersion:
			return nil, fmt.Errorf("apiVersion: %.60q is not %s", fmt.Sprint(d.fields["apiVersion"]), apiVersion)
		case found != nil:
			found.warnings = append(found.warnings, "only the first "+kind+" in a file counts")
		default:
			found = d
		}
	}
	if found == nil {
		return nil, missing
	}
	return found, nil
}

func parseOne(text []byte) (*document, error) {
	d := new(document)
	if !json.Valid(text) {
		strict, strictErr := yaml.YAMLToJSONStrict(text)
		if strictErr != nil {
			var err error
			if strict, err = yaml.YAMLToJSON(text); err != nil {
				return nil, err
			}
			d.warnings = append(d.warnings, "a field is given twice, and the last value counts")
		}
		text = strict
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&d.fields) != nil {
		return nil, errors.New("it is not a YAML or JSON object")
	}
	if inner, ok := d.fields["kubeletconfig"].(object); ok {
		d.fields, d.effective = inner, true
	}
	return d, nil
}

// mergePatch applies a JSON merge patch: objects merge, null removes, and
// anything else, lists included, replaces.
func mergePatch(target, patch object) {
	for key, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(target, key)
		case object:
			inner, ok := target[key].(object)
			if !ok {
				inner = object{}
			}
			mergePatch(inner, value)
			target[key] = inner
		default:
			target[key] = value
		}
	}
}
