package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// ChangeSentence spells a change to a node as a line of a diff.
func ChangeSentence(change *pb.NodeChange) string {
	switch {
	case change.GetBefore() == "":
		return "+ " + change.GetSubject() + ": " + change.GetAfter()
	case change.GetAfter() == "":
		return "- " + change.GetSubject() + ": " + change.GetBefore()
	default:
		return "~ " + change.GetSubject() + ": " + change.GetBefore() + " -> " + change.GetAfter()
	}
}

func eventSubject(event *pb.Event) (object, detail string) {
	if r := event.GetReservation(); r != nil {
		detail = reservationCondition(r) + ", " + Counted(len(r.GetMembers()), "member")
		if len(r.GetMembers()) > 0 {
			detail += " on " + nodeList(r.GetMembers())
		}
		return "reservation " + r.GetNamespace() + "/" + r.GetName(), detail
	}
	if n := event.GetNode(); n != nil {
		object, detail = "node "+n.GetName(), nodeCondition(n)
	} else {
		object, detail = "quota "+event.GetQuota().GetNamespace(), strings.Join(pairWords(event.GetQuota().GetHard()), ",")
	}
	if event.GetType() == "deleted" {
		detail = "deleted"
	}
	return object, detail
}

// PrintEvent prints one change of a stream. The first comes with the headings.
func (p *Printer) PrintEvent(format Format, event *pb.Event, first bool) error {
	switch format {
	case FormatJSON:
		text, err := protojson.Marshal(event)
		if err != nil {
			return err
		}
		var line bytes.Buffer
		if err := json.Compact(&line, escapeControls(text)); err != nil {
			return err
		}
		_, err = fmt.Fprintf(p.Stdout, "%s\n", line.Bytes())
		return err
	case FormatYAML:
		p.Printf("---\n")
		return writeMessage(p.Stdout, FormatYAML, event)
	}
	// A stream cannot be measured first, so its columns have fixed widths.
	const columns = "%-9s %-9s %-12s %-40s %s\n"
	if first {
		p.Printf(columns, "REVISION", "TIME", "EVENT", "OBJECT", "DETAIL")
	}
	object, detail := eventSubject(event)
	p.Printf(columns, Decimal(event.GetRevision()), event.GetTime().AsTime().Local().Format(time.TimeOnly),
		Printable(event.GetCause()), Printable(object), Printable(detail))
	return nil
}
