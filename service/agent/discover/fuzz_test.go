package discover

import (
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// mustBeReportable holds discovery to its promise: what it does not refuse, a server accepts.
func mustBeReportable(t *testing.T, inv *inventory) {
	t.Helper()
	r, err := inv.finish()
	if err == nil {
		_, err = convert.Report(convert.ReportProto("n", &fleet.Report{Machine: r.Machine, Warnings: r.Warnings}))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func FuzzCPUSet(f *testing.F) {
	for _, seed := range []string{"0-3,8", "63-64", "8191", "3-1", "0xff000000,,0x0", "00000001,00000001"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (fleet.CPUSet, error){fleet.ParseCPUSet, parseMask} {
			set, err := parse(text)
			if err != nil {
				continue
			}
			if again, err := fleet.ParseCPUSet(set.String()); err != nil || !again.Equal(set) || !fleet.NewCPUSet(set.List()...).Equal(set) {
				t.Fatalf("%q reads as %s, which reads as %s, %v", text, set, again, err)
			}
		}
	})
}

func FuzzSysfs(f *testing.F) {
	for _, tc := range sysfsCases {
		f.Add(tc.files)
	}
	f.Fuzz(func(t *testing.T, text string) {
		files := tree(text)
		for _, file := range files {
			// Unlike a real root, MapFS follows a loop of links for ever.
			if file.Mode != 0 && !strings.HasPrefix(string(file.Data), "../../../devices/pci") {
				file.Data = []byte("/" + string(file.Data))
			}
		}
		if inv, err := readSysfs(files); err == nil {
			inv.classify()
			mustBeReportable(t, inv)
		}
	})
}

func FuzzHwloc(f *testing.F) {
	f.Add(fixture(f, "two-sockets.xml"))
	f.Add(fixture(f, "format1.xml"))
	f.Fuzz(func(t *testing.T, text string) {
		if inv := (&inventory{}); inv.readHwloc(text) == nil {
			inv.classify()
			mustBeReportable(t, inv)
		}
	})
}

func FuzzNvidiaSMI(f *testing.F) {
	machines := map[bool]string{true: fixture(f, "two-sockets.xml"), false: fixture(f, "format1.xml")}
	for withPCI := range machines {
		f.Add(fixture(f, "query.csv"), fixture(f, "topo.txt"), fixture(f, "list.txt"), withPCI)
		f.Add("", fixture(f, "topo.txt"), fixture(f, "list.txt"), withPCI)
	}
	f.Fuzz(func(t *testing.T, query, topo, list string, withPCI bool) {
		inv := hwlocInventory(t, machines[withPCI])
		// Refused output must leave a usable machine too, since a live agent carries on.
		_, _, _ = inv.addQuery(query), inv.addTopo(topo), inv.addList(list)
		_, _ = parseProcesses(query)
		mustBeReportable(t, inv)
	})
}

func FuzzConfig(f *testing.F) {
	machine := fixture(f, "two-sockets.xml")
	f.Add(fixture(f, "config.yaml"))
	f.Fuzz(func(t *testing.T, text string) {
		if inv := hwlocInventory(t, machine); inv.configure(text) == nil {
			mustBeReportable(t, inv)
		}
	})
}

func hwlocInventory(t *testing.T, xml string) *inventory {
	t.Helper()
	inv := &inventory{}
	if err := inv.readHwloc(xml); err != nil {
		t.Fatal(err)
	}
	inv.classify()
	return inv
}
