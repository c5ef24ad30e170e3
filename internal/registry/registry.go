// Package registry reads container images from a registry, with one user's login.
// The client uses it to check a reference, and nodes to pull.
package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"heddle/api/heddlev1"
	"heddle/internal/version"
)

// Reference names an image in a registry.
type Reference struct{ parsed name.Reference }

// Parse reads a reference as docker does.
func Parse(text string) (Reference, error) {
	parsed, err := name.ParseReference(text)
	if err != nil || len(text) > 1024 {
		return Reference{}, fmt.Errorf("%.200q is not an image reference, which is [HOST/]NAME[:TAG][@DIGEST] with NAME in lower case", text)
	}
	return Reference{parsed}, nil
}

// String is the same however the reference was abbreviated.
func (r Reference) String() string { return r.parsed.Name() }

// Host returns the registry's host and port.
func (r Reference) Host() string { return r.parsed.Context().RegistryStr() }

// Digest is empty for a reference by tag.
func (r Reference) Digest() string {
	if pinned, is := r.parsed.(name.Digest); is {
		return pinned.DigestStr()
	}
	return ""
}

// Client reads from the repository of one reference.
type Client struct {
	ref       name.Reference
	anonymous bool
	puller    *remote.Puller
}

// Open makes no request yet. login may be nil.
func Open(ref Reference, login *heddlev1.RegistryLogin) (*Client, error) {
	auth := authn.Anonymous
	if login != nil {
		auth = authn.FromConfig(authn.AuthConfig{
			Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
		})
	}
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithTransport(sharedTransport()),
		remote.WithPlatform(Platform()), remote.WithUserAgent("heddle/"+version.Version))
	return &Client{ref: ref.parsed, anonymous: login == nil, puller: puller}, err
}

// Platform is what an image must be built for, to run on this host.
func Platform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// Resolve returns the digest that the reference stands for now.
func (c *Client) Resolve(ctx context.Context) (string, error) {
	found, err := c.puller.Head(ctx, c.ref)
	if err != nil {
		return "", c.explain(err)
	}
	return found.Digest.String(), nil
}

// Manifest returns the manifest with a digest, or this platform's if that is an index.
func (c *Client) Manifest(ctx context.Context, digest string) (*v1.Manifest, error) {
	found, err := c.puller.Get(ctx, c.ref.Context().Digest(digest))
	if err != nil {
		return nil, c.explain(err)
	}
	image, err := found.Image()
	if err != nil {
		return nil, c.explain(err)
	}
	return image.Manifest()
}

// Check succeeds if this login may read a blob of the repository.
func (c *Client) Check(ctx context.Context, digest v1.Hash) error {
	blob, err := c.puller.Layer(ctx, c.ref.Context().Digest(digest.String()))
	if err == nil {
		_, err = blob.Size()
	}
	return c.explain(err)
}

// Blob opens a blob of the repository. It never follows the other URLs that a manifest may give for one.
func (c *Client) Blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	blob, err := c.puller.Layer(ctx, c.ref.Context().Digest(digest.String()))
	if err != nil {
		return nil, c.explain(err)
	}
	content, err := blob.Compressed()
	return content, c.explain(err)
}

func (c *Client) explain(err error) error {
	answer, answered := errors.AsType[*transport.Error](err)
	host := c.ref.Context().RegistryStr()
	switch {
	case err == nil:
		return nil
	case !answered:
		if cause, is := errors.AsType[*net.OpError](err); is {
			return &UnreachableError{host, cause}
		}
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	case answer.StatusCode == http.StatusNotFound:
		return fmt.Errorf("the registry %s does not have it", host)
	case answer.StatusCode != http.StatusUnauthorized && answer.StatusCode != http.StatusForbidden:
		return fmt.Errorf("the registry %s answered %d %s", host, answer.StatusCode, http.StatusText(answer.StatusCode))
	case c.anonymous:
		return fmt.Errorf("it does not exist, or the registry needs a login: run docker login %s", host)
	}
	return fmt.Errorf("it does not exist, or your login to %s may not read it", host)
}

// UnreachableError says that a registry gave no answer.
type UnreachableError struct {
	Host  string
	Cause error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("cannot reach the registry %s: %v", e.Host, e.Cause)
}
