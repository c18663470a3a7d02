package slurm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// check compares an outcome, in which an error counts as "error: " and any text that it contains.
func check(t *testing.T, input, got string, err error, want string) {
	t.Helper()
	if part, fails := strings.CutPrefix(want, "error: "); fails && err != nil && strings.Contains(err.Error(), part) || err == nil && got == want {
		return
	}
	t.Errorf("%q: got %q, %v, want %q", input, got, err, want)
}

func TestExpandHosts(t *testing.T) {
	for list, want := range map[string]string{
		"":                     "",
		"gpu[08-10,12],login":  "gpu08 gpu09 gpu10 gpu12 login",
		"r[1-2]n[9-10]x":       "r1n9x r1n10x r2n9x r2n10x",
		"n[1-2":                "error: not a range",
		"n[3-1]":               "error: not a range",
		"n[0-999999999999999]": "error: 16",
	} {
		names, err := expandHosts(list)
		check(t, list, strings.Join(names, " "), err, want)
	}
}

func TestParseQueue(t *testing.T) {
	for text, want := range map[string]string{
		"": "[]",
		"7~RUNNING~1~al~0~N/A~n1~a\nb~~\n8~PENDING~1~al~0~1-4~~c~d~\n": "[{7 RUNNING 1 al 0 N/A n1 a\nb } {8 PENDING 1 al 0 1-4  c d}]",
		"7 RUNNING 1 al\n":   "error: not the format",
		"x~a~a~a~a~a~a~a~a~": "error: job id",
	} {
		jobs, err := parseQueue(text, "~")
		check(t, text, fmt.Sprint(jobs), err, want)
	}
}

func TestParseAllocations(t *testing.T) {
	const (
		other = "JobId=71 ArrayJobId=7 ArrayTaskId=1 JobName=a\n   JOB_GRES=(null)\n     Nodes=n9 CPU_IDs=9 Mem=9 GRES=\n\n"
		own   = "JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=a\n   NumNodes=3\n"
	)
	for text, want := range map[string]string{
		other + own + "   JOB_GRES=gpu:5\n     Nodes=n[1-2] CPU_IDs=0-3,8 Mem=64 GRES=gpu:a100:2(IDX:0,2),nic:1(IDX:1),gpu:t4:1(IDX:3)\n" +
			"     Nodes=n3 CPU_IDs=4 Mem=0 GRES=shard:gpu:1(IDX:0)\n   Comment=\n     Nodes=n4 CPU_IDs=0 Mem=1 GRES=\n": "n1 0-3,8 0,2-3 64; n2 0-3,8 0,2-3 64; n3 4  0; ",
		own + "\n" + other: "error: no cores",
		own + "   JOB_GRES=\n     Nodes=n1 CPU_IDs=0-3,... Mem=1 GRES=\n": "error: scontrol printed",
	} {
		allocations, err := job{id: "7", name: "a"}.parseAllocations(text)
		var got strings.Builder
		for _, s := range allocations {
			fmt.Fprintf(&got, "%s %s %s %d; ", s.node, s.cpus, s.gpus, s.mebibytes)
		}
		check(t, text, got.String(), err, want)
	}
}

func TestUsableNodes(t *testing.T) {
	const text = "a main* idle\na big idle\nb main* drained\nc main* idle*\nd main* allocated+\ne big idle~\nf gpu mixed\ng main* draining\n"
	for partitions, want := range map[string]string{"": "a d", "big,main": "a d e", "none": ""} {
		check(t, partitions, strings.Join(parseUsableNodes(text, partitions), " "), nil, want)
	}
}

func TestHoldCommentsRoundTrip(t *testing.T) {
	for _, want := range []holdComment{
		{Key: fleet.Key{Namespace: "a b%", Name: "n"}},
		{Key: fleet.Key{Namespace: "d", Name: "n"}, lost: true, words: " two\nlines"},
	} {
		if got, ok := (job{comment: want.String()}).holdComment(); !ok || got != want {
			t.Errorf("%q was read as %#v", want.String(), got)
		}
	}
	for _, comment := range []string{"", "(null)", "a/b", "topoplace=a", "topoplace=%/b"} {
		if got, ok := (job{comment: comment}).holdComment(); ok {
			t.Errorf("%q was read as %#v", comment, got)
		}
	}
}

