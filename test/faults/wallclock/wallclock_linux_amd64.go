package wallclock

import (
	"log"
	"os"
	"syscall"
)

// The assembly code uses these. The file has the seconds to add, as a little-endian int64, and may change at any time.
var (
	offsetFile         *byte //nolint:unused // Only the assembly code reads it.
	kernelClockGettime uintptr
)

// install has the runtime call the assembly code, and keeps the function that it called before.
func install()

func init() {
	path := os.Getenv("TOPOPLACE_CLOCK_OFFSET_FILE")
	if path == "" {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		log.Fatal(err)
	}
	mapped, err := syscall.Mmap(int(file.Fd()), 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		log.Fatal(err)
	}
	offsetFile = &mapped[0]
	install()
	if kernelClockGettime == 0 {
		log.Fatal("the wall clock cannot be shifted without the kernel's vDSO")
	}
}
