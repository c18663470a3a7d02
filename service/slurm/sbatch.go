package slurm

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// option is one of sbatch's, by its long name where that matters here.
type option struct {
	name, value string
	// words are the one or two that spell it.
	words []string
}

// sizingOptions set a job's size or place, which the reservation decides.
var sizingOptions = strings.Fields(`nodelist nodefile nodes ntasks ntasks-per-node ntasks-per-core ntasks-per-socket
	ntasks-per-gpu ntasks-per-tres tasks-per-node cpus-per-task cpus-per-gpu mincpus mem mem-per-cpu mem-per-gpu gres gpus
	gpus-per-node gpus-per-socket gpus-per-task tres-per-task exclusive overcommit hint threads-per-core cores-per-socket
	sockets-per-node extra-node-info core-spec thread-spec clusters`)

// knownOptions also have the others that Submit looks at. All but two take a value.
var knownOptions = slices.Concat(strings.Fields("array partition comment exclude wrap"), sizingOptions)

// bareLetters are the short options that take no value.
const bareLetters = "HhkQsVvW"

var longNames = map[byte]string{
	'a': "array", 'B': "extra-node-info", 'c': "cpus-per-task", 'F': "nodefile", 'G': "gpus", 'M': "clusters", 'N': "nodes",
	'n': "ntasks", 'O': "overcommit", 'p': "partition", 'S': "core-spec", 'w': "nodelist", 'x': "exclude",
}

// oddVariables are those of sbatch's variables that are not SBATCH_ and an option's name. Any
// of the three for memory gives way to --mem on the command line.
var oddVariables = map[string]string{
	"SBATCH_ARRAY_INX": "array", "SLURM_CLUSTERS": "clusters", "SLURM_HINT": "hint",
	"SBATCH_MEM_PER_NODE": "mem", "SBATCH_MEM_PER_CPU": "mem", "SBATCH_MEM_PER_GPU": "mem",
}

// takesValue asks the installed sbatch whether a long option takes the next word as its value, since
// each version and each SPANK plugin adds options. If it does not, sbatch goes on to --version and prints that.
func takesValue(ctx context.Context, word string) bool {
	version, _ := runCommand(ctx, "sbatch", "--test-only", word, "--version") // Otherwise it fails, for want of a script.
	return version == ""
}

// parseOptions returns the options at the start of args, and the words after them.
func parseOptions(args []string, takesValue func(word string) bool) (options []option, rest []string) {
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' && args[0] != "--" {
		o, complete := parseOption(args[0], takesValue)
		o.words = args[:1]
		if !complete && len(args) > 1 {
			o.value, o.words = args[1], args[:2]
		}
		options, args = append(options, o), args[len(o.words):]
	}
	return options, args
}

// parseOption reports whether the word is complete without the next.
func parseOption(word string, takesValue func(word string) bool) (o option, complete bool) {
	long, isLong := strings.CutPrefix(word, "--")
	if !isLong {
		letters := strings.TrimLeft(word[1:], bareLetters)
		if letters == "" {
			return o, true
		}
		return option{name: longNames[letters[0]], value: letters[1:]}, len(letters) > 1
	}
	o.name, o.value, complete = strings.Cut(long, "=")
	// sbatch accepts any abbreviation that is not ambiguous.
	i := slices.IndexFunc(knownOptions, func(name string) bool { return strings.HasPrefix(name, o.name) })
	if i < 0 {
		return o, complete || !takesValue(word)
	}
	if !slices.Contains(knownOptions, o.name) {
		o.name = knownOptions[i]
	}
	return o, complete || o.name == "exclusive" || o.name == "overcommit"
}

var (
	directiveLine = regexp.MustCompile(`^#(?:SBATCH|SLURM)(.*)`)
	directiveWord = regexp.MustCompile(`#.*|(?:"[^"]*"|'[^']*'|[^\s"'#])+`)
	quotedPart    = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
)

// directiveWords returns the words of a script's #SBATCH lines, which end at its first command.
func directiveWords(script string) []string {
	var words []string
	for line := range strings.Lines(script) {
		if trimmed := strings.TrimSpace(line); trimmed != "" && trimmed[0] != '#' {
			break
		}
		if directive := directiveLine.FindStringSubmatch(line); directive != nil {
			for _, word := range directiveWord.FindAllString(directive[1], -1) {
				if word[0] != '#' {
					words = append(words, quotedPart.ReplaceAllString(word, "$1$2"))
				}
			}
		}
	}
	return words
}

