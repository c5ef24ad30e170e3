//go:build faults

package faults

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/storage/storagetest"
	"heddle/test/testcluster"
)

func TestNoTaskTimesOutWhileItWaitsForTheStorage(t *testing.T) {
	server := storagetest.StartS3(t, "eu-north-1")
	server.Put("input", "to be or not to be\n")
	c := testcluster.Start(t, testcluster.Options{Env: server.Env()})
	// The outage begins when the reducer starts its part, and lasts for longer than the time-out.
	const timeout = 5 * time.Second
	var began time.Time
	server.SetFault(func(r *http.Request) storagetest.Fault {
		if began.IsZero() && strings.Contains(r.URL.Path, "/part-") {
			began = time.Now()
		}
		if time.Since(began) < 2*timeout {
			return storagetest.Throttle
		}
		return storagetest.None
	})
	id := c.Detach("mr wordcount", "--input", "s3://bucket/input", "--output", "s3://bucket/out",
		"-D", fmt.Sprint("mapreduce.task.timeout=", timeout.Milliseconds()), "-D", "mapreduce.reduce.maxattempts=1")
	c.AwaitApp(id, func(app *heddlev1.App) bool {
		return strings.Contains(app.Progress.GetMessage(), "waiting for the storage")
	})
	c.OK("app", "wait", id)
	objects, unfinished := server.Objects("out/")
	require.Equal(t, "be\t2\nnot\t1\nor\t1\nto\t2\n", objects["out/part-r-00000"])
	require.Zero(t, unfinished)
}
