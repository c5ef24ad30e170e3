package image

import (
	"context"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"heddle/api/heddlev1"
	"heddle/internal/nm/localize"
	"heddle/internal/registry"
)

// registrySource makes no request for an image that its user has had from this node before.
type registrySource struct {
	ref   registry.Reference
	login func(ctx context.Context) (*heddlev1.RegistryLogin, error)

	mu     sync.Mutex
	opened *registry.Client
}

func openRegistry(cache *localize.Cache, owner localize.Owner, wanted *Request) (source, error) {
	ref, err := registry.Parse(wanted.Reference)
	return &registrySource{ref: ref, login: func(ctx context.Context) (*heddlev1.RegistryLogin, error) {
		if wanted.ClientConfig == "" {
			return wanted.Login, nil
		}
		login, err := loginAt(ctx, cache, owner, wanted.ClientConfig, ref)
		if err != nil {
			return nil, fmt.Errorf("read the login in %s: %w", wanted.ClientConfig, err)
		}
		return login, nil
	}}, err
}

func loginAt(ctx context.Context, cache *localize.Cache, owner localize.Owner, url string, ref registry.Reference) (*heddlev1.RegistryLogin, error) {
	file, err := cache.Locate(ctx, owner, &heddlev1.ShippedFile{Source: &heddlev1.ShippedFile_Url{Url: url}})
	if err != nil {
		return nil, err
	}
	config, err := file.Read(ctx, maxDocumentBytes)
	if err != nil {
		return nil, err
	}
	return registry.LoginIn(config, ref)
}

func (s *registrySource) client(ctx context.Context) (*registry.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened != nil {
		return s.opened, nil
	}
	login, err := s.login(ctx)
	if err == nil {
		s.opened, err = registry.Open(s.ref, login)
	}
	return s.opened, err
}

// origin is the host, since a registry of a user's own could claim to have any layer.
func (s *registrySource) origin() string { return s.ref.Host() }

func (s *registrySource) digest(ctx context.Context, pins Pins) (string, error) {
	if digest := s.ref.Digest(); digest != "" {
		return digest, nil
	}
	return pins.Pin(ctx, s.ref.String(), func() (string, error) {
		client, err := s.client(ctx)
		if err != nil {
			return "", err
		}
		return client.Resolve(ctx)
	})
}

func (s *registrySource) describe(ctx context.Context, digest string) (*description, error) {
	client, err := s.client(ctx)
	if err != nil {
		return nil, err
	}
	manifest, err := client.Manifest(ctx, digest)
	if err != nil {
		return nil, err
	}
	if err := checkLayerCount(len(manifest.Layers)); err != nil {
		return nil, err
	}
	var checks errgroup.Group
	checks.SetLimit(parallelLayers)
	layers := make([]layer, len(manifest.Layers))
	for i, listed := range manifest.Layers {
		layers[i].Digest = listed.Digest
		checks.Go(func() error {
			if err := client.Check(ctx, listed.Digest); err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
			}
			return nil
		})
	}
	if err := checks.Wait(); err != nil {
		return nil, err
	}
	configuration, err := client.Blob(ctx, manifest.Config.Digest)
	if err != nil {
		return nil, err
	}
	defer configuration.Close()
	return describeWith(configuration, layers)
}

func (s *registrySource) open(ctx context.Context, l layer) (io.ReadCloser, error) {
	client, err := s.client(ctx)
	if err != nil {
		return nil, err
	}
	return client.Blob(ctx, l.Digest)
}
