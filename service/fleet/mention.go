package fleet

import (
	"regexp"
	"strconv"
	"strings"
)

const mentionPrefix = "reservation "

var mention = regexp.MustCompile(mentionPrefix + `"(?:[^"\\]|\\.)*"`)

// Mention names a reservation in words that the owner of another may read:
// refusals, caveats and the reasons why a member is degraded.
func (k Key) Mention() string { return mentionPrefix + strconv.Quote(k.String()) }

// Conceal takes the names out of the Mentions of namespaces that are not visible.
func Conceal(text string, visible func(namespace string) bool) string {
	return mention.ReplaceAllStringFunc(text, func(found string) string {
		key, _ := strconv.Unquote(strings.TrimPrefix(found, mentionPrefix))
		if namespace, _, isKey := strings.Cut(key, "/"); isKey && !visible(namespace) {
			return "a reservation in another namespace"
		}
		return found
	})
}
