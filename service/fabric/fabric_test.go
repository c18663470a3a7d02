package fabric

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// saved writes what ibnetdiscover would for cables such as "n1/mlx5_0=a1" and "a1=s1". A side with a slash is an adapter.
func saved(cables string) string {
	var ends [][2]string
	ids, peers := map[string]string{}, map[string]string{}
	for i, cable := range strings.Fields(cables) {
		a, b, _ := strings.Cut(cable, "=")
		if strings.Contains(a, "/") {
			a += fmt.Sprint("#", i)
			ids[a] = fmt.Sprintf("H-%x", a)
		} else {
			ids[a] = fmt.Sprintf("S-%x", a)
		}
		ids[b], ends = fmt.Sprintf("S-%x", b), append(ends, [2]string{a, b}, [2]string{b, a})
	}
	for _, end := range ends {
		peers[end[0]] += fmt.Sprintf("[1]\t%q[1]\t\t# lid 1 4xNDR\n", ids[end[1]])
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		kind, description := "Switch", "MF0;"+name+":MQM9700/U1"
		if adapter, _, found := strings.Cut(name, "#"); found {
			kind, description = "Ca", strings.ReplaceAll(adapter, "/", " ")
		}
		fmt.Fprintf(&text, "\nvendid=0x2c9\n%s\t1 %q\t\t# %q\n%s", kind, ids[name], description, peers[name])
	}
	return text.String()
}

func describe(l Layout) (text string) {
	for _, g := range l.Groups {
		text += fmt.Sprintf("%s/%s%v ", g.Spine, g.Name, g.Hosts)
	}
	return text + fmt.Sprint(l.Straddling, l.Nameless)
}

func TestLayout(t *testing.T) {
	const rails = "n1/mlx5_0=a1 n1/mlx5_1=a2 n2/HCA-1=a1 n2/HCA-2=a2 n3/mlx5_0=b1 n3/mlx5_1=b2 n4/mlx5_0=b1 n4/mlx5_1=b2 "
	for _, tc := range []struct{ name, cables, want string }{
		{"rails are one group", "a1=s1 a2=s2 b1=s1 b2=s2", "s1/a1[n1 n2] s1/b1[n3 n4] [] map[]"},
		{"a missing uplink splits nothing", "a1=s1 a1=s2 b1=s2", "s1/a1[n1 n2] s1/b1[n3 n4] [] map[]"},
		{"a core does not join spines", "a1=s1 b1=s2 s1=core s2=core", "s1/a1[n1 n2] s2/b1[n3 n4] [] map[]"},
		{"nor do hosts on the spines", "a1=s1 b1=s2 s1=core s2=core m1/mlx5_0=s1 m2/mlx5_0=s2", "s1/a1[n1 n2] s1/s1[m1] s2/b1[n3 n4] s2/s2[m2] [] map[]"},
		{"a host that lost a rail stays", "n5/mlx5_1=b2", "/a1[n1 n2] /b1[n3 n4 n5] [] map[]"},
		{"a host in two groups merges nothing", "x/mlx5_0=a1 x/mlx5_1=b1 x/mlx5_2=b2", "/a1[n1 n2] /b1[n3 n4 x] [x] map[]"},
		{"names that name no host", "localhost/HCA-1=a1 ubuntu/mlx5_0=a1 ubuntu/mlx5_0=b1 MT4129/ConnectX7=b1 Mellanox/Aggregation/Node=a1",
			"/a1[n1 n2] /b1[n3 n4] [] map[MT4129 ConnectX7:1 localhost:1 ubuntu:2]"},
	} {
		var f Fabric
		err := f.Read(saved(rails + tc.cables))
		if got := describe(f.Layout()); err != nil || got != tc.want {
			t.Errorf("%s: got %s, %v, want %s", tc.name, got, err, tc.want)
		}
	}
}

func TestRailsOnSeparateSubnetsAndSwitchesWithoutNames(t *testing.T) {
	var f Fabric
	for _, cables := range []string{"n1/mlx5_0=a n2/mlx5_0=a", "n1/mlx5_1=b n3/mlx5_1=b"} {
		if err := f.Read(strings.NewReplacer("MF0;a:MQM9700/U1", "Quantum Mellanox", "MF0;b:MQM9700/U1", "Quantum Mellanox").Replace(saved(cables))); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := describe(f.Layout()), "/S-61[n1 n2 n3] [] map[]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnAdapterInTwoSubnetsKeepsBothCables(t *testing.T) {
	var f Fabric
	for _, cables := range []string{"n1/mlx4_0=a n2/mlx4_0=a", "n1/mlx4_0=b"} {
		if err := f.Read(saved(cables)); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := describe(f.Layout()), "/a[n1 n2] [] map[]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMatchNeverGuessesBetweenTwo(t *testing.T) {
	l := Layout{Groups: []*Group{{Hosts: []string{"A", "b.example", "c", "d", "e.east", "e.west"}}}}
	got := fmt.Sprint(l.Match([]string{"a", "b", "c.example", "d.east", "d.west", "e"}))
	if want := "map[A:a b.example:b c:c.example]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	whole := saved("n1/mlx5_0=a")
	for text, want := range map[string]string{
		strings.Split(whole, "Ca")[0]:                              "cut short",
		strings.Replace(whole, "\t\t# \"n1", "\n# \"n1", 1):        "line 7",
		"SW 1 1 0x2c5eab0300b87b40 4x NDR - CA 2 1 0xe09d ( 'a' )": "without -l, -p",
	} {
		if err := new(Fabric).Read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestARealFabric(t *testing.T) {
	text, err := os.ReadFile("../../../shared/data/public/fabric/ibnetdiscover.txt")
	if err != nil {
		t.Skipf("the public fabric is absent: %v", err)
	}
	var f Fabric
	if err := f.Read(string(text)); err != nil {
		t.Fatal(err)
	}
	var sizes []int
	spines := map[string]bool{}
	for _, g := range f.Layout().Groups {
		spines[g.Spine] = true
		sizes = append(sizes, len(slices.DeleteFunc(g.Hosts, func(host string) bool { return !strings.Contains(host, "dgx") })))
	}
	slices.Sort(sizes)
	if got, want := fmt.Sprint(sizes, spines), "[10 11 14 15 16 17 18 18] map[A10-P1-IBSPINE-01:true]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
