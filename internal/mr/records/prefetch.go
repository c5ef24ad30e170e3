//go:build amd64 || arm64

package records

// prefetch starts to load the memory at two addresses, which need not be valid, and does not wait for it.
func prefetch(first, second uintptr)

// prefetchAll is prefetch for any number of addresses.
//
//go:noescape
func prefetchAll(addresses []uintptr)
