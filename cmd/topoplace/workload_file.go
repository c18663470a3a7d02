package main

import (
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func (a *app) readWorkloadFile(path string) (workloadInput, error) {
	in := workloadInput{Workload: &pb.Workload{}}
	text, err := a.readFile(path, 32<<20)
	if err != nil {
		return in, err
	}
	if text, err = yaml.YAMLToJSON(text); err == nil {
		err = protojson.Unmarshal(text, in.Workload)
	}
	if err != nil {
		return in, usageErrorf("%s: %w", fileLabel(path), err)
	}
	return in, nil
}
