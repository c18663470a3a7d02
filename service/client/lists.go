package client

import (
	"context"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// AllNodes reads every page of a list into one response, all at one revision.
func (c *Client) AllNodes(ctx context.Context, request *pb.ListNodesRequest) (*pb.ListNodesResponse, error) {
	request = proto.CloneOf(request)
	return allPages(&request.PageToken, func() (*pb.ListNodesResponse, error) { return c.ListNodes(ctx, request) },
		func(earlier, page *pb.ListNodesResponse) { page.Nodes = append(earlier.GetNodes(), page.GetNodes()...) })
}

// AllReservations reads every page of a list into one response, all at one revision.
func (c *Client) AllReservations(ctx context.Context, request *pb.ListReservationsRequest) (*pb.ListReservationsResponse, error) {
	request = proto.CloneOf(request)
	return allPages(&request.PageToken, func() (*pb.ListReservationsResponse, error) { return c.ListReservations(ctx, request) },
		func(earlier, page *pb.ListReservationsResponse) {
			page.Reservations = append(earlier.GetReservations(), page.GetReservations()...)
		})
}

// AllNodeVersions reads every kept version of a node, newest first.
func (c *Client) AllNodeVersions(ctx context.Context, name string) (*pb.ListNodeVersionsResponse, error) {
	request := &pb.ListNodeVersionsRequest{Name: name}
	return allPages(&request.PageToken, func() (*pb.ListNodeVersionsResponse, error) { return c.ListNodeVersions(ctx, request) },
		func(earlier, page *pb.ListNodeVersionsResponse) {
			page.Versions = append(earlier.GetVersions(), page.GetVersions()...)
		})
}

// allPages returns the last page, into which prepend has carried all the others.
func allPages[Page interface{ GetNextPageToken() string }](token *string, fetch func() (Page, error), prepend func(earlier, page Page)) (Page, error) {
	var earlier Page
	for {
		page, err := fetch()
		if err != nil {
			return page, err
		}
		prepend(earlier, page)
		if *token = page.GetNextPageToken(); *token == "" {
			return page, nil
		}
		earlier = page
	}
}
