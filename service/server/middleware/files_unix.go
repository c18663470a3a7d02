//go:build unix

package middleware

import (
	"math"
	"syscall"
)

// maxOpenFiles returns how many files the process may have open. Go has raised that as far as it is allowed to.
func maxOpenFiles() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
