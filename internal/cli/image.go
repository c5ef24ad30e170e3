package cli

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/internal/registry"
)

// resolvePatience is how long a registry may keep a submission waiting.
const resolvePatience = 5 * time.Second

// imageFlag is --image.
type imageFlag struct{ reference string }

func (f *imageFlag) add(cmd *cobra.Command) {
	cmd.Flags().Func("image", "run inside the container image `REF`: a registry's, a file from docker save, or an OCI layout", func(text string) error {
		if f.reference = strings.TrimSpace(text); f.reference == "" {
			return errors.New("it names no image")
		}
		return nil
	})
}

// prepare returns the image for a launch spec, or nil if the flag was not given.
func (f *imageFlag) prepare(ctx context.Context, c *client.Client) (image *heddlev1.Image, err error) {
	switch {
	case f.reference == "":
		return nil, nil
	case namesFile(f.reference):
		image = &heddlev1.Image{Reference: f.reference}
		image.File, err = shipImage(ctx, c, f.reference)
	default:
		image, err = resolveImage(ctx, f.reference)
	}
	if err != nil {
		return nil, fmt.Errorf("the image %s: %w", f.reference, err)
	}
	return image, nil
}

// namesFile also goes by spelling, so that a mistyped file is not looked for in a registry.
func namesFile(reference string) bool {
	if info, err := os.Stat(reference); err == nil && info.Mode().IsRegular() || isLayout(reference) {
		return true
	}
	endsIn := func(suffix string) bool { return strings.HasSuffix(strings.ToLower(reference), suffix) }
	return strings.ContainsAny(reference[:1], "./") || strings.Contains(reference, "://") ||
		slices.ContainsFunc([]string{"/", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"}, endsIn)
}

func isLayout(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "index.json"))
	return err == nil
}

// resolveImage fixes a reference's digest, and adds the user's login.
func resolveImage(ctx context.Context, reference string) (*heddlev1.Image, error) {
	ref, err := registry.Parse(reference)
	if err != nil {
		return nil, err
	}
	image := &heddlev1.Image{Reference: reference}
	if image.Login, err = registry.OwnLogin(ctx, ref); err != nil {
		return nil, err
	}
	remote, err := registry.Open(ref, image.Login)
	if err != nil {
		return nil, err
	}
	asking, cancel := context.WithTimeout(ctx, resolvePatience)
	defer cancel()
	digest, err := remote.Resolve(asking)
	_, unreachable := errors.AsType[*registry.UnreachableError](err)
	switch {
	case unreachable || err != nil && asking.Err() != nil:
		// It may be on the cluster's network alone. The nodes then agree on a digest.
		return image, ctx.Err()
	case err != nil:
		return nil, err
	case ref.Digest() == "":
		image.Reference += "@" + digest
	}
	return image, nil
}

// shipImage ships a file, a URL, or an OCI layout's directory as a tar.
func shipImage(ctx context.Context, c *client.Client, path string) (*heddlev1.ShippedFile, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return c.Ship(ctx, path)
	}
	if !isLayout(path) {
		return nil, errors.New("the directory has no index.json, so it is not an OCI layout")
	}
	packed, err := os.CreateTemp("", "heddle-image")
	if err != nil {
		return nil, err
	}
	defer os.Remove(packed.Name())
	writer := tar.NewWriter(packed)
	if err := cmp.Or(writer.AddFS(os.DirFS(path)), writer.Close(), packed.Close()); err != nil {
		return nil, err
	}
	file, err := c.Ship(ctx, packed.Name())
	if err == nil {
		file.Name = "layout.tar"
	}
	return file, err
}
