package manifest

import (
	"fmt"
	"strings"
)

const (
	maxNotes        = 50
	namesPerSkipped = 3
)

// note is one remark about one object.
type note struct {
	// subject names the object.
	subject, text string
	// where is the line, if known.
	where string
	// skipped means that text says what kind of object was left out, and why.
	skipped bool
}

// notes gathers remarks into warnings. A dump can give the same remark for
// 150,000 pods, so equal ones are counted, and the number of others is bounded.
type notes struct {
	tallies []*tally
	byText  map[string]*tally
	dropped int
}

type tally struct {
	first    note
	subjects []string
	count    int
}

func (n *notes) addf(o object, format string, args ...any) {
	n.add(note{subject: o.String(), text: fmt.Sprintf(format, args...)})
}

// skip records that an object was left out. why may be empty.
func (n *notes) skip(o object, why string) { n.add(skipNote(o, why)) }

func skipNote(o object, why string) note {
	return note{subject: shorten(o.name), text: o.kind + "\n" + why, skipped: true}
}

func (n *notes) add(remarks ...note) {
	for _, remark := range remarks {
		t := n.byText[remark.text]
		if t == nil {
			if len(n.tallies) == maxNotes {
				n.dropped++
				continue
			}
			if n.byText == nil {
				n.byText = map[string]*tally{}
			}
			t = &tally{first: remark}
			n.byText[remark.text], n.tallies = t, append(n.tallies, t)
		}
		t.count++
		if len(t.subjects) < namesPerSkipped {
			t.subjects = append(t.subjects, remark.subject)
		}
	}
}

func (n *notes) warnings() []string {
	var warnings []string
	for _, t := range n.tallies {
		warnings = append(warnings, t.String())
	}
	if n.dropped > 0 {
		warnings = append(warnings, fmt.Sprintf("%d more warnings are not shown", n.dropped))
	}
	return warnings
}

func (t *tally) String() string {
	subjects := strings.Join(t.subjects, ", ")
	if others := t.count - len(t.subjects); others > 0 {
		subjects += fmt.Sprintf(" and %d more", others)
	}
	if !t.first.skipped {
		return subjects + ": " + t.first.text + t.first.where
	}
	kind, why, _ := strings.Cut(t.first.text, "\n")
	text := strings.TrimSpace("skipped " + kind + " " + subjects)
	if why != "" {
		text += ": " + why
	}
	return text
}

// summary gives the warnings as the end of an error's sentence.
func (n *notes) summary() string {
	return strings.Join(append([]string{""}, n.warnings()...), "; ")
}
