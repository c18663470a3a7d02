package manifest

import (
	"strings"
	"testing"
)

const draDump = `apiVersion: resource.k8s.io/v1beta1
kind: ResourceSlice
metadata: {name: old}
spec:
  driver: gpu.example.com
  nodeName: n1
  pool: {name: n1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: g0
    basic:
      attributes: {capacity: {string: plenty}, state: {int: 3}, driverVersion: {version: 1.2.0}}
      capacity: {memory: {value: 80Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: fabric}
spec: {driver: net.example.com, allNodes: true, pool: {name: all, resourceSliceCount: 1}, devices: [{name: lane}]}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec: {config: [{opaque: {driver: d, parameters: {token: secret}}}]}
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaim
metadata: {name: c, annotations: {note: secret}}
spec: {devices: {requests: [{name: g, deviceClassName: gpu.example.com}], config: [{opaque: {driver: d, parameters: {token: secret}}}]}}
status:
  allocation: {devices: {results: [{request: g, driver: gpu.example.com, pool: n1, device: g0}], config: [{source: FromClaim, opaque: {driver: d, parameters: {token: secret}}}]}}
  devices: [{driver: gpu.example.com, pool: n1, device: g0, data: {key: secret}}]
`

func TestDRAObjectsAreSentWithoutSecrets(t *testing.T) {
	splitter := NewSplitter(func(Counts) {})
	if err := splitter.Read(t.Context(), strings.NewReader(draDump)); err != nil {
		t.Fatal(err)
	}
	chunks, err := splitter.Finish()
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, chunks.Warnings, []string{"skipped ResourceSlice fabric: its devices do not belong to one node, so no claim is given them"})
	var sent string
	for _, chunk := range chunks.List {
		text, _ := chunk.Manifest()
		sent += text
	}
	objects := mustRead(t, sent).DRA
	if objects.Len() != 4 || strings.Contains(sent, "secret") {
		t.Fatalf("sent %s", sent)
	}
	device := objects.Slices[0].Spec.Devices[0]
	if *device.Attributes["capacity"].StringValue != "plenty" || *device.Attributes["state"].IntValue != 3 || len(device.Capacity) != 1 {
		t.Errorf("got the device %+v", device)
	}
	if claim := objects.Claims[0]; claim.Spec.Devices.Requests[0].Exactly.DeviceClassName != "gpu.example.com" || len(claim.Status.Allocation.Devices.Results) != 1 {
		t.Errorf("got the claim %+v", claim)
	}
}

func TestBadDRAObjectsAreRefused(t *testing.T) {
	for _, tc := range []struct{ old, next, want string }{
		{"value: 80Gi", "value: 1e999999999", "expected a quantity"},
		{"driver: gpu.example.com\n  nodeName", "driver: cpu\n  nodeName", `"cpu" is not a driver's name`},
		{"generation: 1, resourceSliceCount: 1", "generation: 1", "needs a name and a resourceSliceCount"},
		{"spec: {config:", "spec: {selectors: [{cel: {expression: device.drivr}}], config:", "DeviceClass gpu.example.com: spec.selectors[0].cel.expression: compilation failed"},
	} {
		if _, err := Cluster([]byte(strings.Replace(draDump, tc.old, tc.next, 1))); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("with %s: got %v, want %q", tc.next, err, tc.want)
		}
	}
}
