package textfile

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func TestReaderCleansTextOfManyBlocks(t *testing.T) {
	clean := strings.Repeat("größe: 1\n", blockBytes/3) + strings.Repeat("ü", blockBytes)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, saved := range map[string]string{"clean": clean, "marked": "\uFEFF" + crlf, "UTF-16": utf16} {
		got, err := io.ReadAll(NewReader(iotest.HalfReader(strings.NewReader(saved))))
		if err != nil || string(got) != clean {
			t.Errorf("%s: got %d bytes and error %v, want the %d clean bytes", name, len(got), err, len(clean))
		}
	}
}

func TestReaderPassesErrorsOn(t *testing.T) {
	broken := errors.New("disk on fire")
	if _, err := io.ReadAll(NewReader(io.MultiReader(strings.NewReader("a: 1\n"), iotest.ErrReader(broken)))); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
