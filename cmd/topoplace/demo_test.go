package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

func TestDemoCommandsWorkAsPrinted(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	noEnv := func(string) string { return "" }
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, stdout := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stdout.Close()
		a := newApp(nil, stdout, t.Output(), noEnv)
		status <- execute(ctx, a, strings.Fields("demo --grpc-addr 127.0.0.1:0 --http-addr 127.0.0.1:0"))
	}()

	var answers strings.Builder
	for lines := bufio.NewScanner(printed); lines.Scan() && !strings.Contains(lines.Text(), "Ctrl-C"); {
		if _, url, ok := strings.Cut(lines.Text(), "Dashboard: "); ok {
			reply, err := http.Get(url)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(&answers, reply.Body)
			reply.Body.Close()
		} else if _, args, ok := strings.Cut(lines.Text(), " -s "); ok {
			a := newApp(nil, &answers, t.Output(), noEnv)
			if got := execute(ctx, a, strings.Fields("-s "+args)); got != 0 {
				t.Errorf("%s: exit status %d", args, got)
			}
		}
	}
	for _, want := range []string{"llm-finetune cannot start", "FRAGMENTED", "after these moves", "my-job active"} {
		if !strings.Contains(answers.String(), want) {
			t.Errorf("no answer has %q", want)
		}
	}
	stop()
	got := <-status
	if left, err := os.ReadDir(scratch); got != 0 || err != nil || len(left) > 0 {
		t.Errorf("the demo ended with status %d and left %v (%v)", got, left, err)
	}
}
