package output

import (
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const unrulyText = "a\x1b[2J\r\n\u009b\u202e\x7fb"

func TestTableKeepsTextHarmlessAndAligned(t *testing.T) {
	Table := NewTable("NAME", "EMPTY", "NOTE", "N")
	Table.Row("größe", "", unrulyText, "1")
	Table.Row("node-1", "", "", "2")
	var got strings.Builder
	Table.DropEmpty("EMPTY", "NOTE").Write(&got)
	want := `NAME     NOTE                            N
größe    a\x1b[2J\r\n\u009b\u202e\x7fb   1
node-1   -                               2
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}

func TestStructuredOutputKeepsTextHarmlessAndWhole(t *testing.T) {
	for format, want := range map[Format]string{
		FormatJSON: "{\n  \"name\": \"a\\u001b[2J\\r\\n\\u009b\\u202e\\u007fb\"\n}\n",
		FormatYAML: `name: "a\e[2J\r\n\x9B\u202e\x7Fb"` + "\n",
	} {
		var got strings.Builder
		if err := writeMessage(&got, format, &pb.Node{Name: unrulyText}); err != nil || got.String() != want {
			t.Errorf("%s: got %q and error %v, want %q", format, &got, err, want)
		}
	}
}
