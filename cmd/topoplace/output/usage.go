package output

import (
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/api/usagetable"
)

// UsageTable has a column for each of the groups in by, and one of hours for each resource.
func UsageTable(rows []*pb.Usage, by []string) *Table {
	cells := usagetable.Cells(rows, by, Printable, 2)
	t := NewTable(convert.Map(cells[0], strings.ToUpper)...)
	t.rows = append(t.rows, cells[1:]...)
	return t
}
