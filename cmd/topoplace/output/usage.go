package output

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// UsageTable has a column for each of the groups in by, and one of hours for each resource.
func UsageTable(rows []*pb.Usage, by []string) *Table {
	cells := usageCells(rows, by, Printable, 2)
	t := NewTable(convert.Map(cells[0], strings.ToUpper)...)
	t.rows = append(t.rows, cells[1:]...)
	return t
}

// WriteUsageCSV writes UsageTable's columns with more decimals, so that short jobs still add up.
func WriteUsageCSV(w io.Writer, rows []*pb.Usage, by []string) error {
	return csv.NewWriter(w).WriteAll(usageCells(rows, by, spreadsheetText, 6))
}

// usageCells returns the headings and then the rows. Other people's text goes through safe.
func usageCells(rows []*pb.Usage, by []string, safe func(string) string, decimals int) [][]string {
	named := map[string]string{}
	for _, row := range rows {
		for resource := range row.GetResourceSeconds() {
			named[resource] = ""
		}
	}
	resources := resourceOrder(named)
	groups := slices.DeleteFunc([]string{"day", "namespace", "creator"}, func(group string) bool { return !slices.Contains(by, group) })
	cells := [][]string{slices.Concat(groups, convert.Map(resources, func(resource string) string {
		if fleet.InBytes(resource) {
			return safe(resource + "-GiB-hours")
		}
		return safe(resource + "-hours")
	}))}
	for _, row := range rows {
		names := map[string]string{"day": row.GetDay(), "namespace": row.GetNamespace(), "creator": row.GetCreator()}
		line := convert.Map(groups, func(group string) string { return safe(names[group]) })
		for _, resource := range resources {
			hours := row.GetResourceSeconds()[resource] / 3600
			if fleet.InBytes(resource) {
				hours /= 1 << 30
			}
			line = append(line, strconv.FormatFloat(hours, 'f', decimals, 64))
		}
		cells = append(cells, line)
	}
	return cells
}

// spreadsheetText puts an apostrophe before what a spreadsheet would take for the start of a formula.
// That can also be after a semicolon, since in many locales a spreadsheet splits lines there.
func spreadsheetText(text string) string {
	parts := strings.Split(Printable(text), ";")
	for i, part := range parts {
		if strings.IndexAny(strings.TrimLeft(part, ` "`), "=+-@＝＋－＠") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
