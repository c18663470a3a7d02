package main

import (
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const unrulyText = "a\x1b[2J\r\n\u009b\u202e\x7fb"

func TestTableKeepsTextHarmlessAndAligned(t *testing.T) {
	table := newTable("NAME", "EMPTY", "NOTE", "N")
	table.row("节点", "", unrulyText, "1")
	table.row("node-1", "", "", "2")
	var got strings.Builder
	table.dropEmpty("EMPTY", "NOTE").write(&got)
	want := `NAME     NOTE                            N
节点     a\x1b[2J\r\n\u009b\u202e\x7fb   1
node-1   -                               2
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}

func TestStructuredOutputKeepsTextHarmlessAndWhole(t *testing.T) {
	for format, want := range map[outputFormat]string{
		formatJSON: "{\n  \"name\": \"a\\u001b[2J\\r\\n\\u009b\\u202e\\u007fb\"\n}\n",
		formatYAML: `name: "a\e[2J\r\n\x9B\u202e\x7Fb"` + "\n",
	} {
		var got strings.Builder
		if err := writeMessage(&got, format, &pb.Node{Name: unrulyText}); err != nil || got.String() != want {
			t.Errorf("%s: got %q and error %v, want %q", format, &got, err, want)
		}
	}
}

func TestOnlyPlainNamesAreCompleted(t *testing.T) {
	for name, want := range map[string]bool{"gpu-7.example": true, "größe_2": true, "a b": false, "$(x)": false, "a\tb": false, "*": false} {
		if got := plainWord(name); got != want {
			t.Errorf("%q: got %t", name, got)
		}
	}
}
