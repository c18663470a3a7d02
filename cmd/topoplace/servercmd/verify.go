package servercmd

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/bolt"
)

// Verify returns the command "topoplace verify".
func Verify(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "verify BACKUP|FOLDER",
		Short: "Check a backup, or the data folder of a stopped server",
		Long: `Check a backup, or the data folder of a stopped server, and change nothing. It reads
every checksum, loads the state as a server would, and checks that history has no gap,
that it leads to the current state, and that no CPU or device was granted twice.`,
		Example: `  topoplace verify monday.backup
  topoplace verify /var/lib/topoplace`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := openCopy(a, args[0])
			if err != nil {
				return err
			}
			defer s.Close()
			found, err := journal.Verify(cmd.Context(), s)
			if err != nil {
				return fmt.Errorf("%s: %w", cli.FileLabel(args[0]), err)
			}
			printFindings(a, s, found)
			if len(found.Problems) > 0 {
				a.Warn(firstProblems(found)...)
				return fmt.Errorf("%s loads, but breaks the ledger's invariants", cli.FileLabel(args[0]))
			}
			a.Printf("\nNo damage found.\n")
			return nil
		},
	}
}

// storeFolder returns the data folder that a path names, or whose file it names, or "".
func storeFolder(path string) string {
	switch info, err := os.Stat(path); {
	case err != nil || path == "-":
		return ""
	case info.IsDir():
		return path
	case filepath.Base(path) == bolt.FileName:
		return filepath.Dir(path)
	}
	return ""
}

// openCopy opens a data folder or a backup, perhaps gzipped, for reading.
func openCopy(a *cli.App, path string) (store.Store, error) {
	if folder := storeFolder(path); folder != "" {
		s, err := bolt.OpenReadOnly(folder)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, cli.UsageErrorf("%s is not a data folder: it has no %s", folder, bolt.FileName)
		}
		return s, err
	}
	file, err := a.Open(path)
	if err != nil {
		return nil, cli.UsageErrorf("%w", err)
	}
	defer file.Close()
	image, err := readBackup(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cli.FileLabel(path), err)
	}
	return image, nil
}

func readBackup(file io.Reader) (*backup.Image, error) {
	buffered := bufio.NewReader(file)
	if start, _ := buffered.Peek(2); string(start) != "\x1f\x8b" {
		return backup.Read(buffered)
	}
	unzipped, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, err
	}
	image, err := backup.Read(unzipped)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: it is cut short", backup.ErrDamaged)
	}
	return image, err
}

func firstProblems(found journal.Findings) []string {
	const most = 20
	if len(found.Problems) <= most {
		return found.Problems
	}
	return append(slices.Clone(found.Problems[:most]), fmt.Sprintf("and %d more problems", len(found.Problems)-most))
}

func printFindings(a *cli.App, of store.Store, found journal.Findings) {
	if image, ok := of.(*backup.Image); ok {
		a.PrintField("Taken", image.Info.Taken.UTC().Format(time.RFC3339))
	}
	a.PrintField("Revision", output.Decimal(found.Revision))
	a.PrintField("History from", output.Decimal(found.Compacted))
	a.PrintField("Epoch", found.Epoch.ID)
	a.PrintField("Nodes", output.Decimal(int64(found.Nodes)))
	a.PrintField("Reservations", output.Decimal(int64(found.Reservations)))
	if found.Epoch.Paused {
		a.PrintField("State", "paused")
	}
}
