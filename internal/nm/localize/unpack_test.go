//go:build linux

package localize

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// describe lists a tree's files, links and directories.
func describe(t require.TestingT, dir string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		switch entry.Type() {
		case fs.ModeDir:
			found[name] = "directory"
		case fs.ModeSymlink:
			target, err := os.Readlink(filepath.Join(dir, name))
			found[name] = "link to " + target
			return err
		case 0:
			content, err := os.ReadFile(filepath.Join(dir, name))
			found[name] = fmt.Sprintf("%d bytes: %s", len(content), bytes.Trim(content, "\x00"))
			return err
		}
		return nil
	}))
	return found
}

func needGNUTar(t *testing.T) {
	if version, _ := exec.Command("tar", "--version").Output(); !bytes.Contains(version, []byte("GNU tar")) {
		t.Skip("this test compares with GNU tar")
	}
}

// unpackBoth returns what GNU tar makes of an archive, or nil if it fails, and what unpack does.
func unpackBoth(t require.TestingT, dir string, packed []byte) (gnu, ours map[string]string, err error) {
	require.NoError(t, os.WriteFile(dir+"/archive", packed, 0o600))
	require.NoError(t, os.Mkdir(dir+"/gnu", 0o700))
	require.NoError(t, os.Mkdir(dir+"/ours", 0o700))
	if exec.Command("tar", "-C", dir+"/gnu", "-xf", dir+"/archive").Run() == nil {
		gnu = describe(t, dir+"/gnu")
	}
	file, err := os.Open(dir + "/archive")
	require.NoError(t, err)
	defer file.Close()
	err = unpack(context.Background(), file, dir+"/ours", &allowance{limit: 1 << 24})
	return gnu, describe(t, dir+"/ours"), err
}

func TestWhatGNUTarPacksIsUnpackedAlike(t *testing.T) {
	needGNUTar(t)
	const files = `mkdir -p d/empty d/real; echo one > d/a; ln d/a d/b; ln -s a d/l; ln -P d/l d/l2; ln -s real d/via; echo two > d/real/x
		mkfifo d/pipe; ln d/pipe d/pipe2; truncate -s 300k d/holes; echo end >> d/holes; echo BZh > BZh9; `
	for name, c := range map[string]struct{ needs, script string }{
		"v7":                  {"", "tar --format=v7 --exclude='pipe*' -c d"},
		"oldgnu":              {"", "tar --format=oldgnu -c d"},
		"ustar":               {"", "tar --format=ustar -c d"},
		"sparse":              {"", "tar -Sc d"},
		"sparse pax":          {"", "tar --format=pax -Sc d"},
		"global header":       {"", "tar --format=pax --pax-option=comment=x -c d"},
		"label":               {"", "tar -V backup -c d"},
		"incremental":         {"", "tar -g snapshot -c d"},
		"absolute names":      {"", `tar -Pc "$PWD/d"`},
		"named twice":         {"", "tar -c d d/a d"},
		"through a link":      {"", "tar -c d/real d/via d/via/x"},
		"empty":               {"", "tar -c -T /dev/null"},
		"like a signature":    {"", "tar -c BZh9"},
		"no end mark":         {"", "tar -c d/a | head -c 1024"},
		"file, then dir":      {"", "tar -cf t d/a; rm d/a; mkdir d/a; echo new > d/a/f; tar -rf t d/a; cat t"},
		"dir, then file":      {"", "tar -cf t d; rmdir d/empty; echo new > d/empty; tar -rf t d/empty; cat t"},
		"long and odd names":  {"", `n=$(printf %0200d 0); mkdir -p $n/$n; echo x > "$n/$n/$(printf 'a\nb\\c')"; tar -c $n`},
		"far times":           {"", "tar --mtime=1900-01-01 -c d/a"},
		"gzip, padded":        {"gzip", "tar -cz d; head -c 999 /dev/zero"},
		"gzip in two streams": {"gzip", "tar -cf t d; head -c 700 t | gzip; gzip < /dev/null; tail -c +701 t | gzip"},
		"bzip2, padded":       {"bzip2", "tar -cj d; head -c 999 /dev/zero"},
		"xz":                  {"xz", "tar -cJ d"},
		"lzma":                {"lzma", "tar --lzma -c d"},
		"zstd":                {"zstd", "tar --zstd -c d"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := exec.LookPath(c.needs); c.needs != "" && err != nil {
				t.Skip(err)
			}
			pack := exec.Command("sh", "-ec", files+c.script)
			pack.Dir = t.TempDir()
			packed, err := pack.Output()
			require.NoError(t, err)
			gnu, ours, err := unpackBoth(t, t.TempDir(), packed)
			require.NoError(t, err)
			require.Equal(t, gnu, ours)
		})
	}
}

