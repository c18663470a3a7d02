package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// The kinds that are read.
const (
	kindPod            = "Pod"
	kindDeployment     = "Deployment"
	kindStatefulSet    = "StatefulSet"
	kindReplicaSet     = "ReplicaSet"
	kindJob            = "Job"
	kindPriorityClass  = "PriorityClass"
	kindNode           = "Node"
	kindNamespace      = "Namespace"
	kindTopology       = "NodeResourceTopology"
	kindJobSet         = "JobSet"
	kindTrainJob       = "TrainJob"
	kindRuntime        = "TrainingRuntime"
	kindClusterRuntime = "ClusterTrainingRuntime"
	kindVolcanoJob     = "Job.batch.volcano.sh"
)

// apiGroups tells the kinds that are read from custom resources of the same name.
var apiGroups = map[string][]string{
	kindPod:           {""},
	kindDeployment:    {"apps", "extensions"},
	kindStatefulSet:   {"apps"},
	kindReplicaSet:    {"apps", "extensions"},
	kindJob:           {"batch"},
	"CronJob":         {"batch"},
	kindTrainJob:      {"trainer.kubeflow.org", "kubeflow.org"},
	kindPriorityClass: {"scheduling.k8s.io"},
	kindNode:          {""},
	kindNamespace:     {""},
	kindTopology:      {"topology.node.k8s.io"},
	kindDeviceClass:   {resourceapi.GroupName},
	kindSlice:         {resourceapi.GroupName},
	kindClaim:         {resourceapi.GroupName},
	kindClaimTemplate: {resourceapi.GroupName},
}

// object is one Kubernetes object, parsed but not yet decoded.
type object struct {
	// kind has its API group added where it only shares its name with a kind that is read.
	kind, name string
	// tree is the whole object, or the part of it at path.
	tree *yaml.Node
	path string
	// firstLine turns the tree's line numbers into the input's.
	firstLine int
}

func (o object) String() string { return strings.TrimSpace(o.kind + " " + shorten(o.name)) }

// join turns a path from the tree into one from the top of the object.
func (o object) join(path string) string { return strings.Trim(o.path+"."+path, ".") }

// wrap says which object an error is about.
func (o object) wrap(err error) error {
	if limit, ok := errors.AsType[*fleet.LimitError](err); ok {
		return &fleet.LimitError{What: o.String() + ": " + limit.What, Got: limit.Got, Limit: limit.Limit}
	}
	if err != nil {
		return fleet.Invalid("", "%s: %v", o, err)
	}
	return nil
}

// eachObject visits the objects of a whole manifest, with its Lists opened.
func eachObject(raw []byte, visit func(object) error) error {
	if err := fleet.CheckLimit("size in bytes", len(raw), MaxBytes); err != nil {
		return err
	}
	total := 0
	return cut(bytes.NewReader(raw), func(p piece) error {
		values, err := p.eachObject(visit)
		total += values
		return cmp.Or(err, fleet.CheckLimit("values in all, with aliases expanded", total, MaxValues))
	})
}

func (p piece) eachObject(visit func(object) error) (values int, err error) {
	documents, values, err := p.parse()
	if err != nil {
		return 0, err
	}
	for _, document := range documents {
		if err := p.open(document, p.itemKind, visit); err != nil {
			return 0, err
		}
	}
	return values, nil
}

// open visits an object, or those of a List or a bare sequence.
func (p piece) open(n *yaml.Node, defaultKind string, visit func(object) error) error {
	n = resolve(n)
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			if err := p.open(item, defaultKind, visit); err != nil {
				return err
			}
		}
		return nil
	}
	if isNull(n) || n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		return nil // Helm leaves these where a template is switched off.
	}
	kind, items := cmp.Or(lookupText(n, "kind"), defaultKind), lookup(n, "items")
	switch {
	case n.Kind != yaml.MappingNode:
		return fleet.Invalid("", "expected a Kubernetes object, found the text %q%s", shorten(n.Value), atLine(n, p.line))
	case items != nil && strings.HasSuffix(kind, "List"):
		return p.open(items, kindOfItems(kind), visit)
	case items != nil && len(kind) < len("List"):
		// kubectl writes a List's kind after its items.
		return fleet.Invalid("", "the list of items%s has no \"kind: List\": was it cut short?", atLine(n, p.line))
	case kind == "":
		return fleet.Invalid("kind", "missing from the object%s", atLine(n, p.line))
	}
	metadata := lookup(n, "metadata")
	name := cmp.Or(lookupText(metadata, "name"), strings.TrimRight(lookupText(metadata, "generateName"), "-."))
	return visit(object{kind: qualify(kind, lookupText(n, "apiVersion")), name: name, tree: n, firstLine: p.line})
}

// misspeltKind guesses which of the kinds that are read an unknown one was meant to be.
func misspeltKind(kind string) string {
	known := slices.AppendSeq(slices.Collect(maps.Keys(apiGroups)), maps.Keys(templatedKinds))
	slices.Sort(known)
	if slices.Contains(known, kind) || kind == "Role" { // A Role is two letters from a Node.
		return ""
	}
	return strings.TrimPrefix(didYouMean(kind, known), "; ")
}

func kindOfItems(listKind string) string { return strings.TrimSuffix(listKind, "List") }

func qualify(kind, apiVersion string) string {
	group, _, hasGroup := strings.Cut(apiVersion, "/")
	if groups, known := apiGroups[kind]; known && hasGroup && !slices.Contains(groups, group) {
		return kind + "." + shorten(group)
	}
	return shorten(kind)
}

// atLine says where a value is. Values that came from JSON have no line.
func atLine(n *yaml.Node, firstLine int) string {
	if n.Line == 0 {
		return ""
	}
	return fmt.Sprintf(" (line %d)", firstLine+n.Line)
}

// shorten keeps a message readable whatever it quotes.
func shorten(text string) string {
	const most = 100
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
