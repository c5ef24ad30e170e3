package logs

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

func TestEndedContainersLogsLeaveAFullDisk(t *testing.T) {
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("mounting a small disk needs root: %v", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	r := newRig(t, resource.GiB)
	r.stop()
	r.config.Dir = disk
	r.start()

	text := strings.Repeat("line\n", 100_000)
	ended, running := r.open(1), r.open(2)
	r.append(ended, "stdout", text)
	r.append(running, "stdout", "before\n")
	require.ErrorIs(t, os.WriteFile(filepath.Join(disk, "filler"), make([]byte, 1<<20), 0o600), syscall.ENOSPC)
	r.close(1)
	r.collector.Load().UploadEnded()
	r.await(func() bool { _, err := os.Stat(ended); return err != nil })

	// The next Collector must know of that upload, or it would store its own under the same name.
	r.stop()
	r.start(2)
	r.append(running, "stdout", "after\n")
	r.close(2)
	r.finish()
	require.Equal(t, map[string]string{"1/stdout": text, "2/stdout": "before\nafter\n"}, r.read(&heddlev1.LogRequest{}))
}
