package kubeletconfig

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/kubelet/config/v1beta1"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const (
	apiVersion = "kubelet.config.k8s.io/v1beta1"
	kind       = "KubeletConfiguration"
)

// document is a KubeletConfiguration, as JSON and decoded.
type document struct {
	json   []byte
	config v1beta1.KubeletConfiguration
	// effective is set for a /configz reply, which has defaults, drop-ins and flags applied.
	effective bool
	warnings  []string
}

func (d *document) typed() bool { return d.config.Kind != "" && d.config.APIVersion != "" }

// envelope has the fields that tell a configuration from an object that holds one.
type envelope struct {
	metav1.TypeMeta `json:",inline"`
	Configz         json.RawMessage `json:"kubeletconfig"`
}

// parse finds the kubelet's configuration among a file's documents. A kubeadm
// configuration has it beside others.
func parse(text []byte) (*document, error) {
	var found *document
	missing := errors.New("the file is empty")
	for stream := yamlstream.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		part, err := stream.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		d := new(document)
		d.json, err = yaml.YAMLToJSONStrict(part)
		if err != nil {
			d.json, err = yaml.YAMLToJSON(part)
			d.warnings = []string{"a field is given twice, and the last value counts"}
		}
		var e *envelope
		switch {
		case err != nil:
			return nil, err
		case kjson.UnmarshalCaseSensitivePreserveInts(d.json, &e) != nil:
			return nil, errors.New("it is not a YAML or JSON object")
		case e == nil:
			continue
		case e.Configz != nil:
			d.json, d.effective = e.Configz, true
		case e.Kind != "" && e.Kind != kind:
			missing = fmt.Errorf("its kind is %.60q, not %s", e.Kind, kind)
			continue
		case e.APIVersion != "" && e.APIVersion != apiVersion:
			return nil, fmt.Errorf("apiVersion: %.60q is not %s", e.APIVersion, apiVersion)
		}
		if found != nil {
			found.warnings = append(found.warnings, "only the first "+kind+" in a file counts")
			break
		}
		found = d
	}
	if found == nil {
		return nil, missing
	}
	return found, found.decode()
}

// decode is as strict as the kubelet, which fails on a wrong type and skips an unknown field.
func (d *document) decode() error {
	d.config = v1beta1.KubeletConfiguration{}
	unknown, err := kjson.UnmarshalStrict(d.json, &d.config, kjson.DisallowUnknownFields)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: the kubelet needs a value of type %s where this has a %s", wrong.Field, wrong.Type, wrong.Value)
	}
	// A running kubelet may be newer than the type.
	if !d.effective {
		for _, field := range unknown {
			d.warnings = append(d.warnings, fmt.Sprintf("%.100v has no effect: a %s has no such field", field, kind))
		}
	}
	return err
}
