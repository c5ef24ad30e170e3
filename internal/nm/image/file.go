package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"heddle/api/heddlev1"
	"heddle/internal/nm/localize"
	"heddle/internal/registry"
)

// fileSource is a tar from docker save, or of an OCI layout. It is fetched only if a layer is missing.
type fileSource struct {
	cache *localize.Cache
	owner localize.Owner
	file  localize.Located
	url   string
	// fetching lasts as long as the container's fetch, and keeps the unpacked tar in the cache.
	fetching context.Context
}

func openFile(ctx context.Context, cache *localize.Cache, owner localize.Owner, file *heddlev1.ShippedFile) (source, error) {
	located, err := cache.Locate(ctx, owner, file)
	return &fileSource{cache: cache, owner: owner, file: located, url: file.GetUrl(), fetching: ctx}, err
}

// origin is the same for all files: the node itself has seen each layer's content.
func (s *fileSource) origin() string { return "" }

func (s *fileSource) digest(ctx context.Context, pins Pins) (string, error) {
	now := s.file.Identity()
	if s.url == "" {
		return now, nil
	}
	first, err := pins.Pin(ctx, s.url, func() (string, error) { return now, nil })
	if err == nil && first != now {
		err = errors.New("the file is not the one that the application's first container had")
	}
	return now, err
}

// within calls work on the tar's content. Files that work has opened stay readable.
func (s *fileSource) within(ctx context.Context, work func(files fs.FS) error) error {
	held, err := s.cache.Hold(ctx, fmt.Sprintf("image file %q %s", s.owner.User, s.file.Identity()), s.owner.Uses, s.file.Unpack)
	if err != nil {
		return err
	}
	defer func() { context.AfterFunc(s.fetching, func() { s.cache.Release(held.Name) }) }()
	// The tar's links may point anywhere, and a Root follows none that leads out.
	root, err := os.OpenRoot(held.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root.FS())
}

func (s *fileSource) open(ctx context.Context, l layer) (content io.ReadCloser, err error) {
	err = s.within(ctx, func(files fs.FS) (err error) {
		content, err = files.Open(l.Path)
		return err
	})
	return content, err
}

func (s *fileSource) describe(ctx context.Context, _ string) (described *description, err error) {
	err = s.within(ctx, func(files fs.FS) error {
		listed, err := readContents(files)
		if err != nil {
			return err
		}
		if err := checkLayerCount(len(listed.Layers)); err != nil {
			return err
		}
		layers := make([]layer, len(listed.Layers))
		for i, name := range listed.Layers {
			if layers[i], err = measureLayer(files, path.Clean(name)); err != nil {
				return err
			}
		}
		configuration, err := openPart(files, listed.Config)
		if err != nil {
			return err
		}
		defer configuration.Close()
		described, err = describeWith(configuration, layers)
		return err
	})
	return described, err
}

func openPart(files fs.FS, name string) (fs.File, error) {
	part, err := files.Open(path.Clean(name))
	if err != nil {
		return nil, fmt.Errorf("the file lacks its part %.200q", name)
	}
	return part, nil
}

func measureLayer(files fs.FS, name string) (layer, error) {
	content, err := openPart(files, name)
	if err != nil {
		return layer{}, err
	}
	defer content.Close()
	digest, _, err := v1.SHA256(content)
	return layer{Digest: digest, Path: name}, err
}

// contents names the parts of one image, as docker save's manifest.json does.
type contents struct {
	Config string
	Layers []string
}

func readContents(files fs.FS) (contents, error) {
	if _, err := fs.Stat(files, "index.json"); err == nil {
		return readLayout(files, "index.json", 0)
	}
	if _, err := fs.Stat(files, "manifest.json"); err != nil {
		return contents{}, errors.New("it has neither index.json nor manifest.json: make it with docker save, not docker export")
	}
	var saved []contents
	if err := readDocument(files, "manifest.json", &saved); err != nil {
		return contents{}, err
	}
	if len(saved) != 1 {
		return contents{}, notOneImage(len(saved))
	}
	return saved[0], nil
}

func notOneImage(count int) error {
	return fmt.Errorf("it holds %d images for %s: save exactly one", count, registry.Platform())
}

// readLayout goes down from an OCI index to this platform's manifest.
func readLayout(files fs.FS, name string, depth int) (contents, error) {
	const maxDepth = 4
	var document struct {
		Manifests, Layers []v1.Descriptor
		Config            *v1.Descriptor
	}
	if err := readDocument(files, name, &document); err != nil {
		return contents{}, err
	}
	if document.Config != nil {
		listed := contents{Config: blobPath(*document.Config)}
		for _, l := range document.Layers {
			listed.Layers = append(listed.Layers, blobPath(l))
		}
		return listed, nil
	}
	var fitting []string
	for _, child := range document.Manifests {
		_, absent := fs.Stat(files, blobPath(child))
		if absent == nil && (child.Platform == nil || child.Platform.Satisfies(registry.Platform())) {
			fitting = append(fitting, blobPath(child))
		}
	}
	// One image is listed once for each of its tags.
	if fitting = slices.Compact(slices.Sorted(slices.Values(fitting))); len(fitting) != 1 || depth == maxDepth {
		return contents{}, notOneImage(len(fitting))
	}
	return readLayout(files, fitting[0], depth+1)
}

func blobPath(blob v1.Descriptor) string {
	return path.Join("blobs", blob.Digest.Algorithm, blob.Digest.Hex)
}

func readDocument(files fs.FS, name string, document any) error {
	file, err := openPart(files, name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxDocumentBytes)).Decode(document); err != nil {
		return fmt.Errorf("read its %s: %w", name, err)
	}
	return nil
}
