package discover

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// parseMask reads a CPU mask as the kernel and hwloc write it: hexadecimal
// words of 32 bits, the highest first. hwloc adds "0x" and leaves zero words empty.
func parseMask(text string) (fleet.CPUSet, error) {
	var ids []int
	offset := 0
	for _, word := range slices.Backward(strings.Split(strings.TrimSpace(text), ",")) {
		word = strings.TrimPrefix(word, "0x")
		for i := range len(word) {
			digit, err := strconv.ParseUint(word[len(word)-1-i:][:1], 16, 4)
			if err != nil {
				return fleet.CPUSet{}, fmt.Errorf("%.40q is not a CPU mask", text)
			}
			for id := offset + 4*i; digit != 0; id, digit = id+1, digit>>1 {
				if digit&1 != 0 && id <= fleet.MaxCPUID {
					ids = append(ids, id)
				}
			}
		}
		offset += max(32, 4*len(word))
	}
	return fleet.NewCPUSet(ids...), nil
}

var pciAddressPattern = regexp.MustCompile(`^(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)

// parsePCIAddress returns the kernel's spelling. lspci omits a zero domain, and
// nvidia-smi writes eight digits of it, in capitals.
func parsePCIAddress(text string) (string, bool) {
	match := pciAddressPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return "", false
	}
	return fmt.Sprintf("%04s:%s", strings.TrimLeft(match[1], "0"), match[2]), true
}

// parseCount reads a number that cannot be negative and cannot overflow a sum.
func parseCount(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < 0 || n > fleet.MaxAmount {
		return 0, false
	}
	return n, true
}

// parseID reads an id from 0 to highest.
func parseID(text string, highest int) (int, bool) {
	n, ok := parseCount(text)
	if !ok || n > int64(highest) {
		return 0, false
	}
	return int(n), true
}

var sizeUnits = map[string]int64{"B": 1, "kB": 1 << 10, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}

// parseSize reads bytes from text such as "2048 kB" or "81559MiB". A bare number is in the given unit.
func parseSize(text, unit string) (int64, bool) {
	text = strings.TrimSpace(text)
	suffix := strings.TrimLeft(text, "0123456789")
	n, ok := parseCount(strings.TrimSuffix(text, suffix))
	if suffix != "" {
		unit = strings.TrimSpace(suffix)
	}
	scale := sizeUnits[unit]
	if !ok || scale == 0 || n > fleet.MaxAmount/scale {
		return 0, false
	}
	return n * scale, true
}

// field returns the value on the first "key: value" line whose key ends in the given words.
func field(text, key string) string {
	for line := range strings.Lines(text) {
		name, value, found := strings.Cut(line, ":")
		if found && strings.HasSuffix(" "+strings.TrimSpace(name), " "+key) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
