package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// table lays out rows in columns, as kubectl does. Its cells are made printable.
type table struct {
	// indent goes before every line.
	indent string
	// headless leaves out the headings.
	headless bool
	rows     [][]string
}

func newTable(headings ...string) *table { return &table{rows: [][]string{headings}} }

// row adds one cell for each heading.
func (t *table) row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = printable(cell)
	}
	t.rows = append(t.rows, safe)
}

// dropEmpty removes each named column in which no row has anything.
func (t *table) dropEmpty(headings ...string) *table {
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

// write prints the table. An empty cell is a dash, so that awk finds its columns.
func (t *table) write(w io.Writer) {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], displayWidth(cell), 1)
		}
	}
	var text strings.Builder
	for i, row := range t.rows {
		if i == 0 && t.headless {
			continue
		}
		text.WriteString(t.indent)
		for i, cell := range row {
			cell = cmp.Or(cell, "-")
			text.WriteString(cell)
			if i < len(row)-1 {
				text.WriteString(strings.Repeat(" ", widths[i]-displayWidth(cell)+3))
			}
		}
		text.WriteByte('\n')
	}
	fmt.Fprint(w, text.String())
}

// displayWidth counts the terminal columns that text takes.
func displayWidth(text string) int {
	columns := 0
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.Is(unicode.Mn, r):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			columns += 2
		default:
			columns++
		}
	}
	return columns
}
