package history

import (
	"syscall"

	"go.etcd.io/bbolt"
)

// dropMapped needs a transaction, during which the file cannot be mapped anew. The mapping is read-only, so nothing is lost.
func dropMapped(tx *bbolt.Tx) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
}
