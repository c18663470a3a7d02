// Package output prints the API's messages as tables, JSON or YAML. Names and
// messages are other people's text, so their control characters are escaped.
package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

// Printer writes results on standard output, and remarks on standard error.
type Printer struct {
	Stdout, Stderr io.Writer
}

// Format is the value of -o.
type Format string

// The formats.
const (
	FormatTable Format = "table"
	// FormatWide is a table that lists every member of a gang.
	FormatWide Format = "wide"
	FormatJSON Format = "json"
	FormatYAML Format = "yaml"
)

func (f *Format) String() string { return string(*f) }

// ForPeople reports whether the format is a table.
func (f Format) ForPeople() bool { return f == FormatTable || f == FormatWide }

// Type names the flag's value in --help.
func (f *Format) Type() string { return "format" }

// Set reads the flag.
func (f *Format) Set(text string) error {
	switch format := Format(text); format {
	case FormatTable, FormatWide, FormatJSON, FormatYAML:
		*f = format
	default:
		return errors.New("choose table, wide, json or yaml")
	}
	return nil
}

// Print writes a message as the REST API spells it, or calls forPeople for the table format.
func (p *Printer) Print(format Format, message proto.Message, forPeople func()) error {
	if format.ForPeople() {
		forPeople()
		return nil
	}
	return writeMessage(p.Stdout, format, message)
}

func writeMessage(w io.Writer, format Format, message proto.Message) error {
	compact, err := protojson.Marshal(message)
	if err != nil {
		return err
	}
	return writeStructured(w, format, compact)
}

// writeStructured writes JSON indented, or as YAML.
func writeStructured(w io.Writer, format Format, compact []byte) error {
	if format == FormatYAML {
		text, err := yaml.JSONToYAML(escapeControls(compact))
		if err != nil {
			return err
		}
		// The YAML encoder escapes control characters itself, but not those that reorder text.
		_, err = w.Write(escapeControls(text))
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, escapeControls(compact), "", "  "); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "%s\n", indented.Bytes())
	return err
}

// escapeControls escapes the characters that JSON allows raw but terminals act on.
func escapeControls(text []byte) []byte {
	escaped := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r >= ' ' && harmful(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// harmful reports whether a character can move the cursor, start an escape
// sequence or reorder the text around it.
func harmful(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable makes others' text safe for one line of a terminal, by spelling out control characters.
func Printable(text string) string { return escapeExcept(text, "") }

// printableLines is printable for text whose newlines and tabs are meant.
func printableLines(text string) string { return escapeExcept(text, "\n\t") }

func escapeExcept(text, kept string) string {
	var safe strings.Builder
	for _, r := range text {
		if harmful(r) && !strings.ContainsRune(kept, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// PrintField prints a label with its values in a column beside it. Empty values are left out.
func (p *Printer) PrintField(label string, values ...string) {
	label += ":"
	for _, value := range values {
		if value != "" {
			p.Printf("%-16s %s\n", label, Printable(value))
			label = ""
		}
	}
}

// printSection prints a table under a title, unless it has no rows.
func (p *Printer) printSection(title string, t *Table) {
	if len(t.rows) > 1 {
		p.Printf("\n%s:\n", title)
		t.indent = "  "
		t.Write(p.Stdout)
	}
}

// Printf writes for people on standard output. Control characters other than
// newlines and tabs are made harmless; pass names through printable too.
func (p *Printer) Printf(format string, args ...any) {
	fmt.Fprint(p.Stdout, printableLines(fmt.Sprintf(format, args...)))
}

// Notef writes a remark on standard error, where it stays out of pipes.
func (p *Printer) Notef(format string, args ...any) {
	fmt.Fprintln(p.Stderr, printableLines(fmt.Sprintf(format, args...)))
}

// Warn writes each warning on standard error.
func (p *Printer) Warn(warnings ...string) {
	for _, warning := range warnings {
		p.Notef("Warning: %s", Printable(warning))
	}
}

// IsTerminal reports whether a person is likely to be watching w.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
