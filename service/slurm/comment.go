package slurm

import (
	"net/url"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Source marks the reservations that this package manages.
const Source = "slurm"

// The labels of those reservations. Only one whose job has started has LabelJob.
const (
	LabelCluster = "slurm/cluster"
	LabelJob     = "slurm/job"
	LabelUID     = "slurm/uid"
)

// Their annotations.
const (
	annotationName     = "slurm/name"
	annotationUser     = "slurm/user"
	annotationNodes    = "slurm/nodes"
	annotationRestarts = "slurm/restarts"
	// annotationSuspended is the most CPUs that a suspended job had on a node, and is empty for any other.
	annotationSuspended = "slurm/suspended-cpus"
	// annotationTTL lets a hold that is taken again last as long as the first.
	annotationTTL = "slurm/hold-ttl"
)

const (
	commentPrefix = "topoplace="
	lostMark      = " [no place held]"
)

// holdComment is a job's comment that names a reservation: "topoplace=NAMESPACE/NAME",
// then lostMark while that place is not held, then the user's own words.
type holdComment struct {
	fleet.Key
	lost  bool
	words string
}

func (t holdComment) String() string {
	text := commentPrefix + url.PathEscape(t.Namespace) + "/" + url.PathEscape(t.Name)
	if t.lost {
		text += lostMark
	}
	if t.words != "" {
		text += " " + t.words
	}
	return text
}

func (j job) holdComment() (t holdComment, ok bool) {
	first, _, _ := strings.Cut(j.comment, " ")
	path, marked := strings.CutPrefix(first, commentPrefix)
	namespace, name, _ := strings.Cut(path, "/")
	t.Namespace, _ = url.PathUnescape(namespace) // A failure leaves it empty.
	t.Name, _ = url.PathUnescape(name)
	t.words, t.lost = strings.CutPrefix(j.comment[len(first):], lostMark)
	t.words = strings.TrimPrefix(t.words, " ")
	return t, marked && t.Namespace != "" && t.Name != ""
}

// owns reports whether a job may use the reservation that its comment names. Anyone
// can write any comment, and the hooks have the right to change every reservation.
func (j job) owns(r *pb.Reservation, cluster string) bool {
	labels := r.GetLabels()
	return r.GetSource() == Source && labels[LabelCluster] == cluster && labels[LabelUID] == j.uid &&
		(labels[LabelJob] == "" || labels[LabelJob] == j.id)
}

func keyOf(r *pb.Reservation) fleet.Key {
	return fleet.Key{Namespace: r.GetNamespace(), Name: r.GetName()}
}

func isHeld(r *pb.Reservation) bool { return r.GetState() == "held" }

func isLive(r *pb.Reservation) bool { return isHeld(r) || r.GetState() == "active" }
