package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// The manual's commands are those in its sh and console blocks. Every page is followed from the top,
// against an empty server of its own, or against the demo from where it mentions "topoplace demo".
//
//   - A command must succeed, or end with the status in its comment, such as "# exit status 3".
//   - What a console block shows must be all that the command prints. "…" stands for any text.
//   - A block after a comment "<!-- not run: WHY -->", or on a page that starts with one, is only parsed.
//     So is a line that needs a shell, or any other program than curl. The test's server stands in for "serve &".
const notRun = "<!-- not run:"

// manualCommand is one command line of a page.
type manualCommand struct {
	words  []string
	status int
	// shown is the output on the page. It is empty where the page shows none.
	shown    string
	runnable bool
	onDemo   bool
}

var (
	shellBlock  = regexp.MustCompile("(?ms)(^ *" + notRun + "[^\n]*\n)?^ *```(sh|console)\n(.*?)^ *```$")
	shellWord   = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s'"])+`)
	quotedPart  = regexp.MustCompile(`'([^']*)'|"([^"]*)"`)
	lineComment = regexp.MustCompile(`\s+#(?: exit status (\d))?.*`)
)

func TestManualUsesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	for _, page := range markdownPages(t) {
		for _, command := range commandsOf(readPage(t, page)) {
			args, ok := command.topoplaceArgs()
			if !ok {
				continue
			}
			cmd, flags, err := bareRoot().Find(args)
			if err == nil {
				cmd.InitDefaultHelpFlag()
				err = cmd.ParseFlags(flags)
			}
			if err != nil {
				t.Errorf("%s: %s: %v", page, command, err)
			}
		}
	}
}

func TestManualCommandsWorkAsShown(t *testing.T) {
	examples, err := filepath.Abs(filepath.Join(repository, "docs/examples"))
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range markdownPages(t) {
		commands := slices.DeleteFunc(commandsOf(readPage(t, page)), func(c manualCommand) bool { return !c.runnable })
		if len(commands) == 0 {
			continue
		}
		t.Run(strings.TrimPrefix(page, repository+"/"), func(t *testing.T) {
			t.Chdir(t.TempDir())
			if err := os.CopyFS("docs/examples", os.DirFS(examples)); err != nil {
				t.Fatal(err)
			}
			var s *manualServer
			for _, command := range commands {
				if command.onDemo && (s == nil || !s.isDemo) {
					s = startDemo(t)
				} else if s == nil {
					empty := servertest.Start(t)
					s = &manualServer{grpc: empty.GRPCAddr(), http: empty.HTTPAddr()}
				}
				s.check(t, command)
			}
		})
	}
}

func commandsOf(page string) []manualCommand {
	var commands []manualCommand
	for _, at := range shellBlock.FindAllStringSubmatchIndex(page, -1) {
		skipped := at[2] >= 0 || strings.HasPrefix(page, notRun)
		console := page[at[4]:at[5]] == "console"
		lines := strings.Split(strings.ReplaceAll(page[at[6]:at[7]], "\\\n", " "), "\n")
		for i := 0; i < len(lines); i++ {
			line, prompted := strings.CutPrefix(strings.TrimSpace(lines[i]), "$ ")
			if console && !prompted {
				commands[len(commands)-1].shown += line + "\n"
				continue
			}
			if line == "" || line[0] == '#' {
				continue
			}
			// A quoted body can run over several lines.
			for strings.Count(lineComment.ReplaceAllString(line, ""), "'")%2 == 1 {
				i++
				line += "\n" + lines[i]
			}
			command := parseCommand(line)
			command.runnable = command.runnable && !skipped
			command.onDemo = strings.Contains(page[:at[1]], "topoplace demo")
			commands = append(commands, command)
		}
	}
	return commands
}

func parseCommand(line string) manualCommand {
	var c manualCommand
	if comment := lineComment.FindStringSubmatch(line); comment != nil && comment[1] != "" {
		c.status = int(comment[1][0] - '0')
	}
	line = strings.Replace(lineComment.ReplaceAllString(line, ""), "go run ./cmd/topoplace", "topoplace", 1)
	for _, word := range shellWord.FindAllString(line, -1) {
		c.words = append(c.words, quotedPart.ReplaceAllString(word, "$1$2"))
	}
	c.runnable = (c.words[0] == "topoplace" || c.words[0] == "curl") && !slices.ContainsFunc(c.words, isOperator)
	return c
}

func isOperator(word string) bool { return word == "|" || word == ">" || word == "&" }

func (c manualCommand) String() string { return strings.Join(c.words, " ") }

