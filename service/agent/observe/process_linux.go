package observe

import (
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// peerCommandLine returns the command line of the process at the other end of a
// socket. It returns nil if that process is outside our PID namespace.
func peerCommandLine(conn *net.UnixConn) []string {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	var pid int32
	_ = raw.Control(func(fd uintptr) { // After a failure the pid is 0, which has no command line.
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = peer.Pid
		}
	})
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}
