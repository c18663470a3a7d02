//go:build e2e

package etcdrig

// PID returns the id of the program's latest process.
func (p *Process) PID() int { return p.cmd.Process.Pid }
