package api

import (
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const (
	backupPieceBytes = 256 << 10
	// backupBytesPerSecond keeps a fast reader from taking the CPU that Reserve needs.
	backupBytesPerSecond = 32 << 20
)

// Backup streams a consistent copy of the store.
func (s *Service) Backup(_ *pb.BackupRequest, stream grpc.ServerStreamingServer[pb.BackupResponse]) error {
	ctx := stream.Context()
	return s.backend.Backup(ctx, func(file io.Reader) error {
		pace := time.NewTicker(time.Second * backupPieceBytes / backupBytesPerSecond)
		defer pace.Stop()
		piece := make([]byte, backupPieceBytes)
		for {
			n, err := file.Read(piece)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := stream.Send(&pb.BackupResponse{Data: piece[:n]}); err != nil {
				return err
			}
			select {
			case <-pace.C:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}
