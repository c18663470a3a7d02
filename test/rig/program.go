//go:build e2e

package rig

import "testing"

// StartProgram runs a program from PATH as root, with env as its whole environment
// beside PATH. Its log is kept under name.
func StartProgram(t testing.TB, name string, env []string, program string, args ...string) *Process {
	t.Helper()
	return start(t, name, view{Env: env}, program, args...)
}
