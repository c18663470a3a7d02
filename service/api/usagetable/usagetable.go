// Package usagetable lays out a usage report in hours, for the command line and the dashboard alike.
package usagetable

import (
	"encoding/csv"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// Hours returns a row's use of a resource. Bytes are counted in GiB-hours.
func Hours(row *pb.Usage, resource string) float64 {
	hours := row.GetResourceSeconds()[resource] / 3600
	if fleet.InBytes(resource) {
		return hours / (1 << 30)
	}
	return hours
}

// WriteCSV writes the cells with enough decimals that short jobs still add up.
func WriteCSV(w io.Writer, rows []*pb.Usage, by []string) error {
	return csv.NewWriter(w).WriteAll(Cells(rows, by, spreadsheetText, 6))
}

// Cells returns the headings and then the rows, with a column for each of the
// groups in by and for each resource. Other people's text goes through safe.
func Cells(rows []*pb.Usage, by []string, safe func(string) string, decimals int) [][]string {
	resources := resourcesOf(rows)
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
			line = append(line, strconv.FormatFloat(Hours(row, resource), 'f', decimals, 64))
		}
		cells = append(cells, line)
	}
	return cells
}

// resourcesOf puts CPU and memory first.
func resourcesOf(rows []*pb.Usage) []string {
	named := map[string]float64{}
	for _, row := range rows {
		maps.Copy(named, row.GetResourceSeconds())
	}
	rank := map[string]int{fleet.ResourceCPU: -2, fleet.ResourceMemory: -1}
	names := slices.Sorted(maps.Keys(named))
	slices.SortStableFunc(names, func(a, b string) int { return rank[a] - rank[b] })
	return names
}

// spreadsheetText spells out control characters, and puts an apostrophe before what a spreadsheet would take for
// the start of a formula. That can also be after a semicolon, since in many locales a spreadsheet splits lines there.
func spreadsheetText(text string) string {
	var graphic strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			graphic.WriteRune(r)
		} else {
			graphic.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	parts := strings.Split(graphic.String(), ";")
	for i, part := range parts {
		if strings.IndexAny(strings.TrimLeft(part, ` "`), "=+-@＝＋－＠") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
