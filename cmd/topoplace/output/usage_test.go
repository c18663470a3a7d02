package output

import (
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func TestUsageIsInHours(t *testing.T) {
	rows := []*pb.Usage{
		{Day: "2026-11-01", Namespace: "lab", ResourceSeconds: map[string]float64{"nvidia.com/gpu": 5400, "memory": 7200 << 30, "cpu": 9}},
		{Day: "2026-11-02", Namespace: "web", ResourceSeconds: map[string]float64{"cpu": 3600}},
	}
	var got strings.Builder
	UsageTable(rows, []string{"namespace"}).Write(&got)
	err := WriteUsageCSV(&got, rows, []string{"namespace", "day"})
	const want = `NAMESPACE   CPU-HOURS   MEMORY-GIB-HOURS   NVIDIA.COM/GPU-HOURS
lab         0.00        2.00               1.50
web         1.00        0.00               0.00
day,namespace,cpu-hours,memory-GiB-hours,nvidia.com/gpu-hours
2026-11-01,lab,0.002500,2.000000,1.500000
2026-11-02,web,1.000000,0.000000,0.000000
`
	if err != nil || got.String() != want {
		t.Errorf("got error %v and\n%s", err, &got)
	}
}

func TestCSVHasNoFormulas(t *testing.T) {
	for creator, want := range map[string]string{
		"alice@example.com": "alice@example.com", "Größe": "Größe", `a,"b"`: `"a,""b"""`,
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", "＝1": "'＝1",
		"a;=1": "a;'=1", "\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`,
	} {
		var got strings.Builder
		if err := WriteUsageCSV(&got, []*pb.Usage{{Creator: creator}}, []string{"creator"}); err != nil || got.String() != "creator\n"+want+"\n" {
			t.Errorf("%q: got %q and error %v", creator, &got, err)
		}
	}
}
