package storage

import (
	"os"
	"syscall"
)

func uncache(*os.File, int64, int64) {}

func startFlush(*os.File, int64, int64) {}

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctimespec.Nano() }

func isNFS(dir string) bool {
	var stat syscall.Statfs_t
	return syscall.Statfs(dir, &stat) == nil && [4]int8(stat.Fstypename[:4]) == [4]int8{'n', 'f', 's'}
}

func inventsInodes(string) bool { return false }
