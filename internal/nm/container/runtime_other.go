//go:build !linux

package container

import (
	"context"
	"errors"
	"time"
)

var errNeedsLinux = errors.New("a NodeManager runs only on Linux")

// Runtime cannot be made on this system.
type Runtime struct {
	Abilities
	Boot string
}

// Process cannot be made on this system.
type Process struct{}

// Namespaces cannot be made on this system.
type Namespaces struct{}

// NewRuntime refuses, so nothing below is ever called.
func NewRuntime(Options) (*Runtime, error) { return nil, errNeedsLinux }

// HostMemory is unknown here.
func HostMemory() int64 { return 0 }

func (*Runtime) Plan(Handle) (Handle, error)            { return Handle{}, errNeedsLinux }
func (*Runtime) Start(Handle, Spec) (*Process, error)   { return nil, errNeedsLinux }
func (*Runtime) Adopt(Handle) *Process                  { return nil }
func (*Runtime) EndAdoption()                           {}
func (*Runtime) Close()                                 {}
func (*Process) Handle() Handle                         { return Handle{} }
func (*Process) Release() error                         { return errNeedsLinux }
func (*Namespaces) Close()                              {}
func NewNamespaces(string, Handle) (*Namespaces, error) { return nil, errNeedsLinux }
func DeviceAt(string) (Device, error)                   { return Device{}, errNeedsLinux }
func Discard(Handle) error                              { return errNeedsLinux }
func (*Runtime) RestoreLimits(Handle) error             { return errNeedsLinux }
func Vacate() error                                     { return errNeedsLinux }
func Members([]*Process) [][]int                        { return nil }
func Sample([]*Process) []Usage                         { return nil }

func (*Process) Wait(context.Context, time.Duration, func()) (Result, bool) { return Result{}, false }

// Execute needs Linux.
func Execute(string, []string) (int, error) { return 0, errors.ErrUnsupported }
