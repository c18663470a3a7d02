package output

import (
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/usagetable"
)

func TestUsageIsInHours(t *testing.T) {
	rows := []*pb.Usage{
		{Day: "2026-11-01", Namespace: "lab", ResourceSeconds: map[string]float64{"nvidia.com/gpu": 5400, "memory": 7200 << 30, "cpu": 9}},
		{Day: "2026-11-02", Namespace: "web", ResourceSeconds: map[string]float64{"cpu": 3600}},
	}
	var got strings.Builder
	UsageTable(rows, []string{"namespace"}).Write(&got)
	err := usagetable.WriteCSV(&got, rows, []string{"namespace", "day"})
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
