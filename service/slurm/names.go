package slurm

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	hostEntry = regexp.MustCompile(`(?:[^,\[]|\[[^\]]*\]?)+`)
)

// usableNodeName reports whether Slurm would read a name as that one node.
func usableNodeName(name string) bool {
	return plainName.MatchString(name) && !strings.EqualFold(name, "DEFAULT") && !strings.EqualFold(name, "ALL")
}

// escaped spells any text with letters, digits, "-" and "_", keeping different texts apart.
func escaped(text string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		if b == '-' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, "_%02x", b)
		}
	}
	return out.String()
}

// shortened keeps a name within the length of a host name or a label's value.
func shortened(name string) string {
	if len(name) <= 63 {
		return name
	}
	return fmt.Sprintf("%.50s-%.6x", name, sha256.Sum256([]byte(name)))
}

// expandHosts lists the names in one of Slurm's host lists, such as "gpu[08-10,12],login".
func expandHosts(list string) ([]string, error) {
	var names []string
	for _, entry := range hostEntry.FindAllString(list, -1) {
		var err error
		names, err = appendHosts(names, "", entry)
		if err != nil {
			return nil, fmt.Errorf("host list %.100q: %w", list, err)
		}
	}
	return names, nil
}

func appendHosts(names []string, done, rest string) ([]string, error) {
	prefix, rest, bracketed := strings.Cut(rest, "[")
	if !bracketed {
		return append(names, done+prefix), fleet.CheckLimit("nodes", len(names)+1, fleet.MaxMembers)
	}
	ranges, rest, closed := strings.Cut(rest, "]")
	for part := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 63)
		last, errLast := strconv.ParseUint(to, 10, 63)
		if !closed || errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("%.40q is not a range in brackets", part)
		}
		for n := first; n <= last; n++ {
			var err error
			names, err = appendHosts(names, fmt.Sprintf("%s%s%0*d", done, prefix, len(from), n), rest)
			if err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}
