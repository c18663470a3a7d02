package client_test

import (
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func TestAServerThatIsNotReadyIsLeft(t *testing.T) {
	for name, call := range map[string]func(*client.Client) error{
		"call": func(c *client.Client) error {
			_, err := c.GetStatus(t.Context(), &pb.GetStatusRequest{})
			return err
		},
		"stream": func(c *client.Client) error {
			events, err := c.Watch(t.Context(), &pb.WatchRequest{})
			if err == nil {
				_, err = events.Recv()
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			first, second := servertest.Start(t), servertest.Start(t)
			c, err := client.Dial(client.Options{Server: first.GRPCAddr() + "," + second.GRPCAddr()})
			check(t, err)
			defer c.Close()
			check(t, first.Backend().Close())
			eventually(t, func() error { return call(c) })
		})
	}
}
