//go:build linux

package localize

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
)

// tarOf takes entries of the forms "name=content", "name->target" and "name=>earlier".
func tarOf(t testing.TB, entries ...string) []byte {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o4755, Size: int64(len(content))}
		for arrow, kind := range map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink} {
			if name, target, is := strings.Cut(entry, arrow); is {
				header, content = &tar.Header{Name: name, Linkname: target, Typeflag: kind}, ""
			}
		}
		require.NoError(t, writer.WriteHeader(header))
		_, err := writer.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func zipOf(t testing.TB, name, content string) []byte {
	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	file, err := writer.Create(name)
	require.NoError(t, err)
	_, err = io.WriteString(file, content)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func gzipOf(t testing.TB, content []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(content)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func archive(content []byte) *heddlev1.ShippedFile {
	return &heddlev1.ShippedFile{Name: "f", Archive: true, Source: &heddlev1.ShippedFile_Content{Content: content}}
}

func newCache(t testing.TB, size int64) *Cache {
	cache, err := OpenCache(t.TempDir(), Limits{CacheBytes: size, FileBytes: 1 << 20})
	require.NoError(t, err)
	return cache
}

// put places one file named f in a new directory, and returns its path.
func put(t testing.TB, cache *Cache, user string, file *heddlev1.ShippedFile) (path string, pins []string, err error) {
	dir := t.TempDir()
	pins, err = cache.Place(context.Background(), dir, Owner{User: user, Account: account.Self()}, []*heddlev1.ShippedFile{file})
	return filepath.Join(dir, "f"), pins, err
}

func read(t testing.TB, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestArchivesUnpack(t *testing.T) {
	rich := tarOf(t, "./bin/old=stale", "bin/old=data", "bin/same=>bin/old", "lib->bin", "bin/tool->../lib/same", "bin/python->/usr/bin/python3")
	for _, packed := range [][]byte{rich, gzipOf(t, rich), zipOf(t, "bin/tool", "data")} {
		path, _, err := put(t, newCache(t, 0), "alice", archive(packed))
		require.NoError(t, err)
		require.Equal(t, "data", read(t, path+"/bin/tool"))
		info, err := os.Stat(path + "/bin/tool")
		require.NoError(t, err)
		require.Equal(t, fs.FileMode(0o555), info.Mode())
	}
}

func TestBadArchivesAreRefused(t *testing.T) {
	corrupt := gzipOf(t, tarOf(t, "a=data"))
	corrupt[len(corrupt)-6]++
	for _, c := range []struct {
		want   string
		packed []byte
	}{
		{"lies outside", tarOf(t, "a/../../x=")},
		{"lies outside", tarOf(t, "/../tmp/x=")},
		{"lies outside", zipOf(t, "../x", "")},
		{"lies outside", tarOf(t, "up->..")},
		{"lies outside", tarOf(t, "a/here->..", "up->a/here/..")},
		{"never ends", tarOf(t, "a->b", "b->a")},
		{"behind a link", tarOf(t, "out->/tmp", "out/x=")},
		{"not one of its files", tarOf(t, "h=>/etc/passwd")},
		{"levels", tarOf(t, strings.Repeat("d/", 200)+"x=")},
		{"more than 1MiB", zipOf(t, "bomb", strings.Repeat("0", 2<<20))},
		{"more than 1MiB", gzipOf(t, tarOf(t, "bomb="+strings.Repeat("0", 2<<20)))},
		{"more than 1MiB", tarOf(t, "a->"+strings.Repeat("x/", 2000))},
		{"4096 bytes", tarOf(t, "a->"+strings.Repeat("x", 5000))},
		{"checksum", corrupt},
		{"not a zip, jar, tar", []byte("plain text")},
	} {
		cache := newCache(t, 1<<30)
		_, pins, err := put(t, cache, "alice", archive(c.packed))
		require.ErrorContains(t, err, c.want)
		require.Empty(t, pins)
		require.Eventually(t, func() bool {
			left, _ := os.ReadDir(cache.dir)
			return len(left) == 0
		}, time.Minute, time.Millisecond)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(tarOf(f, "a/b=c", "l->a", "h=>a/b", "l/../../x=y"))
	f.Add(gzipOf(f, tarOf(f, "a=b")))
	f.Add(zipOf(f, "a/b", "c"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		outer := t.TempDir()
		require.NoError(t, os.WriteFile(outer+"/archive", packed, 0o600))
		require.NoError(t, os.Mkdir(outer+"/into", 0o700))
		file, err := os.Open(outer + "/archive")
		require.NoError(t, err)
		defer file.Close()
		_ = unpack(context.Background(), file, outer+"/into", &allowance{limit: 1 << 20})
		beside, err := os.ReadDir(outer)
		require.NoError(t, err)
		require.Len(t, beside, 2)
	})
}

func TestURLIsUnpackedOncePerUserUntilItChanges(t *testing.T) {
	cache, source := newCache(t, 1<<30), filepath.Join(t.TempDir(), "libs 03:52.tar")
	require.NoError(t, os.WriteFile(source, tarOf(t, "x=one"), 0o600))
	info, err := os.Stat(source)
	require.NoError(t, err)
	file := &heddlev1.ShippedFile{
		Name: "f", Archive: true, Source: &heddlev1.ShippedFile_Url{Url: "file://" + source}, SizeBytes: info.Size(), ModifiedAtMs: info.ModTime().UnixMilli(),
	}
	for _, user := range []string{"alice", "alice", "bob"} {
		_, _, err := put(t, cache, user, file)
		require.NoError(t, err)
	}
	require.EqualValues(t, 2, cache.Misses.Load())

	reopened, err := OpenCache(cache.dir, cache.limits)
	require.NoError(t, err)
	_, _, err = put(t, reopened, "alice", file)
	require.NoError(t, err)
	require.Zero(t, reopened.Misses.Load())
	require.Equal(t, cache.Bytes(), reopened.Bytes())

	require.NoError(t, os.WriteFile(source, tarOf(t, "x=two"), 0o600))
	require.NoError(t, os.Chtimes(source, time.Time{}, info.ModTime().Add(time.Second)))
	_, _, err = put(t, cache, "alice", file)
	require.ErrorContains(t, err, "changed after it was submitted")
	file.ModifiedAtMs = 0
	path, _, err := put(t, cache, "alice", file)
	require.NoError(t, err)
	require.Equal(t, "two", read(t, path+"/x"))
}

func TestCacheEvictsTheOldestThatIsNotInUse(t *testing.T) {
	cache := newCache(t, 350<<10)
	var paths []string
	for i := range 4 {
		path, pins, err := put(t, cache, "alice", archive(zipOf(t, "x", strings.Repeat(fmt.Sprint(i), 100<<10))))
		require.NoError(t, err)
		if paths = append(paths, path+"/x"); i > 0 {
			cache.Release(pins...)
		}
	}
	require.Eventually(t, func() bool {
		gone := 0
		for _, path := range paths {
			if _, err := os.Stat(path); err != nil {
				gone++
			}
		}
		return gone == 1 && cache.Bytes() <= cache.limits.CacheBytes
	}, time.Minute, time.Millisecond)
	require.FileExists(t, paths[0])
	require.NoFileExists(t, paths[1])
}

func uploadOf(content string) []*heddlev1.ShippedFile {
	return []*heddlev1.ShippedFile{{Name: "f", Source: &heddlev1.ShippedFile_Digest{Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}}}
}

func TestFetchOutlivesTheContainerThatBeganIt(t *testing.T) {
	cache, release := newCache(t, 1<<30), make(chan struct{})
	owner := Owner{Account: account.Self(), Download: func(ctx context.Context, _ string, to io.Writer) error {
		<-release
		_, err := io.WriteString(to, "slow")
		return err
	}}
	first, cancel := context.WithCancel(context.Background())
	results := make(chan error)
	for _, ctx := range []context.Context{first, context.Background()} {
		dir := t.TempDir()
		go func() {
			_, err := cache.Place(ctx, dir, owner, uploadOf("slow"))
			results <- err
		}()
	}
	require.Eventually(t, func() bool { return cache.Hits.Load() == 1 }, time.Minute, time.Millisecond)
	cancel()
	require.ErrorIs(t, <-results, context.Canceled)
	close(release)
	require.NoError(t, <-results)
}

func TestDamagedContentIsNeverServed(t *testing.T) {
	cache, served := newCache(t, 1<<30), "wrong"
	owner := Owner{Account: account.Self(), Download: func(_ context.Context, _ string, to io.Writer) error {
		_, err := io.WriteString(to, served)
		return err
	}}
	_, err := cache.Place(context.Background(), t.TempDir(), owner, uploadOf("right"))
	require.ErrorContains(t, err, "has the digest")

	served = "right"
	for range 2 {
		dir := t.TempDir()
		_, err = cache.Place(context.Background(), dir, owner, uploadOf("right"))
		require.NoError(t, err)
		require.Equal(t, "right", read(t, dir+"/f"))
		require.NoError(t, os.Chmod(dir+"/f", 0o700))
		require.NoError(t, os.WriteFile(dir+"/f", []byte("scribbled on"), 0))
	}
}

func TestAContainersFilesShareOneAllowance(t *testing.T) {
	cache, owner := newCache(t, 1<<30), Owner{Account: account.Self()}
	var files []*heddlev1.ShippedFile
	for _, name := range []string{"a", "b"} {
		file := archive(zipOf(t, name, strings.Repeat("0", 600<<10)))
		file.Name, files = name, append(files, file)
	}
	plain := []*heddlev1.ShippedFile{
		{Name: "a", Source: &heddlev1.ShippedFile_Content{Content: make([]byte, 600<<10)}},
		{Name: "b", Source: &heddlev1.ShippedFile_Content{Content: make([]byte, 600<<10)}},
	}
	_, err := cache.Place(t.Context(), t.TempDir(), owner, plain)
	require.ErrorContains(t, err, "more than 1MiB")

	for _, file := range files {
		pins, err := cache.Place(t.Context(), t.TempDir(), owner, []*heddlev1.ShippedFile{file})
		require.NoError(t, err)
		require.Positive(t, cache.Size(pins[0]))
	}
	cache, err = OpenCache(cache.dir, Limits{CacheBytes: 1 << 30, FileBytes: cache.Bytes() - 1})
	require.NoError(t, err)
	_, err = cache.Place(t.Context(), t.TempDir(), owner, files)
	require.ErrorContains(t, err, "max_shipped_size", "cached files count too")
}

func TestAZipsIndexIsBoundedBeforeItIsLoaded(t *testing.T) {
	end := append([]byte("PK\x06\x06"), make([]byte, 52)...)
	binary.LittleEndian.PutUint64(end[32:], maxEntries+1)
	end = append(end, "PK\x06\x07"+strings.Repeat("\x00", 12)+"\x01\x00\x00\x00"+"PK\x05\x06"+strings.Repeat("\xff", 16)+"\x00\x00"...)
	_, err := openZip(bytes.NewReader(end), int64(len(end)))
	require.ErrorIs(t, err, errManyEntries)

	small := zipOf(t, "a", "b")
	_, err = zip.NewReader(&indexGuard{ReaderAt: bytes.NewReader(small), read: maxIndexBytes}, int64(len(small)))
	require.ErrorIs(t, err, errLargeIndex)
}
