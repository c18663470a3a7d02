package usagetable

import (
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func TestCSVHasNoFormulas(t *testing.T) {
	for creator, want := range map[string]string{
		"alice@example.com": "alice@example.com", "Größe": "Größe", `a,"b"`: `"a,""b"""`,
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", "＝1": "'＝1",
		"a;=1": "a;'=1", "\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`,
	} {
		var got strings.Builder
		if err := WriteCSV(&got, []*pb.Usage{{Creator: creator}}, []string{"creator"}); err != nil || got.String() != "creator\n"+want+"\n" {
			t.Errorf("%q: got %q and error %v", creator, &got, err)
		}
	}
}
