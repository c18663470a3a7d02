package textfile

import "testing"

func TestDecodeGivesTheCleanText(t *testing.T) {
	for _, tc := range []struct{ name, raw string }{
		{"clean", "a\né\n"},
		{"byte-order mark", "\uFEFFa\né\n"},
		{"joined files", "\uFEFFa\n\uFEFFé\n"},
		{"CRLF", "a\r\né\r\n"},
		{"CR", "a\ré\r"},
		{"UTF-16LE with CRLF", "\xff\xfea\x00\r\x00\n\x00\xe9\x00\r\x00\n\x00"},
		{"UTF-16BE", "\xfe\xff\x00a\x00\n\x00\xe9\x00\n"},
		{"UTF-16LE without a mark", "a\x00\n\x00\xe9\x00\n\x00"},
	} {
		if got, err := Decode([]byte(tc.raw)); err != nil || string(got) != "a\né\n" {
			t.Errorf("%s: got %q, %v", tc.name, got, err)
		}
	}
}

func TestDecodeRefusesCutUTF16(t *testing.T) {
	if got, err := Decode([]byte("\xff\xfea\x00\n")); err == nil {
		t.Errorf("got %q, want an error", got)
	}
}
