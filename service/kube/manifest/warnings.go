package manifest

import (
	"fmt"
	"slices"
	"strings"
)

const (
	maxWarnings     = 50
	namesPerWarning = 3
)

// warning is about one object, which subject names. where gives the line, if it is known.
type warning struct{ prefix, subject, text, where string }

// skipped says that an object was left out. why may be empty.
func skipped(o object, why string) warning {
	return warning{prefix: "skipped " + o.kind + " ", subject: shorten(o.name), text: why}
}

// warningSet merges equal warnings and bounds the number of others, because a
// dump can give the same one for 150,000 pods.
type warningSet struct {
	merged  []mergedWarning
	dropped int
}

type mergedWarning struct {
	warning
	subjects []string
	count    int
}

func (s *warningSet) addf(o object, format string, args ...any) {
	s.add(warning{subject: o.String(), text: fmt.Sprintf(format, args...)})
}

func (s *warningSet) add(warnings ...warning) {
	for _, w := range warnings {
		i := slices.IndexFunc(s.merged, func(m mergedWarning) bool { return m.prefix == w.prefix && m.text == w.text })
		if i < 0 && len(s.merged) == maxWarnings {
			s.dropped++
			continue
		}
		if i < 0 {
			i, s.merged = len(s.merged), append(s.merged, mergedWarning{warning: w})
		}
		m := &s.merged[i]
		m.count++
		if len(m.subjects) < namesPerWarning {
			m.subjects = append(m.subjects, w.subject)
		}
	}
}

func (s *warningSet) list() []string {
	var texts []string
	for _, m := range s.merged {
		text := strings.TrimSpace(m.prefix + strings.Join(m.subjects, ", "))
		if others := m.count - len(m.subjects); others > 0 {
			text += fmt.Sprintf(" and %d more", others)
		}
		if m.text != "" {
			text += ": " + m.text + m.where
		}
		texts = append(texts, text)
	}
	if s.dropped > 0 {
		texts = append(texts, fmt.Sprintf("%d more warnings are not shown", s.dropped))
	}
	return texts
}

// summary gives the warnings as the end of an error's sentence.
func (s *warningSet) summary() string {
	return strings.Join(append([]string{""}, s.list()...), "; ")
}
