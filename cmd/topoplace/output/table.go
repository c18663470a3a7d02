package output

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/topoplace/topoplace/service/api/convert"
)

// Table lays out rows in columns, as kubectl does. Its cells are made printable.
type Table struct {
	// indent goes before every line.
	indent string
	// Headless leaves out the headings.
	Headless bool
	rows     [][]string
}

// NewTable returns a table without rows.
func NewTable(headings ...string) *Table { return &Table{rows: [][]string{headings}} }

// Row adds one cell for each heading.
func (t *Table) Row(cells ...string) { t.rows = append(t.rows, convert.Map(cells, Printable)) }

// DropEmpty removes each named column in which no row has anything.
func (t *Table) DropEmpty(headings ...string) *Table {
	for _, heading := range headings {
		column := slices.Index(t.rows[0], heading)
		if slices.ContainsFunc(t.rows[1:], func(row []string) bool { return row[column] != "" }) {
			continue
		}
		for i, row := range t.rows {
			t.rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return t
}

// Write prints the table. An empty cell is a dash, so that awk finds its columns.
func (t *Table) Write(w io.Writer) {
	rows := t.rows
	if t.Headless {
		rows = rows[1:]
	}
	columns := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, t.indent+JoinEach(row, "\t", func(cell string) string { return cmp.Or(cell, "-") }))
	}
	columns.Flush()
}
