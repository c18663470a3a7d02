package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A process is a program that the benchmark started, with its output in a file.
type process struct {
	cmd *exec.Cmd
	log string
}

func startProcess(ctx context.Context, folder, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.CommandContext(ctx, program, args...), log: filepath.Join(folder, filepath.Base(program)+".log")}
	output, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p.cmd.Stdout, p.cmd.Stderr = output, output
	return p, p.cmd.Start()
}

// end waits for the process to be gone. How it went does not matter to a benchmark.
func (p *process) end(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal)
	_ = p.cmd.Wait()
}

// await polls until ready returns nil.
func (p *process) await(ctx context.Context, interval time.Duration, ready func() error) error {
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(interval) {
		err := ready()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) || p.resident() == 0 {
			text, _ := os.ReadFile(p.log) // The log only adds to the error.
			return fmt.Errorf("waiting for %s: %w\n%s", p.cmd.Path, err, text[max(0, len(text)-2000):])
		}
	}
}

func (p *process) procFields(file string) []string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	if err != nil {
		return nil
	}
	return strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
}

func numberAt(fields []string, at int) int64 {
	if at >= len(fields) {
		return 0
	}
	n, _ := strconv.ParseInt(fields[at], 10, 64) // The kernel writes numbers here.
	return n
}

// cpu returns the process's user and system time so far.
func (p *process) cpu() time.Duration {
	const userTicks, systemTicks, tick = 11, 12, 10 * time.Millisecond
	fields := p.procFields("stat")
	return time.Duration(numberAt(fields, userTicks)+numberAt(fields, systemTicks)) * tick
}

// resident returns the bytes in memory, mapped file pages included. It is zero once the process has ended.
func (p *process) resident() int64 {
	return numberAt(p.procFields("statm"), 1) * int64(os.Getpagesize())
}

// peakResident returns the most that resident has been.
func (p *process) peakResident() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)) // A process that has ended gives zero.
	_, kilobytes, _ := strings.Cut(string(status), "VmHWM:")
	return numberAt(strings.Fields(kilobytes), 0) << 10
}

func freeAddresses(count int) ([]string, error) {
	var addresses []string
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
