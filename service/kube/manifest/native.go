package manifest

import (
	"cmp"

	"go.yaml.in/yaml/v3"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// WorkloadFile reads a manifest as Workload does, or else the API's own form of
// a workload: its fields at the top, or under "workload" beside "name" and "namespace".
func WorkloadFile(raw []byte) (*Parsed, error) {
	tree := nativeTree(raw)
	if tree == nil {
		return Workload(raw)
	}
	type request struct {
		Name      string       `json:"name"`
		Namespace string       `json:"namespace"`
		Workload  *pb.Workload `json:"workload"`
	}
	if lookup(tree, "workload") == nil {
		workload, err := decodeStrictly[pb.Workload](tree)
		return &Parsed{Workload: workload}, err
	}
	r, err := decodeStrictly[request](tree)
	return &Parsed{Name: r.Name, Namespace: r.Namespace, Workload: cmp.Or(r.Workload, &pb.Workload{})}, err
}

// nativeTree returns the file's only document if that is in the API's form.
// Workload reports whatever is wrong with any other file.
func nativeTree(text []byte) *yaml.Node {
	if len(text) > MaxObjectBytes {
		return nil
	}
	documents, _, _ := piece{text: text}.parse()
	var only *yaml.Node
	for _, document := range documents {
		if only != nil && !isNull(document) {
			return nil
		}
		if !isNull(document) {
			only = document
		}
	}
	if lookup(only, "kind") != nil || cmp.Or(lookup(only, "groups"), lookup(only, "workload")) == nil {
		return nil
	}
	return only
}

// decodeStrictly refuses unknown and repeated fields, as the API does.
func decodeStrictly[T any](tree *yaml.Node) (*T, error) {
	decoded, notes, err := decode[T](object{tree: tree})
	if err == nil && len(notes) > 0 {
		err = fleet.Invalid("", "%s%s", notes[0].text, notes[0].where)
	}
	return decoded, err
}
