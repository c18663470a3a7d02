package packing

import "testing"

func TestRemaindersAreWorthWhatRequestsCanUse(t *testing.T) {
	m := NewModel([]Request{{Weight: 1, DeviceMilli: 400}}, 1)
	for free, want := range map[int64]int64{0: 0, 399: 0, 400: 400, 799: 400, 1000: 800} {
		if got := m.Usable(free); got != want {
			t.Errorf("Usable(%d) = %d, want %d", free, got, want)
		}
	}
}

func TestARemainderThatOnlyRareRequestsFitIsDiscounted(t *testing.T) {
	m := NewModel([]Request{{Weight: 99, DeviceMilli: 800}, {Weight: 1, DeviceMilli: 200}}, 100)
	if got := m.Usable(200); got <= 0 || got >= 100 {
		t.Errorf("Usable(200) = %d, want some but under half", got)
	}
}

func TestWorth(t *testing.T) {
	small := Request{Weight: 1, MilliCPU: 4000, MemoryMiB: 8192, DeviceMilli: 1000}
	large := Request{Weight: 1, MilliCPU: 16000, MemoryMiB: 32768, DeviceMilli: 4000}
	m := NewModel([]Request{small, large}, 2)
	worth := func(cpus, gib, devices int64) int64 {
		return m.Worth(Pool{MilliCPU: cpus * 1000, MemoryMiB: gib << 10, Usable: devices * m.Usable(1000), Whole: devices})
	}
	for rule, holds := range map[string]bool{
		"devices without CPUs are worthless":         worth(0, 64, 4) == 0,
		"devices without memory are worthless":       worth(32, 0, 4) == 0,
		"spare CPUs add nothing":                     worth(64, 64, 4) == worth(32, 64, 4),
		"four together beat two and two":             worth(32, 64, 4) > 2*worth(32, 64, 2),
		"a large request needs its CPUs to count":    worth(15, 64, 4) == 2*worth(32, 64, 2),
		"a pool past the tables' size is not broken": worth(4096, 1<<14, 512) > worth(512, 1024, 64),
	} {
		if !holds {
			t.Errorf("does not hold: %s", rule)
		}
	}
}
