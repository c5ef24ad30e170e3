//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	memory "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/localize"
)

// mockRegistry is a registry on loopback whose answers about one layer a test can replace.
type mockRegistry struct {
	host      string
	downloads atomic.Int32
	// instead answers a request for the layer, if it returns true.
	instead func(w http.ResponseWriter, r *http.Request) bool
}

func imageOf(t *testing.T, architecture, content string) (v1.Image, v1.Hash) {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	require.NoError(t, writer.WriteHeader(&tar.Header{Name: "file", Mode: 0o4640, Uid: 7, Size: int64(len(content))}))
	_, err := io.WriteString(writer, content)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil })
	require.NoError(t, err)
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture})
	require.NoError(t, err)
	image, err := mutate.AppendLayers(base, layer)
	require.NoError(t, err)
	digest, err := layer.Digest()
	require.NoError(t, err)
	return image, digest
}

func serve(t *testing.T, image remote.Taggable, layer v1.Hash) *mockRegistry {
	m, real := &mockRegistry{}, memory.New(memory.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, layer.Hex) {
			if r.Method == http.MethodGet {
				m.downloads.Add(1)
			}
			if m.instead != nil && m.instead(w, r) {
				return
			}
		}
		real.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	m.host = server.Listener.Addr().String()
	ref, err := name.ParseReference(m.host + "/app:1")
	require.NoError(t, err)
	require.NoError(t, remote.Push(ref, image))
	return m
}

type unpinned struct{}

func (unpinned) Pin(_ context.Context, _ string, resolve func() (string, error)) (string, error) {
	return resolve()
}

func newCache(t *testing.T) *localize.Cache {
	if os.Geteuid() != 0 {
		t.Skip("only root can unpack layers")
	}
	cache, err := localize.OpenCache(t.TempDir(), localize.Limits{CacheBytes: 1 << 30, FileBytes: 1 << 20})
	require.NoError(t, err)
	return cache
}

func (m *mockRegistry) fetch(t *testing.T, cache *localize.Cache, user string) (*Image, error) {
	image, _, err := Fetch(t.Context(), cache, localize.Owner{User: user, Account: account.Self()},
		&Request{Image: &heddlev1.Image{Reference: m.host + "/app:1"}}, unpinned{})
	return image, err
}

func TestALayerIsPulledOnceForEveryone(t *testing.T) {
	cache := newCache(t)
	own, layer := imageOf(t, runtime.GOARCH, "content")
	foreign, _ := imageOf(t, "mips", "other")
	m := serve(t, mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: foreign, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "mips"}}},
		mutate.IndexAddendum{Add: own, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}}), layer)
	var fetches sync.WaitGroup
	for _, user := range []string{"alice", "alice", "bob", "carol"} {
		fetches.Go(func() {
			if image, err := m.fetch(t, cache, user); assert.NoError(t, err) {
				info, err := os.Stat(image.Layers[0] + "/file")
				assert.True(t, err == nil && info.Mode() == 0o640 && info.Size() == 7, "%v %v", info, err)
			}
		})
	}
	fetches.Wait()
	require.EqualValues(t, 1, m.downloads.Load())
}

func TestKnowingALayersDigestDoesNotGiveIt(t *testing.T) {
	cache := newCache(t)
	image, layer := imageOf(t, runtime.GOARCH, "private")
	m := serve(t, image, layer)
	_, err := m.fetch(t, cache, "alice")
	require.NoError(t, err)

	m.instead = func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(http.StatusForbidden); return true }
	_, err = m.fetch(t, cache, "bob")
	require.ErrorContains(t, err, "needs a login")

	// Another registry's word counts for nothing: it has to deliver.
	other := serve(t, image, layer)
	other.instead = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusNotFound)
		}
		return r.Method == http.MethodGet
	}
	_, err = other.fetch(t, cache, "bob")
	require.ErrorContains(t, err, "does not have it")
}

func TestABrokenDownloadIsRepeatedAndAWrongOneRefused(t *testing.T) {
	image, layer := imageOf(t, runtime.GOARCH, "content")
	wrong, wrongDigest := imageOf(t, runtime.GOARCH, "altered")
	wrongLayer, err := wrong.LayerByDigest(wrongDigest)
	require.NoError(t, err)
	m := serve(t, image, layer)
	m.instead = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || m.downloads.Load() > 1 {
			return false
		}
		w.Header().Set("Content-Length", "100")
		_, _ = w.Write([]byte("\x1f\x8b"))
		return true
	}
	_, err = m.fetch(t, newCache(t), "alice")
	require.NoError(t, err)

	m.instead = func(w http.ResponseWriter, r *http.Request) bool {
		if content, err := wrongLayer.Compressed(); err == nil && r.Method == http.MethodGet {
			_, _ = io.Copy(w, content)
		}
		return r.Method == http.MethodGet
	}
	_, err = m.fetch(t, newCache(t), "alice")
	require.ErrorContains(t, err, layer.Hex)
}

func TestImagesThatDoNotFitAreNamed(t *testing.T) {
	for want, c := range map[string]struct{ architecture, content string }{
		"built for linux/mips": {"mips", ""},
		"max_shipped_size":     {runtime.GOARCH, strings.Repeat("0", 2<<20)},
	} {
		image, layer := imageOf(t, c.architecture, c.content)
		m := serve(t, image, layer)
		_, err := m.fetch(t, newCache(t), "alice")
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, m.host+"/app:1")
	}
}
