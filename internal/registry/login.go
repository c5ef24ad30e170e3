package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"heddle/api/heddlev1"
)

// OwnLogin returns what docker login or podman login has stored for this user, or nil.
// It may run the user's credential helpers, so a node never calls it.
func OwnLogin(ctx context.Context, ref Reference) (*heddlev1.RegistryLogin, error) {
	var stored *authn.AuthConfig
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.parsed.Context())
	if err == nil {
		stored, err = authn.Authorization(ctx, auth)
	}
	if err != nil {
		return nil, fmt.Errorf("read your login to %s: %w", ref.Host(), err)
	}
	return loginOf(*stored), nil
}

// LoginIn returns what the text of a Docker config.json itself holds for a reference's registry, or nil.
func LoginIn(config []byte, ref Reference) (*heddlev1.RegistryLogin, error) {
	var file struct{ Auths map[string]authn.AuthConfig }
	if json.Unmarshal(bytes.TrimPrefix(config, []byte("\ufeff")), &file) != nil {
		// The parser's own words could quote a password.
		return nil, errors.New("it is not a Docker config.json")
	}
	for key, stored := range file.Auths {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if registry, err := name.NewRegistry(host); err == nil && host != "" && strings.EqualFold(registry.RegistryStr(), ref.Host()) {
			return loginOf(stored), nil
		}
	}
	return nil, nil
}

func loginOf(stored authn.AuthConfig) *heddlev1.RegistryLogin {
	if stored.Username+stored.Password+stored.IdentityToken+stored.RegistryToken == "" {
		return nil
	}
	return &heddlev1.RegistryLogin{
		Username: stored.Username, Password: stored.Password, IdentityToken: stored.IdentityToken, RegistryToken: stored.RegistryToken,
	}
}
