// Package kubeletconfig reads the settings that affect admission from a
// kubelet's configuration, and merges files as kubelet 1.34 does.
//
// It checks the form of the files. Whether a kubelet would start with the
// settings depends on the machine, and is for the server to say. Flags on the
// kubelet's command line are seen only in a /configz reply.
package kubeletconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/textfile"
)

const (
	dropInExtension = ".conf"
	maxFileBytes    = 1 << 20
)

// Load reads a KubeletConfiguration in YAML or JSON, or a saved /configz reply.
// If dropInDir is not empty, its .conf files are merged in as by the kubelet's
// --config-dir. The warnings are for the user, and name their file.
func Load(path, dropInDir string) (*pb.KubeletSettings, []string, error) {
	var l loader
	d, err := l.read(path)
	if err != nil {
		return nil, nil, fmt.Errorf("kubelet configuration %s: %w", path, err)
	}
	switch {
	case d.effective && dropInDir != "":
		l.warn(path, "a /configz reply already includes the drop-ins, so the folder is not read")
	case !d.effective && !d.typed():
		l.warn(path, "a kubelet would also need apiVersion: "+apiVersion+" and kind: "+kind)
	}
	if !d.effective {
		// The defaults go in before the drop-ins, so a drop-in's thresholds add to them.
		d.config.EvictionHard = evictionWithDefaults(&d.config)
		if err := l.mergeDropIns(d, dropInDir); err != nil {
			return nil, nil, err
		}
		l.warn(path, missingGates(&d.config)...)
	}
	s, err := settings(&d.config)
	if err != nil {
		return nil, nil, fmt.Errorf("kubelet configuration %s: %w", path, err)
	}
	return s, l.warnings, nil
}

type loader struct{ warnings []string }

func (l *loader) warn(path string, problems ...string) {
	for _, problem := range problems {
		l.warnings = append(l.warnings, path+": "+problem)
	}
}

// mergeDropIns goes through the folder and its subfolders in lexical order.
func (l *loader) mergeDropIns(config *document, dir string) error {
	if dir == "" {
		return nil
	}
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

// mergeDropIn applies a file as a JSON merge patch: objects merge, null removes,
// and anything else, lists included, replaces.
func (l *loader) mergeDropIn(config *document, path string) error {
	dropIn, err := l.read(path)
	if err != nil {
		return err
	}
	if dropIn.effective || !dropIn.typed() {
		return errors.New("it needs apiVersion: " + apiVersion + " and kind: " + kind)
	}
	base, err := json.Marshal(config.config)
	if err != nil {
		return err
	}
	config.json, err = jsonpatch.MergePatch(base, dropIn.json)
	if err != nil {
		return err
	}
	return config.decode()
}

func (l *loader) read(path string) (*document, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // The caller names the file.
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(file), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the file is over the limit of %d bytes", maxFileBytes)
	}
	d, err := parse(text)
	if err != nil {
		return nil, err
	}
	l.warn(path, d.warnings...)
	return d, nil
}
