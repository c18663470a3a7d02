//go:build e2e && linux

// Package run_test proves topoplace run and the NRI plugin on a real kernel with two NUMA nodes.
//
// The test binary plays three parts. On the host it boots QEMU with itself as
// init. As init it starts a server and an agent, and checks commands or pods. As such
// a command it reports what the kernel allows it. QEMU runs in the rig's sandbox, so a
// guest with a network device reaches only that sandbox's loopback.
package run_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/topoplace/topoplace/test/rig"
)

// guestVariable comes from the guest's kernel command line. Being process 1 is no proof: a container's first process is too.
const guestVariable = "TOPOPLACE_TEST_GUEST"

// goSettings spare the guest's Go programs the spinning threads and frequent collections that emulation makes so costly.
const goSettings = "GOMAXPROCS=1 GOGC=300"

// bootCPUs makes the kernel unpack the guest's files on NUMA node 0. With all CPUs it picks either node, and
// the checks of memory need node 1 empty. The guest starts the other CPUs itself.
const bootCPUs = "maxcpus=2"

func inGuest() bool { return os.Getpid() == 1 && os.Getenv(guestVariable) == "yes" }

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "probe" {
		probe(os.Args[2])
		return
	}
	if !inGuest() {
		rig.Main(m, "github.com/topoplace/topoplace/cmd/topoplace")
		return
	}
	fmt.Printf("guest status %d\n", m.Run())
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // Drains the console.
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

func TestOnTwoNodes(t *testing.T) {
	if inGuest() {
		testInGuest(t)
		return
	}
	runGuest(t, 768, map[string]string{}, "-nic", "none")
}

// runGuest runs the same test in a guest with so many MiB on each NUMA node. files maps the guest's paths to the host's.
func runGuest(t *testing.T, mebibytes int, files map[string]string, network ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), 18*time.Minute)
	defer cancel()
	_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", append(network,
		"-accel", "tcg", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-smp", "4,sockets=2,cores=2", "-m", fmt.Sprint(2*mebibytes, "M"),
		"-object", fmt.Sprintf("memory-backend-ram,id=m0,size=%dM", mebibytes), "-numa", "node,nodeid=0,cpus=0-1,memdev=m0",
		"-object", fmt.Sprintf("memory-backend-ram,id=m1,size=%dM", mebibytes), "-numa", "node,nodeid=1,cpus=2-3,memdev=m1",
		"-kernel", kernel(t), "-initrd", initramfs(t, files),
		"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off PATH=/bin "+bootCPUs+" "+goSettings+" "+guestVariable+"=yes -- -test.v -test.run="+t.Name()+"/"+subtests,
	)...)
	var console bytes.Buffer
	qemu.Stdout, qemu.Stderr = io.MultiWriter(&console, t.Output()), t.Output()
	err := qemu.Run()
	if output := console.String(); err != nil || !strings.Contains(output, "--- PASS: "+t.Name()+" ") || !strings.Contains(output, "guest status 0") {
		t.Fatalf("the guest did not pass; QEMU's error: %v", err)
	}
	t.Logf("QEMU used %v of CPU", qemu.ProcessState.UserTime()+qemu.ProcessState.SystemTime())
}

func lookPath(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("%v; .ci/programs installs it", err)
	}
	return path
}

// modules returns the files of the kernel's modules, each after those that it needs. One that is built in has none.
func modules(t *testing.T, names ...string) (paths []string) {
	dir := "/lib/modules/" + strings.TrimPrefix(filepath.Base(kernel(t)), "vmlinuz-")
	dependencies, err := os.ReadFile(dir + "/modules.dep")
	must(t, err)
	for line := range strings.Lines(string(dependencies)) {
		files := strings.Fields(strings.Replace(line, ":", "", 1))
		if !slices.Contains(names, strings.TrimSuffix(filepath.Base(files[0]), ".ko")) {
			continue
		}
		for _, file := range slices.Backward(files) {
			if path := filepath.Join(dir, file); !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func kernel(t *testing.T) string {
	if path := os.Getenv("TOPOPLACE_TEST_KERNEL"); path != "" {
		return path
	}
	paths, _ := filepath.Glob("/boot/vmlinuz-*-cloud-amd64")
	if len(paths) == 0 {
		t.Fatal("no kernel: install linux-image-cloud-amd64, or name its vmlinuz in TOPOPLACE_TEST_KERNEL")
	}
	return paths[len(paths)-1]
}

// initramfs packs the files, this program, topoplace and busybox, with the libraries that they load.
func initramfs(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	self, err := os.Executable()
	must(t, err)
	files["/init"], files["/topoplace"], files["/bin/busybox"] = self, lookPath(t, "topoplace"), lookPath(t, "busybox")
	libraries, _ := exec.Command("ldd", slices.Collect(maps.Values(files))...).Output() // It fails for all but dynamic programs.
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(libraries), -1) {
		files[match[1]] = match[1]
	}
	archive, err := os.Create(filepath.Join(dir, "initramfs"))
	must(t, err)
	for name, source := range files {
		for i := 1; i < len(name); i++ {
			if name[i] == '/' {
				writeEntry(t, archive, name[:i], unix.S_IFDIR|0o755, nil)
			}
		}
		content, err := os.ReadFile(source)
		must(t, err)
		writeEntry(t, archive, name, unix.S_IFREG|0o755, content)
	}
	writeEntry(t, archive, "TRAILER!!!", 0, nil)
	must(t, archive.Close())
	return archive.Name()
}

// writeEntry writes one file in cpio's "newc" format.
func writeEntry(t *testing.T, w io.Writer, name string, mode int, content []byte) {
	name = strings.TrimPrefix(name, "/") + "\x00"
	header := []byte("070701")
	for _, field := range []int{0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name), 0} {
		header = fmt.Appendf(header, "%08x", field)
	}
	for _, part := range [][]byte{append(header, name...), content} {
		_, err := w.Write(append(part, make([]byte, -len(part)&3)...))
		must(t, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
