//go:build e2e && linux

// Package run_test proves topoplace run on a real kernel with two NUMA nodes.
//
// The test binary plays three parts. On the host it boots QEMU with itself as
// init. As init it starts a server and an agent, and checks commands. As such
// a command it reports what the kernel allows it. The guest has no network device.
package run_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// guestVariable comes from the guest's kernel command line. Being process 1 is no proof: a container's first process is too.
const guestVariable = "TOPOPLACE_TEST_GUEST"

func inGuest() bool { return os.Getpid() == 1 && os.Getenv(guestVariable) == "yes" }

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "probe" {
		probe(os.Args[2])
		return
	}
	status := m.Run()
	if inGuest() {
		fmt.Printf("guest status %d\n", status)
		_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // Drains the console.
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	os.Exit(status)
}

func TestOnTwoNodes(t *testing.T) {
	if inGuest() {
		testInGuest(t)
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-accel", "tcg", "-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-smp", "4,sockets=2,cores=2", "-m", "1536M",
		"-object", "memory-backend-ram,id=m0,size=768M", "-numa", "node,nodeid=0,cpus=0-1,memdev=m0",
		"-object", "memory-backend-ram,id=m1,size=768M", "-numa", "node,nodeid=1,cpus=2-3,memdev=m1",
		"-kernel", kernel(t), "-initrd", initramfs(t),
		"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off "+guestVariable+"=yes -- -test.v",
	)
	output, err := qemu.CombinedOutput()
	t.Logf("console:\n%s", bytes.ReplaceAll(output, []byte("\r"), nil))
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")) || !bytes.Contains(output, []byte("guest status 0")) {
		t.Fatalf("the guest did not pass; QEMU's error: %v", err)
	}
	t.Logf("QEMU used %v of CPU", qemu.ProcessState.UserTime()+qemu.ProcessState.SystemTime())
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

// initramfs packs both programs with the libraries that they load.
func initramfs(t *testing.T) string {
	dir := t.TempDir()
	self, err := os.Executable()
	must(t, err)
	files := map[string]string{"/init": self, "/topoplace": filepath.Join(dir, "topoplace")}
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", files["/topoplace"], "../../cmd/topoplace").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	libraries, _ := exec.Command("ldd", self, files["/topoplace"]).Output() // It fails for static programs.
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
