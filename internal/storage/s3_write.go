package storage

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

// partBytes is the size of a part. It rises every thousand parts, so that the 10,000 allowed hold 429 GiB.
func partBytes(sent int) int { return (8 << 20) * (1 + sent/1000) }

// s3Writer fills one part while the one before it is sent.
type s3Writer struct {
	ctx            context.Context
	s3             *s3
	path, uploadID string
	filling, spare []byte
	sending        errgroup.Group
	parts          int
	size           int64
	staged         bool
}

func (s *s3) Create(ctx context.Context, path string) (Writer, error) {
	var id string
	err := s.call(ctx, "create", path, func(core *minio.Core) (err error) {
		id, err = core.NewMultipartUpload(ctx, s.bucket, keyOf(path), minio.PutObjectOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return &s3Writer{ctx: ctx, s3: s, path: path, uploadID: id}, nil
}

// put stores a small file in one request. An upload whose start lost its answer would be left behind, unknown to anyone.
func (s *s3) put(ctx context.Context, path string, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return s.call(ctx, "write", path, func(core *minio.Core) error {
		options := minio.PutObjectOptions{DisableContentSha256: true}
		_, err := core.PutObject(ctx, s.bucket, keyOf(path), bytes.NewReader(data), int64(len(data)), checksum(data), "", options)
		return err
	})
}

func checksum(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (w *s3Writer) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := min(len(p)-written, partBytes(w.parts)-len(w.filling))
		w.filling = append(w.filling, p[written:written+n]...)
		if written += n; len(w.filling) == partBytes(w.parts) {
			err = w.sendPart()
		}
	}
	return written, err
}

func (w *s3Writer) sendPart() error {
	if err := w.sending.Wait(); err != nil {
		return err
	}
	w.parts++
	data, number := w.filling, w.parts
	w.filling, w.spare, w.size = w.spare[:0], data, w.size+int64(len(data))
	w.sending.Go(func() error {
		options := minio.PutObjectPartOptions{Md5Base64: checksum(data), DisableContentSha256: true}
		return w.s3.call(w.ctx, "write", w.path, func(core *minio.Core) error {
			_, err := core.PutObjectPart(w.ctx, w.s3.bucket, keyOf(w.path), w.uploadID, number, bytes.NewReader(data), int64(len(data)), options)
			return err
		})
	})
	return nil
}

func (w *s3Writer) Stage() (Staged, error) {
	var err error
	if len(w.filling) > 0 || w.parts == 0 {
		err = w.sendPart()
	}
	if err = cmp.Or(err, w.sending.Wait()); err != nil {
		return Staged{}, err
	}
	w.staged = true
	return Staged{Path: w.path, Handle: w.uploadID, Size: w.size}, nil
}

func (w *s3Writer) Abort() {
	if w.staged {
		return
	}
	_ = w.sending.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), 10*time.Second)
	defer cancel()
	// What this leaves behind, Discard finds.
	_ = w.s3.abortUpload(ctx, w.path, w.uploadID)
}

func (s *s3) Publish(ctx context.Context, staged Staged) error {
	err := s.call(ctx, "publish", staged.Path, func(core *minio.Core) error {
		parts, err := s.stagedParts(ctx, core, staged)
		if err == nil {
			_, err = core.CompleteMultipartUpload(ctx, s.bucket, keyOf(staged.Path), staged.Handle, parts, minio.PutObjectOptions{})
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return checkPublished(ctx, s, staged)
	}
	return err
}

func (s *s3) stagedParts(ctx context.Context, core *minio.Core, staged Staged) (parts []minio.CompletePart, err error) {
	var size int64
	for page := (minio.ListObjectPartsResult{IsTruncated: true}); page.IsTruncated; {
		if page, err = core.ListObjectParts(ctx, s.bucket, keyOf(staged.Path), staged.Handle, page.NextPartNumberMarker, 1000); err != nil {
			return nil, err
		}
		for _, part := range page.ObjectParts {
			// Some servers list a part once for each time that it was sent.
			if len(parts) > 0 && parts[len(parts)-1].PartNumber == part.PartNumber {
				continue
			}
			parts = append(parts, minio.CompletePart{PartNumber: part.PartNumber, ETag: part.ETag})
			size += part.Size
		}
	}
	if len(parts) == 0 {
		return nil, fs.ErrNotExist
	}
	if size != staged.Size {
		return nil, fmt.Errorf("the server holds %d of the %d bytes that were written", size, staged.Size)
	}
	return parts, nil
}

func (s *s3) Discard(ctx context.Context, dir string) error {
	return s.abortUploads(ctx, dir, func(string) bool { return true })
}

func (s *s3) abortUploads(ctx context.Context, dir string, chosen func(key string) bool) error {
	var uploads []minio.ObjectMultipartInfo
	err := s.call(ctx, "discard", dir, func(core *minio.Core) (err error) {
		uploads = nil
		for upload := range core.ListIncompleteUploads(ctx, s.bucket, prefixOf(dir), true) {
			uploads, err = append(uploads, upload), cmp.Or(err, upload.Err)
		}
		return cmp.Or(err, ctx.Err())
	})
	for _, upload := range uploads {
		if err == nil && chosen(upload.Key) {
			err = s.abortUpload(ctx, "/"+upload.Key, upload.UploadID)
		}
	}
	return err
}

func (s *s3) abortUpload(ctx context.Context, path, id string) error {
	err := s.call(ctx, "discard", path, func(core *minio.Core) error { return core.AbortMultipartUpload(ctx, s.bucket, keyOf(path), id) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
