// Package image runs containers inside OCI images.
//
// Fetch unpacks an image's layers into the node's cache, and Runtime.Prepare
// writes a bundle. The node then starts the bundle's command as it starts any
// container, only as root. That command (Run) stacks the layers in a mount
// namespace of its own and calls runc, which starts Init as the user's account.
//
// No mount is ever visible on the host, and runc is kept from making cgroups.
// So limits, logs, signals, adoption and clean-up are those of a plain container.
package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"heddle/internal/nm/localize"
	"heddle/internal/registry"
	"heddle/internal/retry"
)

const (
	// formatVersion is part of each key in the cache, so entries of another version are never read.
	formatVersion = 1
	// maxLayers keeps overlayfs's options within a page. Docker's limit is 127.
	maxLayers        = 200
	maxDocumentBytes = 4 << 20 // a manifest, an index or a configuration
	parallelLayers   = 4
	// layerTries is how often a download that breaks off is begun.
	layerTries = 3
)

// Image is an image that is unpacked in the cache.
type Image struct {
	// Digest is that of the manifest or index, or stands for the content of a file.
	Digest string
	Env    []string
	// Layers are directories, the lowest first.
	Layers []string
}

// Pins gives all the containers of one application the same version of an image.
type Pins interface {
	// Pin returns the digest that the application has for a reference. The first to ask anywhere calls resolve.
	Pin(ctx context.Context, reference string, resolve func() (string, error)) (string, error)
}

// source is a registry or a file.
type source interface {
	// digest names the version that the application uses.
	digest(ctx context.Context, pins Pins) (string, error)
	// describe fails unless the user may read every layer, since the cache may have those from someone else.
	describe(ctx context.Context, digest string) (*description, error)
	open(ctx context.Context, l layer) (io.ReadCloser, error)
	// origin is who vouches for a user's right to a layer. Layers are shared only within one.
	origin() string
}

// description is cached for each user, as the proof that this user has been able to read the image.
type description struct {
	Env    []string `json:"env"`
	Layers []layer  `json:"layers"`
}

type layer struct {
	// Digest is of the layer as it is stored, and DiffID of its plain tar.
	Digest v1.Hash `json:"digest"`
	DiffID v1.Hash `json:"diff_id"`
	// Path is where an image file has it.
	Path string `json:"path,omitempty"`
}

// fetch is one container's request for an image.
type fetch struct {
	cache *localize.Cache
	owner localize.Owner
	from  source
}

// Fetch returns an image, and the cache entries to release when its container is gone, also on failure.
func Fetch(ctx context.Context, cache *localize.Cache, owner localize.Owner, wanted *Request, pins Pins) (image *Image, held []string, err error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	f := &fetch{cache: cache, owner: owner}
	if wanted.File != nil {
		f.from, err = openFile(ctx, cache, owner, wanted.File)
	} else {
		f.from, err = openRegistry(cache, owner, wanted)
	}
	if err == nil {
		image, held, err = f.image(ctx, pins)
	}
	if err != nil {
		return nil, held, fmt.Errorf("cannot fetch the image %s: %w", wanted.Reference, err)
	}
	return image, held, nil
}

func (f *fetch) image(ctx context.Context, pins Pins) (*Image, []string, error) {
	digest, err := f.from.digest(ctx, pins)
	if err != nil {
		return nil, nil, err
	}
	described, entry, err := f.description(ctx, digest)
	if err != nil {
		return nil, nil, err
	}
	image := &Image{Digest: digest, Env: described.Env, Layers: make([]string, len(described.Layers))}
	held := make([]string, len(described.Layers))
	unpacker := f.cache.Layers()
	pulls, ctx := errgroup.WithContext(ctx)
	pulls.SetLimit(parallelLayers)
	for i, l := range described.Layers {
		pulls.Go(func() error {
			unpacked, err := f.layer(ctx, l, unpacker)
			if held[i], image.Layers[i] = unpacked.Name, unpacked.Path; err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(held), err)
			}
			return nil
		})
	}
	err = pulls.Wait()
	return image, append(slices.DeleteFunc(held, func(name string) bool { return name == "" }), entry), err
}

