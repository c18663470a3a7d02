package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// measureImport imports a dump of the nodes with so many small pods into an empty server, and returns the server's peak resident memory.
func measureImport(ctx context.Context, o options, c *cluster) (int64, error) {
	log.Printf("importing %d pods", o.reservations)
	folder, err := os.MkdirTemp(o.folder, "import")
	if err != nil {
		return 0, err
	}
	dump := filepath.Join(folder, "dump.json")
	if err := writeDump(dump, c.nodes, c.jobs, o.reservations); err != nil {
		return 0, err
	}
	b := &bench{binary: o.binary, folder: folder, profiles: o.profiles, nodes: o.nodes}
	defer b.stop()
	if _, err := b.start(ctx); err != nil {
		return 0, err
	}
	if out, err := exec.CommandContext(ctx, o.binary, "import", "-f", dump, "--source", "bench", "--server", b.address).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("importing: %w\n%s", err, out)
	}
	return b.server.peakResident(), b.profile(ctx, "import-heap", "heap?gc=1")
}

func writeDump(path string, nodes []*pb.Node, j *jobs, pods int) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	w := bufio.NewWriter(file)
	encoder := json.NewEncoder(w)
	for _, n := range nodes {
		node := kubeNode(n)
		node.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}
		if err := encoder.Encode(node); err != nil {
			return err
		}
	}
	r := rand.New(rand.NewPCG(1, 2))
	for i := range pods {
		pod, err := kubePod(granted{j.small(r), fmt.Sprint("pod-", i), nodes[i%len(nodes)].GetName()})
		if err != nil {
			return err
		}
		pod.TypeMeta, pod.Namespace = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, "default"
		if err := encoder.Encode(pod); err != nil {
			return err
		}
	}
	return w.Flush()
}