// topoplaceArgs returns the arguments that the line gives to topoplace, also inside a pipeline.
func (c manualCommand) topoplaceArgs() ([]string, bool) {
	start := slices.Index(c.words, "topoplace")
	if start < 0 || start > 0 && c.words[start-1] != "|" {
		return nil, false
	}
	args := c.words[start+1:]
	if end := slices.IndexFunc(args, isOperator); end >= 0 {
		args = args[:end]
	}
	return args, true
}

// manualServer stands in for the server at the default addresses.
type manualServer struct {
	grpc, http string
	isDemo     bool
}

func startDemo(t *testing.T) *manualServer {
	printed, stdout := io.Pipe()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer stdout.Close()
		a := newApp(nil, stdout, t.Output(), func(string) string { return "" })
		execute(t.Context(), a, strings.Fields("demo --interval 0 --grpc-addr 127.0.0.1:0 --http-addr 127.0.0.1:0"))
	}()
	t.Cleanup(func() { <-stopped })
	s := &manualServer{isDemo: true}
	for lines := bufio.NewScanner(printed); lines.Scan() && !strings.Contains(lines.Text(), "Ctrl-C"); {
		if _, url, ok := strings.Cut(lines.Text(), "Dashboard: http://"); ok {
			s.http = strings.TrimSuffix(url, "/")
		} else if _, args, ok := strings.Cut(lines.Text(), " -s "); ok {
			s.grpc = strings.Fields(args)[0]
		}
	}
	if s.http == "" || s.grpc == "" {
		t.Fatal("the demo did not print its addresses")
	}

	// The demo includes this machine. A small one takes its place, so that answers are the same everywhere.
	const small = `{"machine": {"cpus": [{"id": 0, "numa": 0}], "numaNodes": [{"id": 0, "memoryBytes": "1073741824"}]}}`
	request, err := http.NewRequest(http.MethodPut, "http://"+s.http+"/v1/nodes/"+agent.Hostname(), strings.NewReader(small))
	if err != nil {
		t.Fatal(err)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("replacing this machine: %s", reply.Status)
	}
	return s
}

func (s *manualServer) check(t *testing.T, c manualCommand) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	printed := s.run(ctx, t, c)
	// The line grants a moment after a release has been answered, so a list may have to be read again.
	isList := c.words[1] == "get" || slices.Contains(c.words, "list")
	for try := 0; isList && !printsAsShown(printed, c.shown) && try < 100; try++ {
		time.Sleep(100 * time.Millisecond)
		printed = s.run(ctx, t, c)
	}
	if !printsAsShown(printed, c.shown) {
		t.Errorf("%s prints\n%s\nbut the page shows\n%s", c, printed, c.shown)
	}
}

// reachesOut matches the commands that would use more than the test's own server and folder.
var reachesOut = regexp.MustCompile(`^topoplace (serve|agent|run|slurm (submit|sync|hook))\b| (-s|--server|--etcd|--kubeconfig)\b| [/~]`)

func (s *manualServer) run(ctx context.Context, t *testing.T, c manualCommand) string {
	var out strings.Builder
	switch {
	case c.words[0] == "curl":
		s.curl(ctx, t, c, &out)
	case c.words[1] == "demo": // startDemo has run it, on ports of its own.
	case reachesOut.MatchString(c.String()):
		t.Fatalf("%s: mark this block as not run", c)
	default:
		env := map[string]string{"TOPOPLACE_SERVER": s.grpc}
		a := newApp(strings.NewReader(""), &out, &out, func(name string) string { return env[name] })
		if got := execute(ctx, a, c.words[1:]); got != c.status {
			t.Fatalf("%s: exit status %d, want %d:\n%s", c, got, c.status, &out)
		}
	}
	return out.String()
}

func (s *manualServer) curl(ctx context.Context, t *testing.T, c manualCommand, out io.Writer) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("the rest of the page needs curl")
	}
	args := append([]string{"--disable", "--silent", "--show-error", "--fail", "--noproxy", "*"}, c.words[1:]...)
	url := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, server.DefaultHTTPAddr+"/") })
	if url < 0 {
		t.Fatalf("%s: the address must be %s, which the test replaces with its own", c, server.DefaultHTTPAddr)
	}
	args[url] = s.http + strings.TrimPrefix(args[url], server.DefaultHTTPAddr)
	cmd := exec.CommandContext(ctx, "curl", args...)
	cmd.Stdout, cmd.Stderr = out, t.Output()
	if err := cmd.Run(); err != nil {
		t.Errorf("%s: %v", c, err)
	}
}

// printsAsShown ignores white space, since a column's width depends on the rows that a page leaves out.
func printsAsShown(printed, shown string) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), "") }
	pattern := strings.ReplaceAll(regexp.QuoteMeta(squeeze(shown)), "…", ".*")
	return pattern == "" || regexp.MustCompile("^"+pattern+"$").MatchString(squeeze(printed))
}
