package manifest

import (
	"bytes"
	"cmp"
	"compress/flate"
	"context"
	"encoding/json"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/topoplace/topoplace/service/fleet"
)

// chunkBytes keeps each import call short, so that other writers get their turn.
const chunkBytes = 512 << 10

// Counts says how many objects of each kind there are.
type Counts struct {
	Namespaces, Nodes, Topologies, Pods int
	// DRA counts DeviceClasses, ResourceSlices and ResourceClaims.
	DRA int
}

// Total is the number of objects of all kinds.
func (c Counts) Total() int { return c.Namespaces + c.Nodes + c.Topologies + c.Pods + c.DRA }

// Chunks is a dump that has been checked, cut up and put in the order for import:
// namespaces, nodes, their topologies and devices, claims, and then pods.
type Chunks struct {
	Counts   Counts
	List     []Chunk
	Warnings []string
}

// Chunk is a part of a dump. It is kept compressed, so that a whole dump can be
// checked before any of it is sent.
type Chunk struct {
	// Objects is how many it holds.
	Objects    int
	compressed []byte
}

// Manifest returns the chunk as text for Cluster.
func (c Chunk) Manifest() (string, error) {
	text, err := io.ReadAll(flate.NewReader(bytes.NewReader(c.compressed)))
	return string(text), err
}

// Splitter reads a dump of any size, on all CPUs. Its chunks hold only what
// placement needs: no environment, command, image or other annotation.
type Splitter struct {
	// Backlog, if set, is given what the chunks leave out.
	Backlog *Backlog

	// Pieces are parsed a batch at a time, which keeps every CPU busy and the order fixed.
	batch      []piece
	batchBytes int
	queues     map[string]*chunkQueue
	warnings   warningSet
	progress   func(Counts)
}

var importOrder = []string{kindNamespace, kindNode, kindTopology, kindDeviceClass, kindSlice, kindClaim, kindPod}

// NewSplitter returns a Splitter that calls progress now and then with the objects read so far.
func NewSplitter(progress func(Counts)) *Splitter {
	s := &Splitter{progress: progress, queues: map[string]*chunkQueue{}}
	for _, kind := range importOrder {
		s.queues[kind] = &chunkQueue{}
	}
	return s
}

// Read takes in one file of the dump. After an error the Splitter is of no further use.
func (s *Splitter) Read(ctx context.Context, r io.Reader) error {
	if err := cut(r, func(p piece) error { return cmp.Or(ctx.Err(), s.add(p)) }); err != nil {
		return err
	}
	return s.readBatch()
}

// Finish returns the chunks. A dump without any object is an error: it is what a
// failed kubectl leaves, and importing it would remove a whole cluster.
func (s *Splitter) Finish() (*Chunks, error) {
	chunks := &Chunks{Counts: s.counts(), Warnings: s.warnings.list()}
	for _, kind := range importOrder {
		s.queues[kind].seal()
		chunks.List = append(chunks.List, s.queues[kind].sealed...)
	}
	if len(chunks.List) == 0 {
		return nil, fleet.Invalid("", "the dump has no Node, Namespace, bound Pod, NodeResourceTopology or ResourceSlice%s", s.warnings.summary())
	}
	return chunks, nil
}

// trimmedObject is an object ready to be sent. Its text is nil where it was skipped.
type trimmedObject struct {
	kind     string
	text     []byte
	warnings []warning
	record   func(*Backlog)
}

func (s *Splitter) add(p piece) error {
	s.batch, s.batchBytes = append(s.batch, p), s.batchBytes+len(p.text)
	if s.batchBytes < MaxObjectBytes {
		return nil
	}
	return s.readBatch()
}

func (s *Splitter) readBatch() error {
	results, failures := make([][]trimmedObject, len(s.batch)), make([]error, len(s.batch))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, p := range s.batch {
		workers.Go(func() error {
			results[i], failures[i] = p.trimmedObjects(s.Backlog != nil)
			return failures[i]
		})
	}
	if workers.Wait() != nil {
		return cmp.Or(failures...) // The first in the file, not the first in time.
	}
	for _, objects := range results {
		for _, e := range objects {
			s.warnings.add(e.warnings...)
			if e.record != nil {
				e.record(s.Backlog)
			}
			if e.text != nil {
				s.queues[e.kind].add(e.text)
			}
		}
	}
	s.batch, s.batchBytes = nil, 0
	s.progress(s.counts())
	return nil
}

func (s *Splitter) counts() Counts {
	total := func(kind string) int { return s.queues[kind].total }
	return Counts{total(kindNamespace), total(kindNode), total(kindTopology), total(kindPod), total(kindDeviceClass) + total(kindSlice) + total(kindClaim)}
}

func (p piece) trimmedObjects(forBacklog bool) ([]trimmedObject, error) {
	var objects []trimmedObject
	_, err := p.eachObject(func(o object) error {
		r, err := readClusterObject(o)
		e := trimmedObject{kind: o.kind}
		if err == nil && forBacklog {
			e.record, err = readForBacklog(o, &r)
		}
		e.warnings = r.warnings
		if err == nil && r.trimmed != nil {
			e.text, err = json.Marshal(r.trimmed)
		}
		objects = append(objects, e)
		return err
	})
	return objects, err
}

// chunkQueue gathers the objects of one kind, as JSON with one on each line.
type chunkQueue struct {
	open           []byte
	objects, total int
	sealed         []Chunk
}

func (q *chunkQueue) add(text []byte) {
	if len(q.open)+len(text) > chunkBytes {
		q.seal()
	}
	q.open = append(append(q.open, text...), '\n')
	q.objects++
	q.total++
}

func (q *chunkQueue) seal() {
	if q.objects == 0 {
		return
	}
	// With a valid level and a bytes.Buffer, none of these calls can fail.
	var compressed bytes.Buffer
	w, _ := flate.NewWriter(&compressed, flate.BestSpeed)
	_, _ = w.Write(q.open)
	_ = w.Close()
	q.sealed = append(q.sealed, Chunk{q.objects, bytes.Clone(compressed.Bytes())})
	q.open, q.objects = q.open[:0], 0
}
