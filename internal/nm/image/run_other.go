//go:build !linux

package image

import (
	"errors"
	"time"
)

func probe(string) error { return errors.ErrUnsupported }

// Run needs Linux.
func Run(string) int { return 1 }

// Init needs Linux.
func Init(time.Duration, time.Duration, func() (pid, status int)) int { return 1 }
