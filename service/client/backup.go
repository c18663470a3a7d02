package client

import (
	"context"
	"io"

	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// OpenBackup returns the bytes of a backup file, as the server streams them.
// A caller that does not read to the end must cancel ctx.
func (c *Client) OpenBackup(ctx context.Context) (io.Reader, error) {
	stream, err := c.Backup(ctx, &pb.BackupRequest{})
	if err != nil {
		return nil, err
	}
	return &backupReader{stream: stream}, nil
}

type backupReader struct {
	stream grpc.ServerStreamingClient[pb.BackupResponse]
	rest   []byte
}

func (r *backupReader) Read(into []byte) (int, error) {
	for len(r.rest) == 0 {
		piece, err := r.stream.Recv()
		if err != nil {
			return 0, err
		}
		r.rest = piece.GetData()
	}
	n := copy(into, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
