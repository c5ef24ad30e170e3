package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// s3 is one bucket. A directory is a prefix that some key has, or an empty object whose key ends in a slash.
type s3 struct {
	core      *minio.Core
	transport *http.Transport
	bucket    string
	anonymous bool
}

func openS3(a *s3Access, bucket string) (FS, error) {
	endpoint, err := url.Parse(cmp.Or(a.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the S3 endpoint (AWS_ENDPOINT_URL) must look like https://HOST or http://HOST:PORT")
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.DialContext = newDialer().DialContext
	if a.direct {
		transport.Proxy = nil
	}
	core, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:  cmp.Or(a.source, credentials.NewStaticV4(a.KeyID, a.Key, a.SessionToken)),
		Secure: secure, Transport: transport, Region: a.Region, MaxRetries: 6,
	})
	if err != nil {
		return nil, err
	}
	return &s3{core, transport, bucket, a.KeyID == ""}, nil
}

func keyOf(path string) string { return strings.TrimPrefix(path, "/") }

func prefixOf(dir string) string {
	if strings.HasSuffix(dir, "/") {
		return keyOf(dir)
	}
	return keyOf(dir) + "/"
}

func (s *s3) URL(path string) string                          { return "s3://" + s.bucket + path }
func (s *s3) Blocks(context.Context, string) ([]Block, error) { return nil, nil }

// Private changes nothing: the bucket's policy decides who reads.
func (s *s3) Private() FS { return s }

func (s *s3) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// fail names the path, and turns the server's codes into the errors that callers test for.
func (s *s3) fail(op, path string, err error) error {
	if err == nil {
		return nil
	}
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchBucket:
		err = fmt.Errorf("there is no bucket %q", s.bucket)
	case response.StatusCode == http.StatusNotFound:
		err = fs.ErrNotExist
	case response.StatusCode == http.StatusPreconditionFailed:
		err = fs.ErrExist
	case response.StatusCode == http.StatusForbidden && s.anonymous:
		err = fmt.Errorf("%w: no S3 keys were found in the environment or in ~/.aws", fs.ErrPermission)
	case response.StatusCode == http.StatusForbidden:
		// The server's message may repeat the key's ID.
		err = fmt.Errorf("%w (%s)", fs.ErrPermission, response.Code)
	}
	return &fs.PathError{Op: op, Path: s.URL(path), Err: err}
}

func (s *s3) Stat(ctx context.Context, path string) (Entry, error) {
	if !strings.HasSuffix(path, "/") {
		info, err := s.core.StatObject(ctx, s.bucket, keyOf(path), minio.StatObjectOptions{})
		// Some servers answer for a directory as if it were an empty object.
		if err == nil && info.Size > 0 {
			return Entry{Path: path, Size: info.Size, ModTime: info.LastModified, Version: info.ETag}, nil
		} else if err == nil {
			return s.statEmpty(ctx, Entry{Path: path, ModTime: info.LastModified}, true)
		} else if err = s.fail("stat", path, err); !errors.Is(err, fs.ErrNotExist) {
			return Entry{}, err
		}
	}
	return s.statEmpty(ctx, Entry{Path: path, IsDir: true}, path == "/")
}

// statEmpty decides whether a path without content of its own is a directory.
func (s *s3) statEmpty(ctx context.Context, entry Entry, exists bool) (Entry, error) {
	for object := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefixOf(entry.Path), MaxKeys: 1}) {
		return Entry{Path: entry.Path, IsDir: true}, s.fail("stat", entry.Path, object.Err)
	}
	if ctx.Err() != nil || !exists {
		return Entry{}, s.fail("stat", entry.Path, cmp.Or(ctx.Err(), fs.ErrNotExist))
	}
	return entry, nil
}

