// Package kubeletconfig reads the settings that affect admission from a
// kubelet's configuration files and flags, and merges them as kubelet 1.34 does.
//
// It checks the form of the files. Whether a kubelet would start with the
// settings depends on the machine, and is for the server to say.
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
	"k8s.io/kubelet/config/v1beta1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/textfile"
)

const (
	dropInExtension = ".conf"
	maxFileBytes    = 1 << 20
)

// Sources say where a kubelet's settings are. Later ones win.
type Sources struct {
	// File has a KubeletConfiguration in YAML or JSON, an object that holds one, or a saved /configz reply.
	File string
	// DropInDir has .conf files, as the kubelet's --config-dir does. By default it is the one in Args.
	DropInDir string
	// Args are those of the running kubelet, if they are known.
	Args []string
}

// Load merges the sources as the kubelet does. The warnings are for the user, and name their file.
func Load(from Sources) (*pb.KubeletSettings, []string, error) {
	var l loader
	d, err := l.read(from.File)
	if err != nil {
		return nil, nil, fmt.Errorf("kubelet configuration %s: %w", from.File, err)
	}
	switch {
	case d.effective && from.DropInDir != "":
		l.warn(from.File, "a /configz reply already includes the drop-ins, so the folder is not read")
	case d.partial:
		l.warn(from.File, "OpenShift's own defaults, such as systemReserved and maxPods, are not in a KubeletConfig; a /configz reply has them")
	case !d.effective && !d.typed():
		l.warn(from.File, "a kubelet would also need apiVersion: "+apiVersion+" and kind: "+kind)
	}
	if !d.effective {
		if err := l.complete(d, from); err != nil {
			return nil, nil, err
		}
	}
	s, err := settings(&d.config)
	if err != nil {
		return nil, nil, fmt.Errorf("kubelet configuration %s: %w", from.File, err)
	}
	s.Contradictions = l.contradictions
	return s, l.warnings, nil
}

// FromConfigz reads the reply of a kubelet's /configz.
func FromConfigz(reply []byte) (*pb.KubeletSettings, error) {
	d, err := parse(reply)
	if err != nil {
		return nil, fmt.Errorf("the kubelet's /configz: %w", err)
	}
	return settings(&d.config)
}

// complete applies the defaults, the drop-ins and the flags to a main file.
func (l *loader) complete(d *document, from Sources) error {
	dir := from.DropInDir
	if dir == "" {
		dir, _ = applyFlags(new(v1beta1.KubeletConfiguration), from.Args) // A fault is reported below.
		if _, err := os.Stat(dir); dir != "" && err != nil {
			l.contradictions = append(l.contradictions, fmt.Sprintf("it has drop-ins in %.200s, which the agent cannot read; give --kubelet-config-dir", dir))
			dir = ""
		}
	}
	// The defaults go in before the drop-ins, so a drop-in's thresholds add to them.
	d.config.EvictionHard = evictionWithDefaults(&d.config)
	if err := l.mergeDropIns(d, dir); err != nil {
		return err
	}
	if _, err := applyFlags(&d.config, from.Args); err != nil {
		return fmt.Errorf("the kubelet's flags: %w", err)
	}
	// A kubelet that runs has the gates that it needs.
	if from.Args == nil {
		l.warn(from.File, missingGates(&d.config)...)
	}
	return nil
}

type loader struct{ warnings, contradictions []string }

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
