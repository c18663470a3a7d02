package discover

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const clusterUUID = "7b968a6d-c8aa-45e1-9e07-e1e51be99c31"

func fabricQuery(first, second string) string {
	return fmt.Sprintf("pci.bus_id, fabric.clusterUuid, fabric.cliqueId\n0000:11:00.0, %s\n0000:80:01.0, %s\n", first, second)
}

func TestNVLinkDomain(t *testing.T) {
	for _, tc := range []struct{ name, first, second, want string }{
		{"a rack of trays", clusterUUID + ", 32766", strings.ToUpper(clusterUUID) + ", 32766", clusterUUID + ".32766"},
		{"one GPU has not registered", clusterUUID + ", 7", "[N/A], [N/A]", clusterUUID + ".7"},
		{"NVSwitches inside the machine", noClusterUUID + ", 0", noClusterUUID + ", 0", ""},
		{"no fabric", "N/A, N/A", "N/A, N/A", ""},
		{"two partitions", clusterUUID + ", 1", clusterUUID + ", 2", ""},
	} {
		r, err := Read(t.Context(), Sources{HwlocXML: machineXML, SavedQuery: saved(t, fabricQuery(tc.first, tc.second))})
		if err != nil || r.NVLinkDomain != tc.want {
			t.Errorf("%s: got %+v, %v, want %q", tc.name, r, err, tc.want)
		}
	}
}

func TestAFailedRunKeepsTheNVLinkDomain(t *testing.T) {
	program := saved(t, "#!/bin/sh\ncase $1 in *fabric*) echo '"+fabricQuery(clusterUUID+", 1", clusterUUID+", 1")+"';; esac")
	smi, err := NewSMI(program)
	if err != nil {
		t.Fatal(err)
	}
	for _, run := range []string{"good", "failed"} {
		if r, err := Read(t.Context(), Sources{HwlocXML: machineXML, SMI: smi}); err != nil || r.NVLinkDomain != clusterUUID+".1" {
			t.Errorf("the %s run gave %+v, %v", run, r, err)
		}
		if err := os.WriteFile(program, []byte("#!/bin/sh\nexit 2"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
}
