package storage

import (
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// uncache drops a range from the page cache, as far as it has reached the disk.
func uncache(file *os.File, offset, length int64) {
	_ = unix.Fadvise(int(file.Fd()), offset, length, unix.FADV_DONTNEED)
}

// startFlush starts writing a range to disk without waiting. A failure shows at the next Sync.
func startFlush(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctim.Nano() }

func isNFS(dir string) bool { return isOn(dir, unix.NFS_SUPER_MAGIC) }

// inventsInodes reports whether each host may give the file at path a number of its own.
func inventsInodes(path string) bool {
	return isOn(path, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC)
}

func isOn(path string, fileSystems ...uint32) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && slices.Contains(fileSystems, uint32(stat.Type))
}
