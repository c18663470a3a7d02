package discover

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// SMI runs nvidia-smi. It remembers its last good answers, so that one failed
// run does not strip the GPUs of their identity and links. One goroutine at a
// time may pass it to Read; Processes is safe beside that.
type SMI struct {
	path                      string
	query, topo, list, domain string
}

// NewSMI checks that a program, given by name or path, can be run.
func NewSMI(program string) (*SMI, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, err
	}
	return &SMI{path: path}, nil
}

// FindSMI returns the nvidia-smi on PATH, or nil.
func FindSMI() *SMI {
	smi, _ := NewSMI("nvidia-smi") // Most machines have none.
	return smi
}

// run returns the standard output even on failure, since one lost GPU fails the whole command.
func (s *SMI) run(ctx context.Context, args ...string) (string, error) {
	// It takes seconds where the driver has to wake the GPUs, and for ever where one hangs.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, s.path, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// A process stuck in the driver survives SIGKILL, so the wait must be one that can be abandoned.
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if err != nil {
			err = fmt.Errorf("%w: %.120s", err, printable(cmp.Or(stderr.String(), stdout.String())))
		}
		return stdout.String(), err
	}
}

func (s *SMI) describe(ctx context.Context, inv *inventory) {
	if len(inv.units) > 0 && len(inv.gpus(VendorNVIDIA)) == 0 {
		return
	}
	text := s.ask(ctx, inv, &s.query, inv.addQuery, "--query-gpu="+strings.Join(queryColumns, ",")+","+columnMIGMode, "--format=csv")
	for _, lost := range lostGPUPattern.FindAllStringSubmatch(text, -1) {
		address, _ := parsePCIAddress(lost[1])
		if u := findAddress(inv.units, address); u != nil {
			u.Unhealthy = true
		}
	}
	s.ask(ctx, inv, &s.topo, inv.addTopo, "topo", "-m")
	s.askDomain(ctx)
	if slices.ContainsFunc(inv.units, func(u *unit) bool { return u.migEnabled }) {
		s.ask(ctx, inv, &s.list, inv.addList, "-L")
	}
}

// ask passes a command's output to add, or failing that the last output that add took. It returns the fresh output.
func (s *SMI) ask(ctx context.Context, inv *inventory, last *string, add func(string) error, args ...string) string {
	text, runErr := s.run(ctx, args...)
	err := add(text)
	if err == nil {
		*last = text
		return text
	}
	command, _, _ := strings.Cut(args[0], "=")
	if *last != "" && add(*last) == nil {
		inv.warn("nvidia-smi %s failed, so its last answer is used: %v", command, cmp.Or(runErr, err))
	} else {
		inv.warn("nvidia-smi %s failed: %v", command, cmp.Or(runErr, err))
	}
	return text
}

// GPUProcess is a process that computes on a GPU.
type GPUProcess struct {
	PCIAddress string
	PID        int
}

// Processes lists what computes on the machine's NVIDIA GPUs.
func (s *SMI) Processes(ctx context.Context) ([]GPUProcess, error) {
	text, err := s.run(ctx, "--query-compute-apps=gpu_bus_id,pid", "--format=csv,noheader")
	if err != nil {
		return nil, fmt.Errorf("nvidia-smi --query-compute-apps: %w", err)
	}
	return parseProcesses(text)
}

func parseProcesses(text string) ([]GPUProcess, error) {
	rows, err := parseTable(text, []string{"gpu_bus_id", "pid"})
	if err != nil {
		return nil, fmt.Errorf("nvidia-smi --query-compute-apps: %w", err)
	}
	var processes []GPUProcess
	for _, row := range rows {
		// A process in another PID namespace may have no id here, and still holds its GPU.
		pid, _ := parseID(row["pid"], math.MaxInt32)
		if address, ok := parsePCIAddress(row["gpu_bus_id"]); ok {
			processes = append(processes, GPUProcess{PCIAddress: address, PID: pid})
		}
	}
	return processes, nil
}
