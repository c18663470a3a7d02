package servercmd

import (
	"bytes"
	"compress/gzip"
	"errors"
	"testing"

	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/memory"
)

func TestGzippedBackupIsReadWholeOrNotAtAll(t *testing.T) {
	var file bytes.Buffer
	zip := gzip.NewWriter(&file)
	written, err := backup.Write(t.Context(), zip, memory.New())
	if err := errors.Join(err, zip.Close()); err != nil {
		t.Fatal(err)
	}
	if image, err := readBackup(bytes.NewReader(file.Bytes())); err != nil || !image.Info.Taken.Equal(written.Taken) {
		t.Errorf("got %+v, %v; want %+v", image, err, written)
	}
	if _, err := readBackup(bytes.NewReader(file.Bytes()[:file.Len()/2])); !errors.Is(err, backup.ErrDamaged) {
		t.Errorf("half of the file: got %v, want ErrDamaged", err)
	}
}
