package pin

import (
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"
)

// Relayed lists the signals to pass on to a command. One that is ignored, as
// under nohup, is left out so that the command inherits that.
func Relayed() []os.Signal {
	return slices.DeleteFunc([]os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH,
	}, signal.Ignored)
}

// Relay passes a signal on. The command shares the caller's process group, so
// in the foreground it has the terminal's signals already, and many programs
// take a second Ctrl-C as the order to skip their clean-up.
func (p *Process) Relay(sig os.Signal) {
	if (sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGWINCH) && inForeground(p.Process.Pid) {
		return
	}
	_ = p.Process.Signal(sig) // It fails only where the command has ended, or has become another user's.
}

func inForeground(pid int) bool {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	foreground, errTerminal := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	group, errGroup := unix.Getpgid(pid)
	return errTerminal == nil && errGroup == nil && int(foreground) == group && group == unix.Getpgrp()
}
