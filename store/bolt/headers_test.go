package bolt

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/store"
)

func TestSpoiltCommitHeaderIsReportedAndCanBeSalvaged(t *testing.T) {
	var salvaged []int64
	for page := range 2 {
		dir, _ := filled(t)
		s, err := Open(dir)
		must(t, err)
		must(t, errors.Join(s.Append(t.Context(), store.Batch{Expect: 7, Revision: 8}), s.Close()))
		file, err := os.OpenFile(filepath.Join(dir, FileName), os.O_WRONLY, 0)
		must(t, err)
		_, err = file.WriteAt(make([]byte, 512), int64(page*os.Getpagesize()))
		must(t, errors.Join(err, file.Close()))

		if _, err := Open(dir); !errors.Is(err, ErrSpoiltHeader) {
			t.Fatalf("page %d: got %v, want ErrSpoiltHeader", page, err)
		}
		s, err = Salvage(dir)
		must(t, err)
		revision, err := s.Revision(t.Context())
		must(t, errors.Join(err, s.Close()))
		salvaged = append(salvaged, revision)
	}
	if slices.Sort(salvaged); !slices.Equal(salvaged, []int64{7, 8}) {
		t.Errorf("salvaged revisions %v, want the last and the one before", salvaged)
	}
}
