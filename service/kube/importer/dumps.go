package importer

import (
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// A dump waits this long for its next chunk, and so many dumps can wait.
const (
	dumpLifetime = time.Hour
	maxOpenDumps = 16
)

// dump is what the chunks of one dump have named so far.
type dump struct {
	source, id string
	// next is the index of the chunk that is due.
	next int
	// objects counts those of all kinds in the chunks so far.
	objects int
	used    time.Time
	// finished is set once the last chunk is in, which may then be repeated.
	finished bool

	nodes, namespaces map[string]bool
	pods              map[fleet.Key]bool
	zones             map[string]*fleet.Zones
	devices           dumpedDevices
}

// dumps are kept in memory alone: after a restart, a dump starts again.
type dumps struct {
	// turn holds a token while a chunk is imported.
	turn chan struct{}
	// open is least recently used first.
	open []*dump
}

// find returns the dump that a chunk starts or continues.
func (all *dumps) find(chunk *Chunk) (*dump, error) {
	all.open = slices.DeleteFunc(all.open, func(d *dump) bool { return time.Since(d.used) > dumpLifetime })
	// A source has one dump at a time, so that an older one cannot remove what a newer one brought.
	at := slices.IndexFunc(all.open, func(d *dump) bool { return d.source == chunk.Source && (d.source != "" || d.id == chunk.DumpID) })
	var d *dump
	switch {
	case chunk.Index < 0:
		return nil, fleet.Invalid("chunk", "must not be negative")
	case chunk.DumpID == "" && (chunk.More || chunk.Index > 0):
		return nil, fleet.Invalid("dumpId", "is required for a dump of several chunks")
	case chunk.Index == 0:
		d = &dump{
			source: chunk.Source, id: chunk.DumpID, devices: newDumpedDevices(),
			nodes: map[string]bool{}, namespaces: map[string]bool{}, pods: map[fleet.Key]bool{}, zones: map[string]*fleet.Zones{},
		}
	case at < 0 || all.open[at].id != chunk.DumpID:
		return nil, ledger.Errorf(ledger.ReasonGuardMismatch, "dump %.64q is not in progress: the server restarted, or another dump of its source began; import it again", chunk.DumpID)
	case chunk.Index != all.open[at].next-1 && (chunk.Index != all.open[at].next || all.open[at].finished):
		return nil, ledger.Errorf(ledger.ReasonGuardMismatch, "chunk %d of dump %.64q does not follow chunk %d; import it again", chunk.Index, chunk.DumpID, all.open[at].next-1)
	default:
		d = all.open[at]
	}
	if at >= 0 {
		all.open = slices.Delete(all.open, at, at+1)
	}
	d.used = time.Now()
	all.open = append(slices.Delete(all.open, 0, max(0, len(all.open)+1-maxOpenDumps)), d)
	return d, nil
}

// finish forgets the names, which take much memory.
func (d *dump) finish() {
	d.finished, d.devices = true, newDumpedDevices()
	d.nodes, d.namespaces, d.pods, d.zones = map[string]bool{}, map[string]bool{}, map[fleet.Key]bool{}, map[string]*fleet.Zones{}
}