func (f *fetch) description(ctx context.Context, digest string) (described *description, entry string, err error) {
	key := fmt.Sprintf("image %d %q %q %s", formatVersion, f.owner.User, f.from.origin(), digest)
	held, err := f.cache.Hold(ctx, key, nil, func(ctx context.Context, path string) error {
		described, err := f.from.describe(ctx, digest)
		if err != nil {
			return err
		}
		return writeJSON(path, described)
	})
	if err != nil {
		return nil, "", err
	}
	if err := readJSON(held.Path, &described); err != nil {
		f.cache.Release(held.Name)
		return nil, "", err
	}
	return described, held.Name, nil
}

func (f *fetch) layer(ctx context.Context, l layer, unpacker localize.Layers) (held localize.Held, err error) {
	tries := 0
	brokeOff := func(err error) bool {
		_, is := errors.AsType[*downloadError](err)
		return is && tries < layerTries
	}
	err = retry.Policy{First: 200 * time.Millisecond, Max: time.Second}.Do(ctx, brokeOff, func() (err error) {
		tries++
		key := fmt.Sprintf("layer %d %q %s", formatVersion, f.from.origin(), l.Digest)
		held, err = f.cache.Hold(ctx, key, f.owner.Uses, func(ctx context.Context, dir string) error { return f.unpack(ctx, l, unpacker, dir) })
		return err
	})
	return held, err
}

func (f *fetch) unpack(ctx context.Context, l layer, unpacker localize.Layers, dir string) error {
	content, err := f.from.open(ctx, l)
	if err != nil {
		return err
	}
	defer content.Close()
	sum, watched := sha256.New(), &watchedReader{Reader: content}
	stored := io.TeeReader(watched, sum)
	diffID, err := unpacker.Unpack(ctx, stored, dir)
	if err == nil {
		// A compressed stream may be padded. More than that, and the digest differs.
		_, err = io.Copy(io.Discard, io.LimitReader(stored, maxDocumentBytes))
	}
	switch {
	case watched.err != nil:
		return &downloadError{watched.err}
	case err != nil:
		return err
	case fmt.Sprintf("sha256:%x", sum.Sum(nil)) != l.Digest.String() || diffID != l.DiffID.String():
		return errors.New("it is damaged: its content does not match its digest")
	}
	return nil
}

// watchedReader keeps a failure to read apart from what a decompressor makes of it.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

type downloadError struct{ cause error }

func (e *downloadError) Error() string { return "the download failed: " + e.cause.Error() }

// describeWith completes the description of an image's layers from its configuration.
func describeWith(configuration io.Reader, layers []layer) (*description, error) {
	config, err := v1.ParseConfigFile(io.LimitReader(configuration, maxDocumentBytes))
	here := registry.Platform()
	switch {
	case err != nil:
		return nil, fmt.Errorf("read its configuration: %w", err)
	case len(layers) == 0 || len(layers) != len(config.RootFS.DiffIDs):
		return nil, errors.New("it is not a container image: it has no layers, or not those that its configuration lists")
	case config.OS != here.OS || config.Architecture != here.Architecture:
		return nil, fmt.Errorf("it is built for %s/%s, and this node is %s", config.OS, config.Architecture, here)
	}
	for i := range layers {
		layers[i].DiffID = config.RootFS.DiffIDs[i]
	}
	return &description{Env: config.Config.Env, Layers: layers}, nil
}

func checkLayerCount(count int) error {
	if count > maxLayers {
		return fmt.Errorf("it has %d layers, and the limit is %d", count, maxLayers)
	}
	return nil
}

func writeJSON(path string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

func readJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}
