package main

import (
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// readWorkloadFile parses on the client, so that flags can be laid over the
// result and a chart's Secrets never leave the machine.
func (a *app) readWorkloadFile(path string) (workloadInput, error) {
	text, err := a.readFile(path, manifest.MaxBytes)
	if err != nil {
		return workloadInput{}, err
	}
	parsed, err := manifest.WorkloadFile(text)
	if err != nil {
		return workloadInput{}, usageErrorf("%s: %s", fileLabel(path), printable(err.Error()))
	}
	a.warn(parsed.Warnings...)
	return workloadInput(*parsed), nil
}
