// Package fabric works out from the saved output of ibnetdiscover which hosts share leaf switches, and which share spines.
package fabric

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Fabric is the switches and adapters of one or more InfiniBand subnets. Its zero value is empty.
type Fabric struct {
	// devices is keyed by the id that ibnetdiscover makes of a GUID, such as "S-2c5eab0300b87b40".
	devices map[string]*device
}

type device struct {
	description string
	// peers are the ids at the other ends of its cables.
	peers []string
}

func isSwitch(id string) bool { return id[0] == 's' }

var (
	// Switch 65 "S-2c5eab0300b87b40" # "MF0;leaf-04:MQM9701/U1" enhanced port 0 lid 73 lmc 0
	deviceLine = regexp.MustCompile(`^(?:Switch|Ca|Rt)\s+\d+\s+"([SHR]-[0-9A-Fa-f]+)"\s*#\s*"(.*)"`)
	// [1] "H-e09d7303007a4bd8"[1](e09d7303007a4bd8) # "gpu-7 mlx5_5" lid 647 4xNDR
	portLine = regexp.MustCompile(`^\[\d+\][^"]*"([SHR]-[0-9A-Fa-f]+)"`)
	// recordStart matches whatever is meant to be one of those two.
	recordStart = regexp.MustCompile(`^((Switch|Ca|Rt)\s+\d|\[\d+\])`)
)

// Read adds one saved output. A site whose rails are separate subnets has one for each.
func (f *Fabric) Read(text string) error {
	devices, number := map[string]*device{}, 0
	var current *device
	var cabled []string
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		number++
		line = strings.Join(strings.Fields(line), " ")
		if m := deviceLine.FindStringSubmatch(line); m != nil {
			current = &device{description: m[2]}
			devices[strings.ToLower(m[1])] = current
		} else if m := portLine.FindStringSubmatch(line); m != nil && current != nil {
			current.peers, cabled = append(current.peers, strings.ToLower(m[1])), append(cabled, m[1])
		} else if recordStart.MatchString(line) {
			return fmt.Errorf("line %d, %.70q, is not as ibnetdiscover writes it; was the file cut or wrapped?", number, line)
		}
	}
	if len(cabled) == 0 {
		return errors.New("no switch with its ports is listed; save the output of ibnetdiscover without -l, -p, -H or -S")
	}
	for _, id := range cabled {
		if devices[strings.ToLower(id)] == nil {
			return fmt.Errorf("a cable leads to %s, which has no record of its own; was the file cut short?", id)
		}
	}
	for id, earlier := range f.devices {
		// An adapter with two ports can be in two subnets.
		if d := devices[id]; d != nil {
			d.peers = append(d.peers, earlier.peers...)
		} else {
			devices[id] = earlier
		}
	}
	f.devices = devices
	return nil
}

var (
	// adapterName matches "mlx5_0", "hfi1_0", "ibp24s0" and "HCA-1".
	adapterName = regexp.MustCompile(`^(HCA-\d+|[a-z][a-z0-9_]*\d)$`)
	// managedSwitch matches the description that a managed switch gives itself: "MF0;NAME:MODEL/U1".
	managedSwitch = regexp.MustCompile(`^MF\d+;([^:]+):`)
	notInLabel    = regexp.MustCompile(`[^A-Za-z0-9._-]+`)
)

// hostOf reads an adapter's description, which the host sets to "HOST ADAPTER". Until it does, that is the product's name.
func hostOf(description string) (host string, named bool) {
	words := strings.Fields(description)
	if len(words) == 0 || len(words) > 1 && !adapterName.MatchString(words[1]) {
		return description, false
	}
	return words[0], shortName(words[0]) != "localhost"
}

func shortName(host string) string {
	short, _, _ := strings.Cut(strings.ToLower(host), ".")
	return short
}

// switchNames gives each switch a name that is a valid label value: its own where no other has the same, or else its id.
func (f *Fabric) switchNames() map[string]string {
	names, uses := map[string]string{}, map[string]int{}
	for id, d := range f.devices {
		if !isSwitch(id) {
			continue
		}
		name := d.description
		if m := managedSwitch.FindStringSubmatch(name); m != nil {
			name = m[1]
		}
		names[id] = strings.Trim(fmt.Sprintf("%.63s", notInLabel.ReplaceAllString(name, "-")), "._-")
		uses[names[id]]++
	}
	for id, name := range names {
		if name == "" || uses[name] > 1 {
			names[id] = fmt.Sprintf("S%.62s", id[1:])
		}
	}
	return names
}
