// Package kubeletconfig reads the settings that affect admission from a
// kubelet's configuration, and merges files as kubelet 1.34 does.
//
// It checks the form of the files. Whether a kubelet would start with the
// settings depends on the machine, and is for the server to say. Flags on the
// kubelet's command line are seen only in a /configz reply.
package kubeletconfig

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const (
	dropInExtension = ".conf"
	maxFileBytes    = 1 << 20
)

// Load reads a KubeletConfiguration in YAML or JSON, or a saved /configz reply.
// If dropInDir is not empty, its .conf files are merged in as by the kubelet's
// --config-dir. The warnings are for the user, and name their file.
func Load(path, dropInDir string) (settings *pb.KubeletSettings, warnings []string, err error) {
	var l loader
	config, err := l.base(path, dropInDir != "")
	if err != nil {
		return nil, nil, fmt.Errorf("kubelet configuration %s: %w", path, err)
	}
	if dropInDir != "" && !config.effective {
		if err := l.mergeDropIns(config.fields, dropInDir); err != nil {
			return nil, nil, err
		}
	}
	f, err := fieldsOf(config.fields)
	if err == nil {
		err = f.check()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("kubelet configuration %s: %w", path, err)
	}
	if !config.effective {
		l.warn(path, f.missingGates()...)
	}
	return f.settings(), l.warnings, nil
}

type loader struct{ warnings []string }

func (l *loader) warn(path string, problems ...string) {
	for _, problem := range problems {
		l.warnings = append(l.warnings, path+": "+problem)
	}
}

func (l *loader) base(path string, hasDropIns bool) (*document, error) {
	d, f, err := l.read(path)
	switch {
	case err != nil:
		return nil, err
	case d.effective && hasDropIns:
		l.warn(path, "a /configz reply already includes the drop-ins, so the folder is not read")
	case !d.effective && !d.typed():
		l.warn(path, "a kubelet would also need apiVersion: "+apiVersion+" and kind: "+kind)
	}
	if !d.effective {
		// The defaults go in before the drop-ins, so a drop-in's thresholds add to them.
		d.fields["evictionHard"] = f.evictionWithDefaults()
	}
	return d, nil
}

// mergeDropIns goes through the folder and its subfolders in lexical order.
func (l *loader) mergeDropIns(config object, dir string) error {
	if info, err := os.Stat(dir); err != nil {
		return fmt.Errorf("kubelet drop-in folder: %w", err)
	} else if !info.IsDir() {
		return fmt.Errorf("kubelet drop-in folder %s is a file", dir)
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, name)
		switch extension := filepath.Ext(name); {
		case err != nil || entry.IsDir():
		case extension == dropInExtension:
			err = l.mergeDropIn(config, path)
		case extension == ".yaml" || extension == ".yml" || extension == ".json":
			l.warn(path, "skipped, since the kubelet reads only drop-ins that end in "+dropInExtension)
		}
		if err != nil {
			return fmt.Errorf("kubelet drop-in %s: %w", path, err)
		}
		return nil
	})
}

func (l *loader) mergeDropIn(config object, path string) error {
	d, _, err := l.read(path)
	if err != nil {
		return err
	}
	if d.effective || !d.typed() {
		return errors.New("it needs apiVersion: " + apiVersion + " and kind: " + kind)
	}
	mergePatch(config, d.fields)
	return nil
}

// read also decodes the fields, so that a wrong type is blamed on its own file.
func (l *loader) read(path string) (*document, *fields, error) {
	raw, err := readFile(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, nil, pathErr.Err
	} else if err != nil {
		return nil, nil, err
	}
	d, err := parse(raw)
	if err != nil {
		return nil, nil, err
	}
	l.warn(path, d.warnings...)
	l.warn(path, misspellings(d.fields)...)
	f, err := fieldsOf(d.fields)
	return d, f, err
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("the file is over the limit of %d bytes", maxFileBytes)
	}
	return raw, err
}
