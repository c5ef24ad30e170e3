package container

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// unignoreSignals undoes what the NodeManager's own starter ignored, which containers would inherit.
// It asks the kernel directly, since package signal leaves alone the numbers that C libraries use.
func unignoreSignals() {
	const lastSignal, ignore, maskBytes = 64, 1, 8
	// The kernel's sigaction starts with the handler, and all zeroes is the default action.
	type action [4]uintptr
	for number := uintptr(1); number <= lastSignal; number++ {
		var present, standard action
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, 0, uintptr(unsafe.Pointer(&present)), maskBytes, 0, 0)
		if present[0] == ignore {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&standard)), 0, maskBytes, 0, 0)
		}
	}
}
