package rm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/logs"
	"heddle/internal/storage"
)

// Directories of the log store that are the server's own.
const (
	filesDir   = "_files"
	reportsDir = "_reports"
)

const chunkBytes = 256 << 10

// openShared opens the place for logs, uploads and reports, and fails now if it cannot be reached.
func (s *Server) openShared(ctx context.Context) error {
	location := cmp.Or(s.opts.LogStore, filepath.Join(s.opts.DataDir, "logs"))
	shared, root, err := storage.Resolve(location)
	if err != nil {
		return fmt.Errorf("log store: %w", err)
	}
	root = path.Clean(root)
	s.shared, s.sharedRoot, s.logs = shared.Private(), root, logs.NewStore(shared, root)
	if err := s.logs.Prepare(ctx); err != nil {
		return fmt.Errorf("log store: %w", err)
	}
	return nil
}

// storageFailure reports a fault of the log store, which is not the caller's.
func storageFailure(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Errorf(codes.Internal, "the ResourceManager's log store failed: %v", err)
}

// uploadPath is where a user's file is kept. Users share nothing, so a digest alone reveals nothing.
func (s *Server) uploadPath(user, digest string) (string, error) {
	if sum, err := hex.DecodeString(digest); err != nil || len(sum) != sha256.Size || !accountName.MatchString(user) {
		return "", status.Errorf(codes.InvalidArgument, "%.80q is not a SHA-256 digest in hex", digest)
	}
	return path.Join(s.sharedRoot, filesDir, user, digest), nil
}

// HasFile says whether the caller has uploaded some content, and keeps it for another day.
func (s *Server) HasFile(ctx context.Context, req *heddlev1.FileDigest) (*heddlev1.HasFileResponse, error) {
	caller, err := toUpload.caller(ctx)
	if err != nil {
		return nil, err
	}
	file, err := s.uploadPath(caller.User, req.Digest)
	if err != nil {
		return nil, err
	}
	if _, err = s.shared.Stat(ctx, file); errors.Is(err, fs.ErrNotExist) {
		return &heddlev1.HasFileResponse{}, nil
	}
	s.touched.Store(file, time.Now())
	return &heddlev1.HasFileResponse{Present: true}, storageFailure(err)
}

// UploadFile stores a file under its digest, which is known only at its end.
func (s *Server) UploadFile(stream grpc.ClientStreamingServer[heddlev1.Chunk, heddlev1.FileDigest]) error {
	ctx, done := s.whileAllowed(stream.Context())
	defer done()
	caller, err := toUpload.caller(ctx)
	if err != nil {
		return err
	}
	spool, err := os.CreateTemp(s.opts.DataDir, ".upload")
	if err != nil {
		return storageFailure(err)
	}
	defer spool.Close()
	os.Remove(spool.Name())
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(spool, hash), io.LimitReader(&streamReader[*heddlev1.Chunk]{ctx: ctx, recv: stream.Recv}, int64(s.opts.MaxUpload)+1))
	if err != nil {
		return storageFailure(err)
	}
	if size > int64(s.opts.MaxUpload) {
		return status.Errorf(codes.InvalidArgument, "the file is larger than %s, which is max_upload: ship it by its URL instead", s.opts.MaxUpload)
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	file, err := s.uploadPath(caller.User, digest)
	if err == nil {
		err = storage.WriteFile(ctx, s.shared, file, io.NewSectionReader(spool, 0, size))
	}
	if err != nil {
		return storageFailure(err)
	}
	return stream.SendAndClose(&heddlev1.FileDigest{Digest: digest})
}

// Download sends an uploaded file to a node.
func (s *Server) Download(req *heddlev1.DownloadRequest, stream grpc.ServerStreamingServer[heddlev1.Chunk]) error {
	if _, err := s.callingNode(stream.Context()); err != nil {
		return err
	}
	file, err := s.uploadPath(req.User, req.Digest)
	if err != nil {
		return err
	}
	content, err := s.shared.Open(stream.Context(), file, 0, -1)
	if errors.Is(err, fs.ErrNotExist) {
		return status.Errorf(codes.NotFound, "%s has uploaded no file with the digest %s", req.User, req.Digest)
	} else if err != nil {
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
		message, err := r.recv()
		if r.ctx.Err() != nil {
			return 0, ended(r.ctx)
		}
		if err != nil {
			return 0, err
		}
		r.rest = message.GetData()
	}
	n := copy(buffer, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
