package slurm

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// option is one of sbatch's, by its long name where that matters here.
type option struct{ name, value string }

// sizingOptions set a job's size or place, which the reservation decides.
var sizingOptions = strings.Fields(`nodelist nodefile nodes ntasks ntasks-per-node ntasks-per-core ntasks-per-socket
	ntasks-per-gpu tasks-per-node cpus-per-task cpus-per-gpu mincpus mem mem-per-cpu mem-per-gpu gres gpus gpus-per-node
	gpus-per-socket gpus-per-task exclusive clusters`)

// readOptions are the others that Submit looks at.
var readOptions = strings.Fields("array partition comment exclude")

// bareOptions take no value, or only one after "=".
var bareOptions = strings.Fields(`contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue overcommit
	oversubscribe parsable propagate quiet reboot requeue spread-job stepmgr test-only usage use-min-nodes verbose version wait`)

const bareLetters = "HhkOQsVvW"

var longNames = map[byte]string{
	'a': "array", 'c': "cpus-per-task", 'F': "nodefile", 'G': "gpus", 'M': "clusters",
	'N': "nodes", 'n': "ntasks", 'p': "partition", 'w': "nodelist", 'x': "exclude",
}

// parseOptions returns the options at the start of args, and how many words they take up.
func parseOptions(args []string) (options []option, words int) {
	for words < len(args) && len(args[words]) > 1 && args[words][0] == '-' && args[words] != "--" {
		o, complete := parseOption(args[words])
		if words++; !complete && words < len(args) {
			o.value = args[words]
			words++
		}
		options = append(options, o)
	}
	return options, words
}

// parseOption reports whether the word is complete without the next.
func parseOption(word string) (o option, complete bool) {
	long, isLong := strings.CutPrefix(word, "--")
	if !isLong {
		letters := strings.TrimLeft(word[1:], bareLetters)
		if letters == "" {
			return o, true
		}
		return option{longNames[letters[0]], letters[1:]}, len(letters) > 1
	}
	o.name, o.value, complete = strings.Cut(long, "=")
	// sbatch accepts any abbreviation that is not ambiguous.
	known := slices.Concat(readOptions, sizingOptions, bareOptions)
	if i := slices.IndexFunc(known, func(name string) bool { return strings.HasPrefix(name, o.name) }); i >= 0 && !slices.Contains(known, o.name) {
		o.name = known[i]
	}
	return o, complete || slices.Contains(bareOptions, o.name)
}

var (
	directiveWord = regexp.MustCompile(`#.*|(?:"[^"]*"|'[^']*'|[^\s"'#])+`)
	quotedPart    = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
)

// directives returns the options in a script's #SBATCH lines, which end at its first command.
func directives(script string) []option {
	var words []string
	for line := range strings.Lines(script) {
		if trimmed := strings.TrimSpace(line); trimmed != "" && trimmed[0] != '#' {
			break
		}
		if rest, ok := strings.CutPrefix(line, "#SBATCH"); ok {
			for _, word := range directiveWord.FindAllString(rest, -1) {
				if word[0] != '#' {
					words = append(words, quotedPart.ReplaceAllString(word, "$1$2"))
				}
			}
		}
	}
	options, _ := parseOptions(words)
	return options
}

// scriptStart is empty for anything but a readable file: a pipe must be left for sbatch,
// which also has the better complaint about a missing script.
func scriptStart(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, mebibyte))
	return string(start)
}

// batch is a command line for sbatch.
type batch struct {
	// options come before the script and its arguments.
	options, script []string
	// values are those of the options that sbatch will go by, wherever they were given.
	values   map[string]string
	warnings []string
}

func parseBatch(args []string, getenv func(string) string) (batch, error) {
	given, words := parseOptions(args)
	b := batch{options: args[:words], script: args[words:], values: map[string]string{}}
	if i := slices.IndexFunc(b.script, func(word string) bool { return word != "--" }); i >= 0 {
		for _, o := range directives(scriptStart(b.script[i])) {
			b.values[o.name] = o.value
			if slices.Contains(sizingOptions, o.name) {
				b.warnings = append(b.warnings, fmt.Sprintf("the script's #SBATCH --%s plays no part in the reservation; remove it", o.name))
			}
		}
	}
	for name, variable := range map[string]string{"partition": "SBATCH_PARTITION", "array": "SBATCH_ARRAY_INX"} {
		if value := getenv(variable); value != "" {
			b.values[name] = value
		}
	}
	for _, o := range given {
		b.values[o.name] = o.value
		if slices.Contains(sizingOptions, o.name) {
			return b, fleet.Invalid("sbatch --"+o.name, "the reservation decides the job's size and place; use --count, --cpu, --memory, --gpu and --selector before the --")
		}
	}
	switch {
	case b.values["array"] != "":
		return b, fleet.Invalid("sbatch --array", "all tasks would wait for the same nodes; submit an array with plain sbatch, and each task is recorded")
	case len(b.script) > 0 && b.script[0] == ":":
		return b, fleet.Invalid("sbatch", "submit a heterogeneous job with plain sbatch, and each part is recorded")
	}
	return b, nil
}
