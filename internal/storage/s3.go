package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
)

// s3 is one bucket. A directory is a prefix that some key has, or an empty object whose key ends in a slash.
// A path is its key, after a slash. One that ends in a slash names only the directory, except to Open.
type s3 struct{ *s3Server }

func keyOf(path string) string { return strings.TrimPrefix(path, "/") }

func prefixOf(dir string) string {
	if strings.HasSuffix(dir, "/") {
		return keyOf(dir)
	}
	return keyOf(dir) + "/"
}

func (s *s3) Blocks(context.Context, string) ([]Block, error) { return nil, nil }

// Private changes nothing: the bucket's policy decides who reads.
func (s *s3) Private() FS { return s }

func (s *s3) head(ctx context.Context, path string) (info minio.ObjectInfo, err error) {
	err = s.call(ctx, "stat", path, func(core *minio.Core) (err error) {
		info, err = core.StatObject(ctx, s.bucket, keyOf(path), minio.StatObjectOptions{})
		return err
	})
	return info, err
}

// objects lists what is beneath dir. With MaxKeys, it stops at that many.
func (s *s3) objects(ctx context.Context, op, dir string, options minio.ListObjectsOptions) (objects []minio.ObjectInfo, err error) {
	options.Prefix = prefixOf(dir)
	err = s.call(ctx, op, dir, func(core *minio.Core) error {
		objects = nil
		for object := range core.ListObjectsIter(ctx, s.bucket, options) {
			if objects = append(objects, object); object.Err != nil || len(objects) == options.MaxKeys {
				return object.Err
			}
		}
		// A cancelled listing just stops, and must not pass for a whole one.
		return ctx.Err()
	})
	return objects, err
}

func (s *s3) Stat(ctx context.Context, path string) (Entry, error) {
	var file Entry
	if !strings.HasSuffix(path, "/") {
		info, err := s.head(ctx, path)
		if err == nil {
			file = Entry{Path: path, Size: info.Size, ModTime: info.LastModified, Version: info.ETag}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return Entry{}, err
		}
		// Some servers answer for a directory as if it were an empty object.
		if file.Size > 0 {
			return file, nil
		}
	}
	switch beneath, err := s.objects(ctx, "stat", path, minio.ListObjectsOptions{MaxKeys: 1}); {
	case err != nil:
		return Entry{}, err
	case len(beneath) > 0 || path == "/":
		return Entry{Path: path, IsDir: true}, nil
	case file.Path == "":
		return Entry{}, s.fail("stat", path, fs.ErrNotExist)
	}
	return file, nil
}

func (s *s3) List(ctx context.Context, dir string) (entries []Entry, err error) {
	objects, err := s.objects(ctx, "list", dir, minio.ListObjectsOptions{})
	if err != nil {
		return nil, err
	} else if len(objects) == 0 && dir != "/" {
		return nil, s.fail("list", dir, fs.ErrNotExist)
	}
	for _, object := range objects {
		if path := "/" + object.Key; object.Size > 0 || !strings.HasSuffix(path, "/") {
			entries = append(entries, Entry{Path: path, Size: object.Size, ModTime: object.LastModified, Version: object.ETag})
		} else if object.Key != prefixOf(dir) {
			entries = append(entries, Entry{Path: dirPath(path), IsDir: true})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

// makerKey is the metadata by which Mkdir knows its own marker.
const makerKey = "Heddle-Maker"

func (s *s3) Mkdir(ctx context.Context, dir string) error {
	if _, err := s.Stat(ctx, dir); err == nil {
		return s.fail("mkdir", dir, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Of two callers at once, the condition lets only one succeed.
	maker, tries := rand.Text(), 0
	options := minio.PutObjectOptions{DisableContentSha256: true, UserMetadata: map[string]string{makerKey: maker}}
	options.SetMatchETagExcept("*")
	err := s.call(ctx, "mkdir", dir, func(core *minio.Core) error {
		tries++
		_, err := core.PutObject(ctx, s.bucket, prefixOf(dir), http.NoBody, 0, "", "", options)
		return err
	})
	if errors.Is(err, fs.ErrExist) && tries > 1 {
		// A try whose answer was lost may have made it. Some servers keep no metadata for a directory.
		if marker, err := s.head(ctx, "/"+prefixOf(dir)); err != nil || cmp.Or(marker.UserMetadata[makerKey], maker) == maker {
			return err
		}
	}
	return err
}

func (s *s3) RemoveAll(ctx context.Context, path string) error {
	beneath, err := s.objects(ctx, "remove", path, minio.ListObjectsOptions{Recursive: true})
	if err != nil {
		return err
	}
	prefix, keys := prefixOf(path), map[string]bool{}
	for _, object := range beneath {
		// Some servers have real directories, which they do not list. Those go too, after their children.
		for key := object.Key; len(key) >= max(len(prefix), 1) && !keys[key]; key = key[:strings.LastIndexByte(key[:len(key)-1], '/')+1] {
			keys[key] = true
		}
	}
	keys[keyOf(path)] = true
	delete(keys, "")
	var objects []minio.ObjectInfo
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(keys))) {
		objects = append(objects, minio.ObjectInfo{Key: key})
	}
	return s.call(ctx, "remove", path, func(core *minio.Core) error {
		results, err := core.RemoveObjectsWithIter(ctx, s.bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
		if err == nil {
			for result := range results {
				err = cmp.Or(err, result.Err)
			}
		}
		return cmp.Or(err, ctx.Err())
	})
}
