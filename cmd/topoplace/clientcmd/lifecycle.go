package clientcmd

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Confirm returns the command "topoplace confirm".
func Confirm(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "confirm NAME...",
		Short:   "Turn holds into reservations that do not expire",
		Example: "  topoplace confirm train",
	}
	return changingReservations(a, cmd, func(ctx context.Context, c *client.Client, r *pb.ReservationRef) (*pb.Reservation, error) {
		return c.Confirm(ctx, &pb.ConfirmRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	})
}

// Renew returns the command "topoplace renew".
func Renew(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "renew NAME...",
		Short:   "Give holds a full interval again",
		Example: "  topoplace renew train\n  topoplace renew train --ttl 10m",
	}
	ttl := cmd.Flags().Duration("ttl", 0, "a new interval")
	return changingReservations(a, cmd, func(ctx context.Context, c *client.Client, r *pb.ReservationRef) (*pb.Reservation, error) {
		request := &pb.RenewRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()}
		if cmd.Flags().Changed("ttl") {
			request.Ttl = durationpb.New(*ttl)
		}
		return c.Renew(ctx, request)
	})
}

// Release returns the command "topoplace release".
func Release(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "release NAME...",
		Short:   "End reservations and free what they hold",
		Long:    "End reservations and free what they hold. A command under 'topoplace run' is then\nstopped. Stopping any other work is up to you.",
		Example: "  topoplace release train\n  topoplace release -n research -l experiment=42",
	}
	return changingReservations(a, cmd, func(ctx context.Context, c *client.Client, r *pb.ReservationRef) (*pb.Reservation, error) {
		return c.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	})
}

type reservationChange func(context.Context, *client.Client, *pb.ReservationRef) (*pb.Reservation, error)

// changingReservations completes a command that changes each reservation that is named or selected.
func changingReservations(a *cli.App, cmd *cobra.Command, change reservationChange) *cobra.Command {
	format := cli.AddOutputFlag(cmd)
	uid := cmd.Flags().String("uid", "", "refuse if the reservation has another `uid`")
	selector := cmd.Flags().StringP("selector", "l", "", "in place of names, the namespace's reservations that match this label `selector`")
	cmd.ValidArgsFunction = a.CompleteReservations
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		if *uid != "" && len(args) != 1 {
			return cli.UsageErrorf("--uid guards one reservation, given by name")
		}
		refs, err := chosenReservations(ctx, a, c, args, *selector)
		if err != nil {
			return err
		}
		return cli.ForEach(ctx, a, refs, func(ref *pb.ReservationRef) error {
			ref.Uid = cmp.Or(*uid, ref.GetUid())
			r, err := change(ctx, c, ref)
			if err != nil {
				return err
			}
			if *format == output.FormatYAML && ref != refs[0] {
				a.Printf("---\n")
			}
			return a.Print(*format, r, func() { a.PrintState(r) })
		})
	})
	return cmd
}

func chosenReservations(ctx context.Context, a *cli.App, c *client.Client, names []string, selector string) ([]*pb.ReservationRef, error) {
	if err := namesOrSelector("reservations", names, selector); err != nil {
		return nil, err
	}
	var refs []*pb.ReservationRef
	for _, name := range names {
		refs = append(refs, parseReservationRef(name, a.Namespace()))
	}
	if selector == "" {
		return refs, nil
	}
	list, err := c.AllReservations(ctx, &pb.ListReservationsRequest{Namespace: a.Namespace(), LabelSelector: selector})
	if err == nil && len(list.GetReservations()) == 0 {
		a.Notef("No reservations in namespace %s match.", a.Namespace())
	}
	for _, r := range list.GetReservations() {
		refs = append(refs, &pb.ReservationRef{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	}
	return refs, err
}

// namesOrSelector refuses a blank selector, which would choose everything.
func namesOrSelector(what string, names []string, selector string) error {
	if blank := strings.TrimSpace(selector) == ""; (len(names) == 0) == blank || blank && selector != "" {
		return cli.UsageErrorf("name the %s, or else select them with -l", what)
	}
	return nil
}
