package container

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A keeper gets a signal whenever a child exits, and the Go runtime sends its own.
func TestLimitIsSetDespiteSignals(t *testing.T) {
	parent, _, err := newCgroupParent(fmt.Sprint("heddle-test-", os.Getpid()))
	defer parent.remove()
	if parent.Mode != CgroupV1 {
		t.Skipf("only cgroup v1 gives up on a signal: %v", err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func(thread int) {
		for ctx.Err() == nil {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
		}
	}(unix.Gettid())
	for range 5000 {
		require.NoError(t, writeSmall(parent.Dirs["memory"]+"/memory.limit_in_bytes", "1073741824"))
	}
}