func TestParseBatch(t *testing.T) {
	script := filepath.Join(t.TempDir(), "job.sh")
	const text = "#!/bin/sh\n\n#SBATCH --new-flag\n#SBATCH -p gpu --comment='a # b' # -a 1\n#SBATCH -N2\nrun\n#SBATCH --array=1\n"
	if err := os.WriteFile(script, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	size := []string{"--nodes=1", "--mem=1M"}
	takesValue := func(word string) bool { return word == "--new-option" }
	for _, tc := range []struct{ line, environ, stdin, want string }{
		{"-t 5 SCRIPT -N 3", "", "", `5 words, "gpu" "a # b", 1 warnings`},
		{"--part big -Hv --comment c SCRIPT", "", "", `4 words, "big" "c", 1 warnings`},
		{"-Hpbig -- SCRIPT", "", "", `3 words, "big" "a # b", 1 warnings`},
		{"--new-flag SCRIPT -N 3", "", "", `4 words, "gpu" "a # b", 1 warnings`},
		{"--new-option SCRIPT -N 3", "", "", "error: --nodes"},
		{"--wrap -N2 --mem-bind=local", "", "#SBATCH -O", `3 words, "" "", 0 warnings`},
		{"SCRIPT", "SBATCH_PARTITION=big SBATCH_MEM_PER_CPU=1 SBATCH_MEM_BIND=local", "", `1 words, "big" "a # b", 2 warnings`},
		{"SCRIPT", "SBATCH_GPUS_PER_NODE=1", "", "error: the variable SBATCH_GPUS_PER_NODE"},
		{"SCRIPT", "SLURM_HINT=nomultithread", "", "error: the variable SLURM_HINT"},
		{"SCRIPT", "SBATCH_ARRAY_INX=1-2", "", "error: array"},
		{"", "", "#SBATCH --gres=gpu:1", "error: #SBATCH --gres"},
		{"", "", "#SBATCH -t 1\n#SBATCH hetjob", "error: heterogeneous"},
		{"--nodel=n1 SCRIPT", "", "", "error: --nodelist"},
		{"--tres-per-task cpu=4 SCRIPT", "", "", "error: --tres-per-task"},
		{"-Qc4 SCRIPT", "", "", "error: --cpus-per-task"},
		{"-a 1-3 SCRIPT", "", "", "error: array"},
		{"-t 5 : -t 6 SCRIPT", "", "", "error: heterogeneous"},
	} {
		b, err := parseBatch(strings.Fields(strings.ReplaceAll(tc.line, "SCRIPT", script)), strings.Fields(tc.environ), size, strings.NewReader(tc.stdin), takesValue)
		check(t, fmt.Sprint(tc), fmt.Sprintf("%d words, %q %q, %d warnings", len(b.args), b.values["partition"], b.values["comment"], len(b.warnings)), err, tc.want)
	}
}

func TestSizeOptions(t *testing.T) {
	for _, tc := range []struct{ cpu, memory, gpu, want string }{
		{"4", "1G", "2", "--nodes=3 --ntasks=6 --ntasks-per-node=2 --cpus-per-task=2 --mem=954M --gres=gpu:2"},
		{"2500m", "1G", "0", "error: --cpu"},
		{"3", "1G", "0", "error: --tasks-per-node"},
		{"4", "0", "0", "error: --memory"},
		{"4", "1G", "500m", "error: --gpu"},
	} {
		group := &pb.Group{Count: new(int32(3)), Resources: map[string]string{"cpu": tc.cpu, "memory": tc.memory, "amd.com/gpu": tc.gpu}}
		options, err := sizeOptions(&pb.Workload{Groups: []*pb.Group{group}}, 2)
		check(t, group.String(), strings.Join(options, " "), err, tc.want)
	}
}
