//go:build !linux

package history

import "go.etcd.io/bbolt"

func dropMapped(*bbolt.Tx) {}