// scriptStart looks for a script where sbatch does. It is empty for anything but a readable
// file: a pipe must be left for sbatch, which also has the better complaint about a missing script.
func scriptStart(name string) string {
	info, err := os.Stat(name)
	if err != nil {
		name, _ = exec.LookPath(name)
		info, err = os.Stat(name)
	}
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, mebibyte))
	return string(start)
}

// batch is what sbatch is to be given.
type batch struct {
	// args are the user's, without any --comment.
	args []string
	// stdin has been read already if it is the script.
	stdin io.Reader
	// values are those of the options that sbatch will go by, wherever they were given.
	values   map[string]string
	warnings []string
}

// parseBatch refuses whatever would give the job another size or place than the options in size do.
// sbatch's command line wins over its variables, and those win over the script.
func parseBatch(args, environ, size []string, stdin io.Reader, takesValue func(word string) bool) (batch, error) {
	b := batch{stdin: stdin, values: map[string]string{}}
	given, rest := parseOptions(args, takesValue)
	for _, o := range given {
		if slices.Contains(sizingOptions, o.name) {
			return b, fleet.Invalid("sbatch --"+o.name, "the reservation decides the job's size and place; use --count, --cpu, --memory, --gpu and --selector before the --")
		}
		if o.name != "comment" {
			b.args = append(b.args, o.words...)
		}
	}
	b.args = append(b.args, rest...)
	script, err := b.readScript(given, rest)
	if err != nil {
		return b, err
	}
	directives, unread := parseOptions(directiveWords(script), takesValue)
	if len(rest) > 0 && rest[0] == ":" || slices.Contains(unread, "hetjob") || slices.Contains(unread, "packjob") {
		return b, fleet.Invalid("sbatch", "submit a heterogeneous job with plain sbatch, and each part is recorded")
	}
	for _, o := range directives {
		err = cmp.Or(err, b.setDefault("the script's #SBATCH --"+o.name, o, size))
	}
	for _, entry := range environ {
		variable, value, _ := strings.Cut(entry, "=")
		if name, ok := strings.CutPrefix(variable, "SBATCH_"); ok || oddVariables[variable] != "" {
			name = cmp.Or(oddVariables[variable], strings.ReplaceAll(strings.ToLower(name), "_", "-"))
			err = cmp.Or(err, b.setDefault("the variable "+variable, option{name: name, value: value}, size))
		}
	}
	for _, o := range given {
		b.values[o.name] = o.value
	}
	if b.values["array"] != "" {
		return b, fleet.Invalid("sbatch --array", "all tasks would wait for the same nodes; submit an array with plain sbatch, and each task is recorded")
	}
	return b, err
}

// readScript returns the start of the script that follows the options, or without one, of standard input.
func (b *batch) readScript(given []option, rest []string) (string, error) {
	if i := slices.IndexFunc(rest, func(word string) bool { return word != "--" }); i >= 0 {
		return scriptStart(rest[i]), nil
	}
	if slices.ContainsFunc(given, func(o option) bool {
		return o.name == "wrap" || slices.Contains([]string{"-h", "--help", "--usage", "-V", "--version"}, o.words[0])
	}) {
		return "", nil
	}
	script, err := io.ReadAll(b.stdin)
	b.stdin = bytes.NewReader(script)
	return string(script), err
}

// setDefault takes an option from the script or the environment. One that sets the size is harmless only if size overrides it.
func (b *batch) setDefault(origin string, o option, size []string) error {
	b.values[o.name] = o.value
	switch {
	case !slices.Contains(sizingOptions, o.name):
	case o.name == "nodelist" || slices.ContainsFunc(size, func(own string) bool { return strings.HasPrefix(own, "--"+o.name+"=") }):
		b.warnings = append(b.warnings, origin+" is overridden by the reservation")
	default:
		return fleet.Invalid("", "%s would give the job another size or place than is reserved; remove it, and use --count, --cpu, --memory, --gpu and --selector", origin)
	}
	return nil
}
