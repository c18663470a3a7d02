package textfile

import "regexp"

// commonMistakes are those that a YAML parser's own messages do not explain.
var commonMistakes = []struct {
	sign   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile("^\\s*```"), "remove the ``` lines around it"},
	{regexp.MustCompile(`(?m)(^ *|[:-])\x{a0}`), "it has no-break spaces, as text copied from a web page can"},
	{regexp.MustCompile(`\{\{[ .-]`), "if this is a template, render it first"},
	{regexp.MustCompile(`(?m)^\s*//`), "comments start with #, not //"},
	{regexp.MustCompile(`(?m)^ *\t+[\w-]`), "YAML is indented with spaces, not tabs"},
}

// YAMLAdvice returns an ending for the message about text that did not parse. It may be empty.
func YAMLAdvice(text []byte) string {
	for _, mistake := range commonMistakes {
		if mistake.sign.Match(text) {
			return " (" + mistake.advice + ")"
		}
	}
	return ""
}
