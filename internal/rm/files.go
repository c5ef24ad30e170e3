package rm

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/english"
)

const (
	chunkBytes = 256 << 10
	// uploadSilence ends an upload whose sender has stopped, so that it holds no room.
	uploadSilence = 5 * time.Minute
)

// HasFile says whether the caller has uploaded some content, and keeps it for another day.
func (s *logService) HasFile(ctx context.Context, req *heddlev1.FileDigest) (*heddlev1.HasFileResponse, error) {
	caller, err := toUpload.caller(ctx)
	if err != nil {
		return nil, err
	}
	present, err := s.logs.Uploads.Has(ctx, caller.User, req.Digest)
	return &heddlev1.HasFileResponse{Present: present}, storageFailure(err)
}

// UploadFile stores a file under its digest.
func (s *logService) UploadFile(stream grpc.ClientStreamingServer[heddlev1.Chunk, heddlev1.FileDigest]) error {
	ctx, done := s.access.whileAllowed(stream.Context())
	defer done()
	caller, err := toUpload.caller(ctx)
	if err != nil {
		return err
	}
	content := &streamReader[*heddlev1.Chunk]{ctx: ctx, recv: stream.Recv}
	digest, err := s.logs.Uploads.Put(ctx, caller.User, http.MaxBytesReader(nil, io.NopCloser(content), int64(s.opts.MaxUpload)))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return status.Errorf(codes.InvalidArgument, "the file is larger than %s, which is max_upload: ship it by its URL instead", s.opts.MaxUpload)
	} else if err != nil {
		return storageFailure(err)
	}
	return stream.SendAndClose(&heddlev1.FileDigest{Digest: digest})
}

// Download sends an uploaded file to a node.
func (s *logService) Download(req *heddlev1.DownloadRequest, stream grpc.ServerStreamingServer[heddlev1.Chunk]) error {
	if _, err := callingNode(stream.Context(), s.loop); err != nil {
		return err
	}
	content, err := s.logs.Uploads.Open(stream.Context(), req.User, req.Digest)
	if err != nil {
		return storageFailure(err)
	}
	defer content.Close()
	_, err = io.CopyBuffer(chunkWriter{stream}, struct{ io.Reader }{content}, make([]byte, chunkBytes))
	return storageFailure(err)
}

type chunkWriter struct {
	stream grpc.ServerStreamingServer[heddlev1.Chunk]
}

func (w chunkWriter) Write(data []byte) (int, error) {
	return len(data), w.stream.Send(&heddlev1.Chunk{Data: data})
}

// streamReader reads the data of a stream's messages as one file.
type streamReader[M interface{ GetData() []byte }] struct {
	ctx  context.Context
	recv func() (M, error)
	rest []byte
}

func (r *streamReader[M]) Read(buffer []byte) (int, error) {
	for len(r.rest) == 0 {
		// Receiving ends only with the call, which ends when this returns.
		received := make(chan error, 1)
		var message M
		go func() {
			var err error
			message, err = r.recv()
			received <- err
		}()
		select {
		case err := <-received:
			if err != nil {
				return 0, err
			}
			r.rest = message.GetData()
		case <-r.ctx.Done():
			return 0, ended(r.ctx)
		case <-time.After(uploadSilence):
			return 0, status.Errorf(codes.DeadlineExceeded, "nothing of the upload has arrived for %s", english.Duration(uploadSilence))
		}
	}
	n := copy(buffer, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
