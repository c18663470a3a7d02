package kubeletconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const (
	header      = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	diskDefault = `"nodefs.available":"10%","nodefs.inodesFree":"5%","imagefs.available":"15%","imagefs.inodesFree":"5%"`
	byDefault   = `"evictionHard":{"memory.available":"100Mi",` + diskDefault + `}`
	static      = header + "cpuManagerPolicy: static\nreservedSystemCPUs: 0,32\n"
	openShift   = "apiVersion: machineconfiguration.openshift.io/v1\nkind: KubeletConfig\nspec:\n  kubeletConfig: {cpuManagerPolicy: static, reservedSystemCPUs: '0,32'}"
	wantStatic  = `"cpuManagerPolicy":"static","reservedSystemCPUs":"0,32",` + byDefault
)

type files map[string]string

// load writes the files. "config" is the main one, and "d/" is the drop-in folder.
// "args" has the running kubelet's, in which $ROOT stands for the files' folder.
func (f files) load(t *testing.T) (*pb.KubeletSettings, []string, error) {
	t.Helper()
	root, dropIns := t.TempDir(), ""
	var args []string
	if text, running := f["args"]; running {
		args = strings.Fields(strings.ReplaceAll(text, "$ROOT", root))
	}
	for name, text := range f {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(name, "d/") {
			dropIns = filepath.Join(root, "d")
		}
	}
	return Load(Sources{File: filepath.Join(root, "config"), DropInDir: dropIns, Args: args})
}

func inUTF16(text string) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		raw = append(raw, byte(unit), byte(unit>>8))
	}
	return string(raw)
}

