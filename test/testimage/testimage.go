// Package testimage builds container images from Debian's packages, and serves them from a real registry on loopback.
// It needs root, and Debian's mmdebstrap, docker-registry and runc.
package testimage

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

// Debian returns an image with a shell, the usual tools, and more packages.
func Debian(t testing.TB, packages ...string) v1.Image {
	if os.Geteuid() != 0 {
		t.Skip("only root can run images")
	}
	_, err := exec.LookPath("runc")
	require.NoError(t, err, "this test needs runc in the PATH")
	list := strings.Join(append([]string{"bash", "coreutils", "dash", "grep", "sed"}, packages...), ",")
	dir := toolcache.Install(t, fmt.Sprintf("debian-bookworm-%.4x", sha256.Sum256([]byte(list))), func(dir string) {
		require.NoError(t, os.Mkdir(dir, 0o755))
		toolcache.Run(t, "mmdebstrap", "--variant=extract", "--include="+list, "bookworm", dir+"/root.tar", "deb http://deb.debian.org/debian bookworm main")
		toolcache.Run(t, "gzip", "-1", dir+"/root.tar")
	})
	layer, err := tarball.LayerFromFile(dir + "/root.tar.gz")
	require.NoError(t, err)
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	require.NoError(t, err)
	image, err := mutate.AppendLayers(base, layer)
	require.NoError(t, err)
	return image
}

// With adds a layer of entries, each "NAME=CONTENT" or "NAME->TARGET".
func With(t testing.TB, base v1.Image, entries ...string) v1.Image {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, entry := range entries {
		name, content, isFile := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}
		if !isFile {
			header.Typeflag = tar.TypeSymlink
			header.Name, header.Linkname, _ = strings.Cut(entry, "->")
		}
		require.NoError(t, writer.WriteHeader(header))
		fmt.Fprint(writer, content)
	}
	require.NoError(t, writer.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil })
	require.NoError(t, err)
	image, err := mutate.AppendLayers(base, layer)
	require.NoError(t, err)
	return image
}

// WithEnv sets an image's variables.
func WithEnv(t testing.TB, base v1.Image, variables ...string) v1.Image {
	image, err := mutate.Config(base, v1.Config{Env: variables})
	require.NoError(t, err)
	return image
}

// Registry is a running docker-registry.
type Registry struct {
	*testcluster.Process
	Host string

	t        testing.TB
	password string
}

const user = "builder"

// StartRegistry returns a registry that is open to all, or with a password only to those who have its DockerConfig.
func StartRegistry(t testing.TB, password string) *Registry {
	shell := testcluster.NewShell(t)
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: '127.0.0.1:0'}\n", shell.Mkdir("blobs"))
	if password != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		require.NoError(t, err)
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %s}}\n", shell.WriteFile("htpasswd", user+":"+string(hash)+"\n"))
	}
	r := &Registry{t: t, password: password, Process: shell.Start(shell.Command("docker-registry", "serve", shell.WriteFile("registry.yaml", config)))}
	r.AwaitOutput("listening on 127.0.0.1:")
	r.Host = net.JoinHostPort("127.0.0.1", regexp.MustCompile(`listening on 127\.0\.0\.1:(\d+)`).FindStringSubmatch(r.Stderr())[1])
	return r
}

// Push stores an image as NAME:TAG, and returns its whole reference.
func (r *Registry) Push(tag string, image v1.Image) string {
	ref, err := name.ParseReference(r.Host + "/" + tag)
	require.NoError(r.t, err)
	require.NoError(r.t, remote.Write(ref, image, remote.WithAuth(&authn.Basic{Username: user, Password: r.password})))
	return ref.String()
}

// LogIn writes what docker login would, into a directory of a shell's, and returns the file.
func (r *Registry) LogIn(shell *testcluster.Shell, dir string) string {
	auth := base64.StdEncoding.EncodeToString([]byte(user + ":" + r.password))
	return shell.WriteFile(filepath.Join(dir, "config.json"), fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Host, auth))
}
