package cli

import "testing"

func TestOnlyPlainNamesAreCompleted(t *testing.T) {
	for name, want := range map[string]bool{"gpu-7.example": true, "größe_2": true, "a b": false, "$(x)": false, "a\tb": false, "*": false} {
		if got := plainWord(name); got != want {
			t.Errorf("%q: got %t", name, got)
		}
	}
}
