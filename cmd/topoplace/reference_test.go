package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "write the manual's command reference")

const referencePage = "../../docs/reference/commands.md"

func TestCommandReferenceIsCurrent(t *testing.T) {
	want := commandReference(bareRoot())
	if *update {
		if err := os.WriteFile(referencePage, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if readPage(t, referencePage) != want {
		t.Errorf("%s is out of date: run .ci/generate", referencePage)
	}
}

// bareRoot returns the commands with defaults that do not depend on this machine.
func bareRoot() *cobra.Command {
	env := map[string]string{"TOPOPLACE_NODE": "HOSTNAME"}
	return newRoot(newApp(nil, io.Discard, io.Discard, func(name string) string { return env[name] }))
}

// reference is the page as it is being written.
type reference struct {
	strings.Builder
	// describedBy has the first command that had a flag, by the flag's row. Later ones link to it.
	describedBy map[string]*cobra.Command
}

func commandReference(root *cobra.Command) string {
	r := &reference{describedBy: map[string]*cobra.Command{}}
	r.WriteString("<!-- .ci/generate writes this page from the commands' help. Do not edit it. -->\n\n# Commands\n\n" +
		"This page has what `topoplace COMMAND --help` prints. [The command line](cli.md) explains names, output and exit statuses.\n")
	group := ""
	for i, cmd := range root.Commands() {
		if i == 0 || cmd.GroupID != group {
			group = cmd.GroupID
			fmt.Fprintf(r, "\n| %s | |\n| --- | --- |\n", cmp.Or(strings.TrimSuffix(group, ":"), "Other"))
		}
		fmt.Fprintf(r, "| %s | %s |\n", commandLink(cmd), markdownText.Replace(cmd.Short))
	}
	r.WriteString("\n## Flags of every command\n\nA flag wins over its environment variable.\n")
	r.writeFlags(root, root.PersistentFlags())
	for _, cmd := range root.Commands() {
		r.writeCommand(cmd)
	}
	return r.String()
}

func (r *reference) writeCommand(cmd *cobra.Command) {
	fmt.Fprintf(r, "\n## %s\n\n%s.\n\n```text\n%s\n", cmd.CommandPath(), markdownText.Replace(cmd.Short), cmd.UseLine())
	if cmd.Long != "" {
		fmt.Fprintf(r, "\n%s\n", cmd.Long)
	}
	if cmd.Example != "" {
		fmt.Fprintf(r, "\nExamples:\n%s\n", cmd.Example)
	}
	r.WriteString("```\n")
	r.writeFlags(cmd, cmd.LocalFlags())
	for _, child := range cmd.Commands() {
		r.writeCommand(child)
	}
}

func (r *reference) writeFlags(cmd *cobra.Command, flags *pflag.FlagSet) {
	var rows strings.Builder
	var earlier []*cobra.Command
	shared := map[*cobra.Command][]string{}
	flags.VisitAll(func(f *pflag.Flag) {
		row := flagRow(f)
		first := r.describedBy[row]
		switch {
		case f.Hidden:
		case first == nil:
			r.describedBy[row] = cmd
			rows.WriteString(row)
		default:
			if shared[first] == nil {
				earlier = append(earlier, first)
			}
			shared[first] = append(shared[first], "`--"+f.Name+"`")
		}
	})
	if rows.Len() > 0 {
		fmt.Fprintf(r, "\n| Flag | Default | Meaning |\n| --- | --- | --- |\n%s", &rows)
	}
	for _, first := range earlier {
		fmt.Fprintf(r, "\nAs for %s: %s.\n", commandLink(first), strings.Join(shared[first], ", "))
	}
}

func flagRow(f *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(f)
	name := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	fallback := "`" + f.DefValue + "`"
	switch f.DefValue {
	case "", "0", "0s", "false", "[]":
		fallback = ""
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", strings.ReplaceAll(name, "|", `\|`), fallback, markdownText.Replace(usage))
}

// markdownText keeps help from being read as markup, or as the end of a table's cell.
var markdownText = strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`, "$", `\$`, "\n", " ")

func commandLink(cmd *cobra.Command) string {
	return fmt.Sprintf("[`%s`](#%s)", strings.TrimPrefix(cmd.CommandPath(), "topoplace "), anchorOf(cmd.CommandPath()))
}
