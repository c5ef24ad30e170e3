package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
)

func (s *s3) Open(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return s.OpenVersion(ctx, path, "", offset, length)
}

func (s *s3) OpenVersion(ctx context.Context, path, version string, offset, length int64) (io.ReadCloser, error) {
	r := &s3Reader{ctx: ctx, s3: s, path: path, etag: version, offset: offset, end: -1}
	if length >= 0 {
		r.end = offset + max(length, 1)
	}
	if err := s.call(ctx, "open", path, r.request); err != nil {
		return nil, changedIfMissing(err, s.URL(path), version)
	}
	return limit(r, length), nil
}

// s3Reader goes on, in the same version, where a connection broke. Servers drop those of slow readers.
type s3Reader struct {
	ctx         context.Context
	s3          *s3
	path, etag  string
	offset, end int64
	body        io.ReadCloser
}

func (r *s3Reader) request(core *minio.Core) error {
	var options minio.GetObjectOptions
	if r.end >= 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", r.offset, r.end-1))
	} else if r.offset > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	body, info, _, err := core.GetObject(r.ctx, r.s3.bucket, keyOf(r.path), options)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		body = http.NoBody
		info, err = core.StatObject(r.ctx, r.s3.bucket, keyOf(r.path), minio.StatObjectOptions{})
	}
	if err != nil {
		return err
	}
	if r.etag != "" && r.etag != info.ETag {
		body.Close()
		return ErrChanged
	}
	r.body, r.etag = body, info.ETag
	return nil
}

func (r *s3Reader) Read(p []byte) (n int, err error) {
	var end error
	err = r.s3.call(r.ctx, "read", r.path, func(core *minio.Core) (err error) {
		if r.body == nil {
			if err := r.request(core); err != nil {
				return err
			}
		}
		n, err = r.body.Read(p)
		r.offset += int64(n)
		if err == nil || errors.Is(err, io.EOF) {
			end = err
			return nil
		}
		if r.Close(); n > 0 {
			return nil
		}
		return outage{err}
	})
	if err != nil {
		return n, changedIfMissing(err, r.s3.URL(r.path), r.etag)
	}
	return n, end
}

func (r *s3Reader) Close() (err error) {
	if r.body != nil {
		r.body, err = nil, r.body.Close()
	}
	return err
}
