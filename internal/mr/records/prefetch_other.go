//go:build !amd64 && !arm64

package records

func prefetch(first, second uintptr) {}

func prefetchAll([]uintptr) {}
