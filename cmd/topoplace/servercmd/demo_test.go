package servercmd

import "testing"

func TestInvocation(t *testing.T) {
	for program, want := range map[string]string{
		"topoplace":                                   "topoplace",
		"/tmp/go-build123/b001/exe/topoplace":         "go run ./cmd/topoplace",
		"/home/a/.cache/go-build/3f/3f9c-d/topoplace": "go run ./cmd/topoplace",
		"/home/a/Bo's tools/topoplace":                `'/home/a/Bo'\''s tools/topoplace'`,
	} {
		if got := invocation(program); got != want {
			t.Errorf("%s: got %s, want %s", program, got, want)
		}
	}
}
