package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/storage/access"
)

const (
	// inlineBytes is the size up to which a file travels inside the launch spec.
	inlineBytes = 32 << 10
	// inlineBudget is how much one client ships that way, so that many small files do not overfill a spec.
	inlineBudget = 256 << 10
	chunkBytes   = 1 << 20
)

// Ship makes a local file available to containers under its base name. A small
// file travels with the launch spec; any other is uploaded, unless the cluster
// has it already. A URL is left for the nodes to fetch: see StorageSecrets.
// The caller may then change Name or set Archive.
func (c *Client) Ship(ctx context.Context, path string) (*heddlev1.ShippedFile, error) {
	if strings.Contains(path, "://") {
		return shipURL(ctx, path)
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot ship %s: %w", path, errors.Unwrap(err))
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot ship %s: it is not a regular file; pack a directory into a tar or zip archive", path)
	}
	shipped := &heddlev1.ShippedFile{Name: filepath.Base(path), Executable: info.Mode()&0o111 != 0}
	if info.Size() <= inlineBytes && c.inlined.Add(info.Size()) <= inlineBudget {
		source := &heddlev1.ShippedFile_Content{}
		source.Content, err = os.ReadFile(path)
		shipped.Source = source
	} else {
		source := &heddlev1.ShippedFile_Digest{}
		source.Digest, err = c.uploadOnce(ctx, path)
		shipped.Source = source
	}
	if err != nil {
		return nil, fmt.Errorf("cannot ship %s: %w", path, err)
	}
	return shipped, nil
}

// shipURL pins a file's size and time where it can, so that a wrong URL fails
// before anything is submitted, and every container gets the same file.
func shipURL(ctx context.Context, url string) (*heddlev1.ShippedFile, error) {
	location, err := access.Parse(url)
	if err == nil {
		location, err = location.WithServer()
	}
	if err != nil {
		return nil, err
	}
	shipped := &heddlev1.ShippedFile{Name: filepath.Base(location.Path), Source: &heddlev1.ShippedFile_Url{Url: location.String()}}
	// Only the nodes may have a file:// URL.
	if location.Scheme != "file" && access.Backends.Describe != nil {
		size, modified, err := access.Backends.Describe(ctx, url)
		if err != nil {
			return nil, fmt.Errorf("cannot ship a file: %w", err)
		}
		shipped.SizeBytes, shipped.ModifiedAtMs = size, max(modified.UnixMilli(), 0)
	}
	return shipped, nil
}

// StorageSecrets returns what to add to a launch spec's secrets, so that its
// files, and any other locations on HDFS or S3, are reached with the caller's credentials.
// AWS keys that must be fetched, such as a role's, need package remote.
func StorageSecrets(files []*heddlev1.ShippedFile, locations ...string) (map[string][]byte, error) {
	locations = slices.Clone(locations)
	for _, file := range files {
		if file.GetUrl() != "" {
			locations = append(locations, file.GetUrl())
		}
	}
	return access.Secrets(locations...)
}

func (c *Client) uploadOnce(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return "", err
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	return digest, c.retry(ctx, writePatience, func() error {
		known, err := c.HasFile(ctx, &heddlev1.FileDigest{Digest: digest})
		if err != nil || known.Present {
			return err
		}
		stored, err := c.upload(ctx, io.NewSectionReader(file, 0, size))
		if err == nil && stored.Digest != digest {
			return errors.New("it changed while it was read")
		}
		return err
	})
}

func (c *Client) upload(ctx context.Context, content io.Reader) (*heddlev1.FileDigest, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.UploadFile(ctx)
	for err == nil {
		data := make([]byte, chunkBytes)
		var n int
		if n, err = content.Read(data); n > 0 {
			err = stream.Send(&heddlev1.Chunk{Data: data[:n]})
		}
	}
	// Send also reports a refusal as EOF, and the reply then has the reason.
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream.CloseAndRecv()
}
