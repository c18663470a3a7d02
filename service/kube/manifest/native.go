package manifest

import (
	"cmp"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// jsonPosition starts protojson's messages. It counts in the converted text, and so would mislead.
var jsonPosition = regexp.MustCompile(`^.*?\(line \d+:\d+\): `)

// WorkloadFile reads a manifest as Workload does, or else the API's own form of
// a workload: its fields at the top, or under "workload" beside "name" and "namespace".
func WorkloadFile(text []byte) (*Parsed, error) {
	tree := nativeTree(text)
	if tree == nil {
		return Workload(text)
	}
	parsed := &Parsed{Workload: &pb.Workload{}}
	if workload := lookup(tree, "workload"); workload != nil {
		for _, e := range entries(tree) {
			if !slices.Contains([]string{"name", "namespace", "workload"}, e.key.Value) {
				return nil, fleet.Invalid(shorten(e.key.Value), "unknown field%s", atLine(e.key, 0))
			}
		}
		parsed.Name, parsed.Namespace = lookupText(tree, "name"), lookupText(tree, "namespace")
		tree = workload
	}
	c := converter{object: object{tree: tree}, protobuf: true}
	converted, err := c.toJSON()
	if err != nil {
		return nil, err
	}
	if len(c.warnings) > 0 {
		return nil, fleet.Invalid("", "%s%s", c.warnings[0].text, c.warnings[0].where)
	}
	if err := protojson.Unmarshal(converted, parsed.Workload); err != nil {
		return nil, fleet.Invalid("", "%s", shorten(jsonPosition.ReplaceAllString(err.Error(), "")))
	}
	return parsed, nil
}

// nativeTree returns the file's only document if that is in the API's form.
// Workload reports whatever is wrong with any other file.
func nativeTree(text []byte) *yaml.Node {
	if len(text) > MaxObjectBytes {
		return nil
	}
	documents, _, _ := piece{text: text}.parse()
	documents = slices.DeleteFunc(documents, isNull)
	if len(documents) != 1 || lookup(documents[0], "kind") != nil || cmp.Or(lookup(documents[0], "groups"), lookup(documents[0], "workload")) == nil {
		return nil
	}
	return documents[0]
}