func (s *s3) List(ctx context.Context, dir string) ([]Entry, error) {
	var entries []Entry
	exists := dir == "/"
	for object := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefixOf(dir)}) {
		if object.Err != nil {
			return nil, s.fail("list", dir, object.Err)
		}
		exists = true
		if path := "/" + object.Key; object.Size > 0 || !strings.HasSuffix(path, "/") {
			entries = append(entries, Entry{Path: path, Size: object.Size, ModTime: object.LastModified, Version: object.ETag})
		} else if object.Key != prefixOf(dir) {
			entries = append(entries, Entry{Path: dirPath(path), IsDir: true})
		}
	}
	// A cancelled listing just stops, and must not pass for a whole one.
	if ctx.Err() != nil || !exists {
		return nil, s.fail("list", dir, cmp.Or(ctx.Err(), fs.ErrNotExist))
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

func (s *s3) Open(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return s.OpenVersion(ctx, path, "", offset, length)
}

func (s *s3) OpenVersion(ctx context.Context, path, version string, offset, length int64) (io.ReadCloser, error) {
	r := &s3Reader{ctx: ctx, s3: s, path: path, etag: version, offset: offset, end: -1}
	if length >= 0 {
		r.end = offset + max(length, 1)
	}
	if err := r.request(); err != nil {
		return nil, err
	}
	return limit(r, length), nil
}

// s3Reader goes on where a connection broke, as servers drop those of slow readers.
type s3Reader struct {
	ctx         context.Context
	s3          *s3
	path, etag  string
	offset, end int64
	body        io.ReadCloser
	progressed  bool
}

func (r *s3Reader) request() error {
	var options minio.GetObjectOptions
	if r.end >= 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", r.offset, r.end-1))
	} else if r.offset > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	body, info, _, err := r.s3.core.GetObject(r.ctx, r.s3.bucket, keyOf(r.path), options)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		body = http.NoBody
		info, err = r.s3.core.StatObject(r.ctx, r.s3.bucket, keyOf(r.path), minio.StatObjectOptions{})
	}
	if err == nil && r.etag != "" && r.etag != info.ETag {
		body.Close()
		err = ErrChanged
	}
	if err == nil {
		r.body, r.etag, r.progressed = body, info.ETag, false
	}
	return changedIfMissing(r.s3.fail("open", r.path, err), r.s3.URL(r.path), r.etag)
}

func (r *s3Reader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.offset += int64(n)
	r.progressed = r.progressed || n > 0
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	if !r.progressed || r.ctx.Err() != nil {
		return n, r.s3.fail("read", r.path, err)
	}
	r.body.Close()
	return n, r.request()
}

func (r *s3Reader) Close() error { return r.body.Close() }

func (s *s3) Mkdir(ctx context.Context, dir string) error {
	if _, err := s.Stat(ctx, dir); err == nil {
		return s.fail("mkdir", dir, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Of two callers at once, the condition lets only one succeed.
	options := minio.PutObjectOptions{DisableContentSha256: true}
	options.SetMatchETagExcept("*")
	_, err := s.core.PutObject(ctx, s.bucket, prefixOf(dir), http.NoBody, 0, "", "", options)
	return s.fail("mkdir", dir, err)
}

func (s *s3) RemoveAll(ctx context.Context, path string) error {
	prefix := prefixOf(path)
	keys := map[string]bool{keyOf(path): true}
	for object := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return s.fail("remove", path, object.Err)
		}
		// Some servers have real directories, which they do not list. Those go too, after their children.
		for key := object.Key; len(key) >= max(len(prefix), 1) && !keys[key]; key = key[:strings.LastIndexByte(key[:len(key)-1], '/')+1] {
			keys[key] = true
		}
	}
	var objects []minio.ObjectInfo
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(keys))) {
		if key != "" {
			objects = append(objects, minio.ObjectInfo{Key: key})
		}
	}
	results, err := s.core.RemoveObjectsWithIter(ctx, s.bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
	if err == nil {
		for result := range results {
			err = cmp.Or(err, result.Err)
		}
	}
	return s.fail("remove", path, cmp.Or(err, ctx.Err()))
}
