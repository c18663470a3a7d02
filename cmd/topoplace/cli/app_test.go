package cli

import (
	"strings"
	"testing"
)

func TestFilesAreReadAsTheirByteOrderMarkSays(t *testing.T) {
	for _, saved := range []string{"é: 1", "\uFEFFé: 1", "\xff\xfe\xe9\x00:\x00 \x001\x00", "\xfe\xff\x00\xe9\x00:\x00 \x001"} {
		a := &App{Stdin: strings.NewReader(saved), lifetime: t.Context()}
		if got, err := a.ReadFile("-", 100); err != nil || string(got) != "é: 1" {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
}
