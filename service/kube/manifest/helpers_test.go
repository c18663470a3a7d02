package manifest

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"sigs.k8s.io/yaml"

	"github.com/topoplace/topoplace/service/api/convert"
)

const oneContainer = "containers: [{name: c}]"

func podWith(spec string) string {
	return "{kind: Pod, metadata: {name: p}, spec: {" + spec + "}}"
}

func controller(kind, name, spec string) string {
	return "{kind: " + kind + ", metadata: {name: " + name + "}, spec: {template: {spec: {" + oneContainer + "}}, " + spec + "}}"
}

func documents(texts ...string) string { return strings.Join(texts, "\n---\n") }

func sample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// mustParse also checks that the server would take the result.
func mustParse(t *testing.T, text string) *Parsed {
	t.Helper()
	parsed, err := Workload([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := convert.Workload(parsed.Namespace, parsed.Workload); err != nil {
		t.Fatalf("the workload does not compile: %v", err)
	}
	return parsed
}

func toJSON(t *testing.T, text string) string {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(converted)
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// wantMessage compares a message with one that is written in YAML.
func wantMessage(t *testing.T, got proto.Message, wantYAML string) {
	t.Helper()
	want := got.ProtoReflect().New().Interface()
	if err := protojson.Unmarshal([]byte(toJSON(t, wantYAML)), want); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, got, want)
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
