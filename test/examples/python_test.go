//go:build e2e

package examples_test

import (
	"context"
	"io"
	"os/exec"
	"testing"

	"github.com/topoplace/topoplace/service/server/servertest"
	"github.com/topoplace/topoplace/test/examples"
)

func TestPython(t *testing.T) {
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Fatal(err)
	}
	address := func(s *servertest.Server) string { return "http://" + s.HTTPAddr() }
	examples.Check(t, address, func(ctx context.Context, args []string, out io.Writer) error {
		// -I and -S leave it the standard library alone.
		cmd := exec.CommandContext(ctx, python, append([]string{"-I", "-S", "../../docs/examples/python/scheduler.py"}, args...)...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), "no_proxy=*"), out, t.Output()
		return cmd.Run()
	})
}
