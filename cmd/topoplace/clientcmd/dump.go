package clientcmd

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/textfile"
)

// splitDump reads the files and folders of a cluster's dump. backlog may be nil.
func splitDump(ctx context.Context, a *cli.App, paths []string, backlog *manifest.Backlog, progress *output.Progress) (*manifest.Chunks, error) {
	splitter := manifest.NewSplitter(func(n manifest.Counts) {
		progress.Show("Read %s, %s and %s", output.Counted(n.Nodes, "node"), output.Counted(n.Namespaces, "namespace"), output.Counted(n.Pods, "pod"))
	})
	splitter.Backlog = backlog
	var skipped []string
	for _, path := range paths {
		files, inFolder, err := dumpFiles(path)
		if err != nil {
			return nil, cli.UsageErrorf("%w", err)
		}
		for _, name := range files {
			read, err := readDumpFile(ctx, a, splitter, name, inFolder)
			if err != nil {
				return nil, err
			}
			if !read {
				skipped = append(skipped, name)
			}
		}
	}
	if len(skipped) > 0 {
		progress.Clear()
		a.Warn(fmt.Sprintf("skipped %s without Kubernetes objects, such as %s", output.Counted(len(skipped), "file"), strings.Join(skipped[:min(3, len(skipped))], ", ")))
	}
	return splitter.Finish()
}

// dumpFiles returns a file itself, or the YAML and JSON files anywhere in a folder. It leaves out
// what is hidden, such as the "._" files that macOS adds to an archive, and follows no link to a folder.
func dumpFiles(path string) (files []string, inFolder bool, err error) {
	if info, _ := os.Stat(path); path == "-" || info == nil || !info.IsDir() {
		return []string{path}, false, nil
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			// A named pipe would never end.
			if info, _ := os.Stat(filepath.Join(path, name)); info != nil && info.Mode().IsRegular() {
				files = append(files, filepath.Join(path, name))
			}
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s has no .yaml, .yml or .json file", path)
	}
	return files, true, err
}

// Every Kubernetes object has both keys. A bundle's own files, such as its lists of errors and of API groups, do not.
var (
	kindKey     = regexp.MustCompile(`\bkind["']?\s*:`)
	metadataKey = regexp.MustCompile(`\bmetadata["']?\s*:`)
)

// readDumpFile passes over a file of a folder that does not look like Kubernetes
// objects. One that does must parse, or a dump that was cut short would pass for a smaller cluster.
func readDumpFile(ctx context.Context, a *cli.App, splitter *manifest.Splitter, path string, inFolder bool) (read bool, err error) {
	file, err := a.Open(path)
	if err != nil {
		return false, cli.UsageErrorf("%w", err)
	}
	defer file.Close()
	const searched = 64 << 10
	text := bufio.NewReaderSize(textfile.NewReader(file), searched)
	start, _ := text.Peek(searched) // A shorter file gives what it has.
	if inFolder && (!kindKey.Match(start) || !metadataKey.Match(start)) {
		return false, nil
	}
	err = splitter.Read(ctx, text)
	if err != nil && ctx.Err() == nil {
		return false, cli.UsageErrorf("%s: %s", cli.FileLabel(path), output.Printable(err.Error()))
	}
	return true, ctx.Err()
}
