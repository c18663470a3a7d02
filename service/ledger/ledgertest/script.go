package ledgertest

import (
	"cmp"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
)

// RunScripts runs every section of the txtar files in testdata as a test of its own, on a new rig.
//
// A line is a call: its name and subjects, and then up to two further parts,
// each after a "|". What follows "=>" is the expected answer. For an error that
// is its reason, the field that it names, or its message. A line without "=>"
// must merely succeed, and one that starts with "until" is repeated until it
// gives its answer. The calls are listed in commands.go.
//
// The clock is synctest's. It moves only while a line waits, so on a slow
// machine no ttl or interval runs out between two lines.
//
//	node a1 a2
//	reserve job | 2x cpu=32 | ttl=1h  => held 0@a1 1@a2
//	reserve more | cpu=1              => NO_FIT
func RunScripts(t *testing.T) {
	files := Must(filepath.Glob("testdata/*.txtar"))
	if len(files) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, file := range files {
		for _, script := range Must(txtar.ParseFile(file)).Files {
			t.Run(script.Name, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					NewWith(t, api.BackendOptions{History: history.Options{BookmarkInterval: 5 * time.Millisecond}}).Run(string(script.Data))
				})
			})
		}
	}
}

// Run runs the lines of a script. A wrong answer fails the test, and the script goes on.
func (r *Rig) Run(script string) {
	r.T.Helper()
	for line := range strings.Lines(script) {
		text, want, expects := strings.Cut(strings.TrimSpace(line), "=>")
		if text == "" || text[0] == '#' {
			continue
		}
		text, repeats := strings.CutPrefix(text, "until ")
		deadline := time.Now().Add(30 * time.Second)
		for {
			got, err := r.Call(text)
			if answers(got, err, strings.TrimSpace(want)) || !expects && err == nil {
				break
			}
			if !repeats || time.Now().After(deadline) {
				r.T.Errorf("%s\n\tgot %q, error %s %v", strings.TrimSpace(line), got, ledger.ReasonOf(err), err)
				break
			}
			time.Sleep(2 * time.Millisecond)
		}
	}
}

func answers(got string, err error, want string) bool {
	if err == nil {
		return strings.TrimSpace(got) == want
	}
	field, isField := errors.AsType[*fleet.FieldError](err)
	return want != "" && (want == string(ledger.ReasonOf(err)) || want == err.Error() || isField && want == "invalid "+field.Field)
}

// Call runs one line of a script, and returns its answer.
func (r *Rig) Call(line string) (string, error) {
	parts := append(strings.Split(line, "|"), "", "")
	words := strings.Fields(parts[0])
	command := commands[words[0]]
	if command == nil {
		r.T.Fatalf("there is no command %q", words[0])
	}
	c := &call{Rig: r, subjects: append(words[1:], ""), spec: strings.TrimSpace(parts[1]), words: parts[2], options: map[string]string{}}
	for word := range strings.FieldsSeq(parts[1] + " " + parts[2]) {
		name, value, _ := strings.Cut(word, "=")
		c.options[name] = value
	}
	return command(c)
}

// A call is one line of a script.
type call struct {
	*Rig
	// subjects ends with an empty one.
	subjects []string
	// spec and words are the two further parts, and options has the NAME=VALUE words of both.
	spec, words string
	options     map[string]string
}

func (c *call) name() string { return c.subjects[0] }

func (c *call) ref() ledger.Ref { return ledger.Ref{Key: Key(c.name()), UID: c.options["uid"]} }

func (c *call) has(option string) bool {
	_, given := c.options[option]
	return given
}

func (c *call) list(option string) []string {
	return strings.FieldsFunc(c.options[option], func(r rune) bool { return r == ',' })
}

func (c *call) number(option string) int { return Must(strconv.Atoi(cmp.Or(c.options[option], "0"))) }

func (c *call) duration(option string) time.Duration {
	return Must(time.ParseDuration(cmp.Or(c.options[option], "0s")))
}

func (c *call) labels(option string) map[string]string {
	return fleettest.Labels(strings.ReplaceAll(strings.Join(c.list(option), " "), ":", "="))
}

// errNotYours is what a caller other than Alice gets for another's reservation.
var errNotYours = errors.New("not yours")

// caller is Alice, or with as=NAME one who may change only their own reservations.
func (c *call) caller() ledger.Caller {
	name := c.options["as"]
	if name == "" {
		return Alice
	}
	return ledger.Caller{Name: name, Allow: func(r *fleet.Reservation) error {
		if r.Creator != name {
			return errNotYours
		}
		return nil
	}}
}

// assignments reads on=NODE:CPUS,NODE:CPUS.
func (c *call) assignments() (all []fleet.Assignment) {
	for rank, place := range c.list("on") {
		node, cpus, _ := strings.Cut(place, ":")
		all = append(all, fleet.Assignment{Index: rank, Node: node, CPUs: Must(fleet.ParseCPUSet(cpus))})
	}
	return all
}