// Whatever order names and links come in, the result is GNU tar's or a refusal in plain words.
func TestAnyOrderOfEntriesIsUnpackedAsByGNUTar(t *testing.T) {
	needGNUTar(t)
	names := rapid.SampledFrom([]string{"a", "b", "a/b", "b/a", "/a", "./b", "a/b/c", "c"})
	rapid.Check(t, func(r *rapid.T) {
		var packed bytes.Buffer
		writer := tar.NewWriter(&packed)
		for i := range rapid.IntRange(1, 5).Draw(r, "entries") {
			header := &tar.Header{Name: names.Draw(r, "name"), Mode: 0o755}
			header.Typeflag = rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}).Draw(r, "kind")
			content := ""
			if header.Typeflag == tar.TypeReg {
				content, header.Size = fmt.Sprint(i), 1
			} else {
				header.Linkname = strings.TrimPrefix(names.Draw(r, "target"), "/")
			}
			require.NoError(r, writer.WriteHeader(header))
			fmt.Fprint(writer, content)
		}
		require.NoError(r, writer.Close())
		gnu, ours, err := unpackBoth(r, t.TempDir(), packed.Bytes())
		switch {
		case err != nil:
			require.Regexp(r, "^the archive", err.Error())
			require.True(r, gnu == nil || strings.Contains(err.Error(), "never ends"), "GNU tar unpacks it: %v", err)
		case gnu != nil:
			require.Equal(r, gnu, ours)
		}
	})
}

func zipWith(t *testing.T, header zip.FileHeader) []byte {
	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	_, err := writer.CreateRaw(&header)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func TestAZipFromWindowsHasItsDirectories(t *testing.T) {
	path, _, err := put(t, newCache(t, 0), "alice", archive(zipOf(t, `lib\x.py`, "data")))
	require.NoError(t, err)
	require.Equal(t, "data", read(t, path+"/lib/x.py"))
}

func TestWhatCannotBeUnpackedIsNamed(t *testing.T) {
	whole := tarOf(t, "a="+strings.Repeat("x", 2000), "b=")
	for _, c := range []struct {
		want   string
		packed []byte
	}{
		{"cut short", whole[:1000]},
		{"cut short", gzipOf(t, whole)[:40]},
		{"cut short", zipOf(t, "a", "b")[:40]},
		{"cannot read the archive", slices.Concat(whole[:2560], []byte("?"), whole[2561:])},
		{"compressed with lzip", []byte("LZIP\x01")},
		{"compressed with compress", []byte("\x1f\x9d\x90")},
		{"not a zip, jar, tar", gzipOf(t, []byte("plain text"))},
		{"not a zip, jar, tar", []byte{}},
		{"points to nothing", tarOf(t, "a->")},
		{"more than 255 bytes", tarOf(t, strings.Repeat("n", 256)+"=")},
		{"both as a directory", tarOf(t, "a/b=", "a=")},
		{"both as a directory", tarOf(t, ".=")},
		{"NUL byte", zipOf(t, "a\x00b", "")},
		{"needs a password", zipWith(t, zip.FileHeader{Name: "a", Flags: 1})},
		{"zip method 9", zipWith(t, zip.FileHeader{Name: "a", Method: 9})},
	} {
		_, _, err := put(t, newCache(t, 0), "alice", archive(c.packed))
		require.ErrorContains(t, err, c.want)
	}
}
