//go:build machine && linux

// Package cgroupv2 boots Debian 12, with its systemd and cgroup v2, in an emulated
// machine without a network. There testdata/check installs the released package,
// upgrades it under running jobs, and runs the NodeManager's own tests.
package cgroupv2

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

const patience = 30 * time.Minute

func TestMain(m *testing.M) { testcluster.Main(m) }

// shell runs a script at the top of the checkout.
func shell(t *testing.T, script string, args ...string) {
	t.Helper()
	toolcache.Run(t, "bash", append([]string{"-euo", "pipefail", "-c", "cd ../..; " + script, "bash"}, args...)...)
}

// debian returns a directory with a kernel, vmlinuz, and a root file system to unpack into memory, root.cpio.
func debian(t *testing.T) string {
	return toolcache.Install(t, "debian-bookworm-systemd-1", func(dir string) {
		shell(t, `mkdir "$1"; cd "$1"
			mmdebstrap --quiet --variant=extract --include=linux-image-cloud-amd64 bookworm kernel
			mmdebstrap --quiet --variant=essential --include=systemd-sysv,dbus,passwd,iproute2,mount \
				--dpkgopt=path-exclude=/usr/share/{doc,locale,man}/* bookworm root
			mv kernel/boot/vmlinuz-* vmlinuz
			(cd root && find . | cpio --quiet -o -H newc) > root.cpio
			rm -rf kernel root`, dir)
	})
}

// pack makes a package of binary and the files that lie in tree, by tree's own recipe.
func pack(t *testing.T, tree, binary, version, target string) {
	shell(t, `stage=$1/dist/linux; mkdir -p "$stage"/{bin,man,completions}
		cp -R "$1"/{configs,deploy,docs,README.md} "$stage"; cp "$2" "$stage/bin/heddle"; cd "$stage"
		touch man/heddle.1.gz completions/heddle.{bash,fish,zsh}
		sed -i '1i deb: {compression: none}' deploy/package/nfpm.yaml
		VERSION=$3 GOARCH=amd64 nfpm package --config deploy/package/nfpm.yaml --packager deb --target "$4"`, tree, binary, version, target)
}

// extras returns an archive of what the machine needs beyond Debian.
func extras(t *testing.T) string {
	root, released, present := t.TempDir(), t.TempDir(), t.TempDir()
	shell(t, `git archive "$1" | tar -x -C "$2"; cp -R configs deploy docs README.md "$3"`, testcluster.ReleasedCommit, released, present)
	pack(t, released, testcluster.BinaryAt(t, testcluster.ReleasedCommit), "0.1.0", filepath.Join(root, "released.deb"))
	pack(t, present, testcluster.Binary(t), "0.1.1", filepath.Join(root, "present.deb"))
	archive := filepath.Join(t.TempDir(), "extras.cpio")
	shell(t, `CGO_ENABLED=0 go test -c -ldflags=-s -o "$1/nm.test" ./internal/nm
		install -D test/cgroupv2/testdata/check "$1/check"
		install -D -m 644 test/cgroupv2/testdata/check.service "$1/etc/systemd/system/check.service"
		cd "$1"; chmod -R a+rX .; find . | cpio --quiet -o -H newc -R 0:0 > "$2"`, root, archive)
	return archive
}

func TestShippedUnitsUnderSystemd(t *testing.T) {
	system, initrd := debian(t), filepath.Join(t.TempDir(), "initrd")
	shell(t, `cat "$1/root.cpio" "$2" > "$3"`, system, extras(t), initrd)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	machine := exec.CommandContext(ctx, "qemu-system-x86_64", "-m", "3g", "-cpu", "max", "-nic", "none", "-nographic", "-no-reboot",
		"-kernel", filepath.Join(system, "vmlinuz"), "-initrd", initrd,
		"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off rdinit=/sbin/init systemd.unit=check.service systemd.show_status=0")
	machine.Stderr = os.Stderr
	console, err := machine.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, machine.Start())
	var transcript strings.Builder
	for lines := bufio.NewScanner(console); lines.Scan(); {
		t.Log(strings.Map(printable, lines.Text()))
		transcript.WriteString(lines.Text() + "\n")
	}
	require.NoError(t, machine.Wait())
	require.True(t, strings.Contains(transcript.String(), "all checks passed"))
	require.False(t, strings.Contains(transcript.String(), "--- SKIP"), "a test found no cgroups")
}

// printable drops the firmware's terminal controls.
func printable(r rune) rune {
	if r < ' ' && r != '\t' {
		return -1
	}
	return r
}
