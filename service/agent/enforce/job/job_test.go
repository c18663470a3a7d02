package job

import (
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	mark    = Mark(1<<62 + 7)
	running = "9 (a) b) S 1 9 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 555 0"
)

var limits = "Max file locks            " + mark.String() + "  unlimited            locks\n"

// table builds a process table from changes to one in which only init runs. An empty text removes a file.
func table(t *testing.T, namespace string, changes ...string) *Table {
	t.Helper()
	files := fstest.MapFS{
		"sys/kernel/random/boot_id": {Data: []byte("boot\n")},
		"self/ns/pid":               {Data: []byte(namespace), Mode: fs.ModeSymlink},
		"1/stat":                    {Data: []byte(running)},
	}
	for _, change := range changes {
		name, text, _ := strings.Cut(change, "=")
		files[name] = (&fstest.MapFile{Data: []byte(text)})
		if text == "" {
			delete(files, name)
		}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return &Table{dir: dir}
}

func TestGone(t *testing.T) {
	const host, container = hostPIDNamespace, "pid:[1]"
	const pid = "5000000" // Above any real id, so never the test's own.
	stat, zombie := pid+"/stat="+running, pid+"/stat="+strings.Replace(running, " S ", " Z ", 1)
	for _, tc := range []struct {
		name, agentIn, jobIn string
		files                []string
		want                 string
	}{
		{"nothing is left", host, host, nil, "gone"},
		{"the wrapper runs", host, host, []string{"9/stat=" + running}, "running"},
		{"the wrapper's id was reused", host, host, []string{"9/stat=" + strings.Replace(running, "555", "556", 1)}, "gone"},
		{"a process has the limit", host, host, []string{stat, pid + "/limits=" + limits}, "running"},
		{"a process has the variable", host, host, []string{stat, pid + "/environ=A=b\x00" + mark.Variable() + "\x00"}, "running"},
		{"a process is in the cgroup", host, host, []string{stat, pid + "/cgroup=0::/a/" + mark.Cgroup() + "/b\n"}, "running"},
		{"another job's process", host, host, []string{stat, pid + "/environ=" + (mark + 1).Variable()}, "gone"},
		{"only a zombie", host, host, []string{zombie, pid + "/limits=" + limits}, "gone"},
		{"a zombie with threads", host, host, []string{strings.Replace(zombie, "20 0 1", "20 0 3", 1), pid + "/limits=" + limits}, "running"},
		{"after a reboot", container, host, []string{"9/stat=" + running, "sys/kernel/random/boot_id=later"}, "gone"},
		{"no boot id", host, host, []string{"sys/kernel/random/boot_id="}, "unknown"},
		{"the host sees into containers", host, container, []string{"9/stat=" + running}, "gone"},
		{"a container does not see out", container, host, nil, "unknown"},
		{"hidepid", host, host, []string{"1/stat="}, "unknown"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			gone, err := table(t, tc.agentIn, tc.files...).Gone(map[string]string{
				annotationMark: mark.String(), annotationBoot: "boot", annotationPIDNamespace: tc.jobIn, annotationWrapper: "9/555",
			})
			if gone != (tc.want == "gone") || (err != nil) != (tc.want == "unknown") {
				t.Errorf("got %v, %v; want %s", gone, err, tc.want)
			}
		})
	}
	if gone, err := table(t, host).Gone(nil); gone || err == nil {
		t.Errorf("without annotations: got %v, %v", gone, err)
	}
}

func TestWhoseProcess(t *testing.T) {
	job := map[string]string{annotationMark: mark.String()}
	files := []string{"8/stat=" + running, "8/limits=" + limits, "9/stat=" + running, "9/comm=train\xff\n", "9/status=Name:\tx\nUid:\t54321\t0\t0\t0\n"}
	host := table(t, hostPIDNamespace, files...)
	if !host.MayBelong(8, job) || host.MayBelong(9, job) || host.Exited(9) || !host.Exited(10) {
		t.Error("the host mistakes a process")
	}
	if user, command := host.Describe(9); user != "54321" || command != "train?" {
		t.Errorf("got the user %q and the command %q", user, command)
	}
	if container := table(t, "pid:[1]", files...); !container.MayBelong(9, job) || container.Exited(10) {
		t.Error("a container judges by ids that are not its own")
	}
}
