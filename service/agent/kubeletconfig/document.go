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

	"github.com/topoplace/topoplace/service/textfile"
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
	// partial is set for OpenShift's KubeletConfig, which has only the changes to the platform's own file.
	partial  bool
	warnings []string
}

func (d *document) typed() bool { return d.config.Kind != "" && d.config.APIVersion != "" }

// envelope has the fields that tell a configuration from an object that holds one.
type envelope struct {
	metav1.TypeMeta `json:",inline"`
	Configz         json.RawMessage `json:"kubeletconfig"`
	// OpenShift's KubeletConfig has spec.kubeletConfig, and kubeadm's ConfigMap has data.kubelet.
	Spec struct {
		KubeletConfig json.RawMessage `json:"kubeletConfig"`
	} `json:"spec"`
	Data struct {
		Kubelet string `json:"kubelet"`
	} `json:"data"`
	Items []json.RawMessage `json:"items"`
}

// parse finds the kubelet's configuration among a file's documents. A kubeadm
// configuration has it beside others.
func parse(text []byte) (*document, error) {
	var f finder
	if err := f.readStream(text); err != nil {
		return nil, err
	}
	switch {
	case f.found != nil:
		f.found.warnings = f.warnings
		return f.found, f.found.decode()
	case f.otherKind != "":
		return nil, fmt.Errorf("its kind is %.60q, and it holds no %s", f.otherKind, kind)
	}
	return nil, errors.New("the file is empty")
}

type finder struct {
	found     *document
	otherKind string
	warnings  []string
}

func (f *finder) readStream(text []byte) error {
	for stream := yamlstream.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		part, err := stream.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		object, err := yaml.YAMLToJSONStrict(part)
		if err != nil {
			object, err = yaml.YAMLToJSON(part)
			f.warnings = append(f.warnings, "a field is given twice, and the last value counts")
		}
		if err != nil {
			return fmt.Errorf("%w%s", err, textfile.YAMLAdvice(part))
		}
		if err := f.readObject(object); err != nil {
			return err
		}
	}
}

func (f *finder) readObject(object []byte) error {
	var e *envelope
	err := kjson.UnmarshalCaseSensitivePreserveInts(object, &e)
	switch {
	case err != nil:
		return errors.New("it is not a YAML or JSON object")
	case e == nil:
	case e.Configz != nil:
		f.take(&document{json: e.Configz, effective: true})
	case e.Kind == "KubeletConfig" && e.Spec.KubeletConfig != nil:
		f.take(&document{json: e.Spec.KubeletConfig, partial: true})
	case e.Kind == "ConfigMap" && e.Data.Kubelet != "":
		return f.readStream([]byte(e.Data.Kubelet))
	case e.Kind != "" && e.Kind != kind:
		f.otherKind = e.Kind
		for _, item := range e.Items {
			if err := f.readObject(item); err != nil {
				return err
			}
		}
	case e.APIVersion != "" && e.APIVersion != apiVersion:
		return fmt.Errorf("apiVersion: %.60q is not %s", e.APIVersion, apiVersion)
	default:
		f.take(&document{json: object})
	}
	return nil
}

func (f *finder) take(d *document) {
	if f.found == nil {
		f.found = d
	} else {
		f.warnings = append(f.warnings, "only the first "+kind+" in a file counts")
	}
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
