package records

import (
	"encoding/binary"
	"syscall"
	"unsafe"
)

// Allocate returns memory for buffers and tables. Its pages cost nothing until they are used.
// Permanent memory is never freed. It lies outside the heap, where it would put off garbage collection.
func Allocate(size int, permanent bool) (memory []byte) {
	if permanent {
		memory, _ = syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	}
	if memory == nil {
		memory = make([]byte, size)
	}
	preferHugePages(memory)
	return memory
}

// view returns 8-aligned memory as values of a type that holds no pointers.
func view[T any](memory []byte) []T {
	var zero T
	n := len(memory) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), n)
}

const cacheLine = 64

func address[T any](values []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(values))) }

// masks[n] keeps the first n bytes of two little-endian words.
var masks = [17][2]uint64{
	{}, {1<<8 - 1}, {1<<16 - 1}, {1<<24 - 1}, {1<<32 - 1}, {1<<40 - 1}, {1<<48 - 1}, {1<<56 - 1}, {ones},
	{ones, 1<<8 - 1}, {ones, 1<<16 - 1}, {ones, 1<<24 - 1}, {ones, 1<<32 - 1}, {ones, 1<<40 - 1}, {ones, 1<<48 - 1}, {ones, 1<<56 - 1}, {ones, ones},
}

const (
	ones        = 1<<64 - 1
	minPageSize = 4096
)

// Load16 returns up to 16 bytes as two little-endian words, padded with zeros.
func Load16(data []byte) (low, high uint64) {
	if canOverread(data) {
		return overread(data)
	}
	return copy16(data)
}

// canOverread reports whether data is 1 to 16 bytes, and 16 from its start lie in one page.
func canOverread(data []byte) bool {
	return uint(len(data)-1) < 16 && address(data)%minPageSize <= minPageSize-16
}

// overread is Load16 with no branch on the length. It and canOverread are small enough to be inlined.
//
//go:nocheckptr
//go:norace
func overread(data []byte) (low, high uint64) {
	wide, mask := (*[16]byte)(unsafe.Pointer(unsafe.SliceData(data))), &masks[len(data)]
	return binary.LittleEndian.Uint64(wide[:]) & mask[0], binary.LittleEndian.Uint64(wide[8:]) & mask[1]
}

func copy16(data []byte) (low, high uint64) {
	var wide [16]byte
	copy(wide[:], data)
	return binary.LittleEndian.Uint64(wide[:]), binary.LittleEndian.Uint64(wide[8:])
}
