package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	formatTable outputFormat = "table"
	formatJSON  outputFormat = "json"
	formatYAML  outputFormat = "yaml"
)

// addOutputFlag gives a command -o table|json|yaml.
func addOutputFlag(cmd *cobra.Command) *outputFormat {
	format := formatTable
	cmd.Flags().VarP(&format, "output", "o", "table, json or yaml")
	completeFlag(cmd, "output", string(formatTable), string(formatJSON), string(formatYAML))
	return &format
}

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "format" }

func (f *outputFormat) Set(text string) error {
	switch format := outputFormat(text); format {
	case formatTable, formatJSON, formatYAML:
		*f = format
	case "wide":
		// kubectl's habit. Tables always have every column.
		*f = formatTable
	default:
		return errors.New("choose table, json or yaml")
	}
	return nil
}

// print writes a message as the REST API spells it, or calls forPeople for the table format.
func (a *app) print(format outputFormat, message proto.Message, forPeople func()) error {
	if format == formatTable {
		forPeople()
		return nil
	}
	return writeMessage(a.stdout, format, message)
}

func writeMessage(w io.Writer, format outputFormat, message proto.Message) error {
	compact, err := protojson.Marshal(message)
	if err != nil {
		return err
	}
	return writeStructured(w, format, compact)
}

// writeStructured writes JSON indented, or as YAML.
func writeStructured(w io.Writer, format outputFormat, compact []byte) error {
	if format == formatYAML {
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

// printable makes others' text safe for one line of a terminal, by spelling out control characters.
func printable(text string) string { return escapeExcept(text, "") }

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

// completeFlag offers a flag's fixed values to shell completion.
func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	completeFlagWith(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func completeFlagWith(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // Only a misspelt flag name in this program can cause it.
	}
}
