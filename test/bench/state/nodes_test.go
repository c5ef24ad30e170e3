//go:build bench

package state

import (
	"testing"

	"heddle/api/heddlev1"
	"heddle/test/bench/playednode"
	"heddle/test/testcluster"
)

// startNodes plays nodes that come back after a restart of the ResourceManager.
func startNodes(t *testing.T, c *testcluster.Cluster, count int) {
	for _, n := range playednode.Join(t, c, count, &heddlev1.Resource{MemoryMib: appsPerNode * 1024, Vcores: appsPerNode}) {
		go func() {
			for t.Context().Err() == nil {
				if n.Connect(t.Context()) == nil {
					_ = n.Serve()
				}
			}
		}()
	}
	testcluster.Await(t, "the nodes", func() bool { return int(c.Status().ActiveNodes) == count })
}