func TestLoad(t *testing.T) {
	configz, err := os.ReadFile("testdata/configz.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		name          string
		files         files
		want, warning string
	}{
		{"YAML", files{"config": static + "port: 10250\n"}, wantStatic, ""},
		{"saved on Windows", files{"config": inUTF16(strings.ReplaceAll(static, "\n", "\r\n"))}, wantStatic, ""},
		{"JSON with tabs", files{"config": "{\n\t\"kind\": \"KubeletConfiguration\",\n\t\"apiVersion\": \"kubelet.config.k8s.io/v1beta1\",\n\t\"maxPods\": 30\n}"}, `"maxPods":30,` + byDefault, ""},
		{"among kubeadm's documents", files{"config": "---\nkind: ClusterConfiguration\napiVersion: kubeadm.k8s.io/v1beta4\n---\n" + static}, wantStatic, ""},
		{"a fragment", files{"config": strings.TrimPrefix(static, header)}, wantStatic, "would also need apiVersion"},
		{"a real /configz reply", files{"config": string(configz)}, `"cpuManagerPolicy":"static","memoryManagerPolicy":"Static","topologyManagerPolicy":"single-numa-node","topologyManagerScope":"container","topologyManagerPolicyOptions":{"prefer-closest-numa-nodes":"true"},"maxPods":110,
			"evictionHard":{"memory.available":"104857600"},"systemReserved":{"cpu":"1500m","memory":"4190109696"},
			"reservedMemory":[{"numaNode":1,"limits":{"memory":"1073741824"}},{"numaNode":2,"limits":{"memory":"1073741824"}},{"numaNode":3,"limits":{"memory":"1073741824"}},{"numaNode":0,"limits":{"memory":"1073741824"}}]`, ""},
		{"/configz has the drop-ins already", files{"config": `{"kubeletconfig":{"maxPods":9}}`, "d/a.conf": header + "maxPods: 1"}, `"maxPods":9,"evictionHard":{"memory.available":"0%"}`, "folder is not read"},
		{"reserved memory as a number", files{"config": header + "reservedMemory: [{limits: {memory: 1073741825}}]"}, `"reservedMemory":[{"numaNode":0,"limits":{"memory":"1073741825"}}],` + byDefault, ""},
		{"one threshold drops the defaults", files{"config": header + "evictionHard: {nodefs.available: 5%}"}, `"evictionHard":{"nodefs.available":"5%"}`, ""},
		{"no thresholds", files{"config": header + "evictionHard: {}"}, `"evictionHard":{"memory.available":"0%"}`, ""},
		{"thresholds merged with the defaults", files{"config": header + "mergeDefaultEvictionSettings: true\nevictionHard: {memory.available: 1Gi}"}, `"evictionHard":{"memory.available":"1Gi",` + diskDefault + `}`, ""},
		{"a drop-in's thresholds add to the defaults", files{"config": header, "d/a.conf": header + "evictionHard: {memory.available: 1Gi}"}, `"evictionHard":{"memory.available":"1Gi",` + diskDefault + `}`, ""},
		{"drop-ins go in lexical order", files{"config": header + "maxPods: 1", "d/9.conf": header + "maxPods: 9", "d/10.conf": header + "maxPods: 10", "d/5/x.conf": header + "podsPerCore: 5"}, `"maxPods":9,"podsPerCore":5,` + byDefault, ""},
		{"maps merge and null removes", files{"config": header + "kubeReserved: {cpu: '1', pid: '9'}", "d/a.conf": header + "kubeReserved: {memory: 1Gi, pid: null}"}, `"kubeReserved":{"cpu":"1","memory":"1Gi"},` + byDefault, ""},
		{"lists are replaced", files{"config": header + "reservedMemory: [{numaNode: 0}]", "d/a.conf": header + "reservedMemory: [{numaNode: 1}]"}, `"reservedMemory":[{"numaNode":1}],` + byDefault, ""},
		{"only .conf files are drop-ins", files{"config": static, "d/a.yaml": header + "maxPods: 1"}, wantStatic, "a.yaml: skipped"},
		{"OpenShift's KubeletConfig", files{"config": openShift}, wantStatic, "OpenShift's own defaults"},
		{"kubeadm's ConfigMap", files{"config": "kind: ConfigMap\napiVersion: v1\ndata:\n  kubelet: |\n    " + strings.ReplaceAll(static, "\n", "\n    ")}, wantStatic, ""},
		{"a List", files{"config": "kind: List\nitems:\n- " + strings.ReplaceAll(openShift, "\n", "\n  ")}, wantStatic, "OpenShift's own defaults"},
		{"flags win over files", files{"config": header + "maxPods: 1", "d/a.conf": header + "maxPods: 2\nreservedSystemCPUs: '5'",
			"args": "--v 2 --anonymous-auth --max-pods 3 --cpu_manager_policy=static --reserved-cpus=0,32"}, `"maxPods":3,` + wantStatic, ""},
		{"a flag replaces its whole map", files{"config": header + "systemReserved: {cpu: '1', pid: '9'}",
			"args": "--system-reserved=cpu=500m,memory=1Gi --eviction-hard=nodefs.available<5%"},
			`"systemReserved":{"cpu":"500m","memory":"1Gi"},"evictionHard":{"nodefs.available":"5%"}`, ""},
		{"gates from flags are merged", files{"config": header + "featureGates: {AllAlpha: true}", "args": "--feature-gates=DRAExtendedResource=true"},
			`"unmodelled":["featureGates.AllAlpha=true","featureGates.DRAExtendedResource=true"],` + byDefault, ""},
		{"reserved memory from flags", files{"config": header + "reservedMemory: [{numaNode: 7}]", "args": "--reserved-memory 0:memory=1Gi,hugepages-1Gi=2Gi;1:memory=2Gi"},
			`"reservedMemory":[{"numaNode":0,"limits":{"memory":"1Gi","hugepages-1Gi":"2Gi"}},{"numaNode":1,"limits":{"memory":"2Gi"}}],` + byDefault, ""},
		{"the kubelet's own drop-in folder", files{"config": header, "own/a.conf": static, "args": "--config-dir=$ROOT/own"}, wantStatic, ""},
		{"drop-ins that cannot be read", files{"config": static, "args": "--config-dir=/nowhere"},
			`"contradictions":["it has drop-ins in /nowhere, which the agent cannot read; give --kubelet-config-dir"],` + wantStatic, ""},
		{"a misspelt field", files{"config": static + "topologyManagerPolcy: restricted"}, wantStatic, `unknown field "topologyManagerPolcy" has no effect`},
		{"case matters", files{"config": header + "reservedSystemCpus: '0'"}, byDefault, `unknown field "reservedSystemCpus"`},
		{"a flag's name as a field", files{"config": header + "reservedCpus: '0'"}, byDefault, `unknown field "reservedCpus"`},
		{"an unknown field further down", files{"config": header + "logging: {verbose: 2}"}, byDefault, `unknown field "logging.verbose"`},
		{"a repeated field", files{"config": header + "maxPods: 1\nmaxPods: 2"}, `"maxPods":2,` + byDefault, "given twice"},
		{"an option without its gate", files{"config": header + "cpuManagerPolicyOptions: {align-by-socket: 'true'}"}, `"cpuManagerPolicyOptions":{"align-by-socket":"true"},` + byDefault, "CPUManagerPolicyAlphaOptions"},
		{"a gate that is not modelled", files{"config": header + "featureGates: {DRAExtendedResource: true, NodeSwap: true}"}, `"unmodelled":["featureGates.DRAExtendedResource=true"],` + byDefault, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, warnings, err := tc.files.load(t)
			if err != nil {
				t.Fatal(err)
			}
			want := new(pb.KubeletSettings)
			if err := protojson.Unmarshal([]byte("{"+tc.want+"}"), want); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if text := strings.Join(warnings, "\n"); !strings.Contains(text, tc.warning) || tc.warning == "" && text != "" {
				t.Errorf("warnings %q, want %q", warnings, tc.warning)
			}
		})
	}
}

func TestLoadNamesTheFault(t *testing.T) {
	for _, tc := range []struct {
		files files
		want  string
	}{
		{files{}, "config: no such file"},
		{files{"config": "# nothing\n"}, "config: the file is empty"},
		{files{"config": header + "evictionHard:\n\ta: b"}, "indented with spaces, not tabs"},
		{files{"config": "- a\n"}, "not a YAML or JSON object"},
		{files{"config": header + "maxPods: [\n"}, "line 3"},
		{files{"config": "apiVersion: v1\nkind: Config\n"}, `its kind is "Config"`},
		{files{"config": "apiVersion: v1\nkind: KubeletConfiguration\n"}, `apiVersion: "v1" is not`},
		{files{"config": header + "cpuManagerPolicyOptions: {full-pcpus-only: true}"}, "cpuManagerPolicyOptions: the kubelet needs a value of type string where this has a bool"},
		{files{"config": header + "reservedMemory: [{limits: {memory: lots}}]"}, "config: quantities must"},
		{files{"config": static + "kubeReservedCgroup: /kube"}, "reservedSystemCPUs: the kubelet does not start"},
		{files{"config": static, "d/a.conf": "maxPods: 3"}, "a.conf: it needs apiVersion"},
		{files{"config": static, "d/a.conf": header + "maxPods: many"}, "a.conf: maxPods: the kubelet needs a value of type int32"},
		{files{"config": strings.Repeat("#", maxFileBytes+1)}, "over the limit"},
	} {
		if _, _, err := tc.files.load(t); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got %v, want %q", err, tc.want)
		}
	}
}
