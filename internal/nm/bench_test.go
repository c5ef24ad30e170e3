//go:build linux

package nm

import (
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"heddle/api/heddlev1"
)

// timeOf does work count times, eight at once.
func timeOf(b *testing.B, count int, work func() error) time.Duration {
	var group errgroup.Group
	group.SetLimit(8)
	began := time.Now()
	for range count {
		group.Go(work)
	}
	require.NoError(b, group.Wait())
	return time.Since(began)
}

// BenchmarkLaunch times a trivial container from the launch call to the
// reported exit, against a bare process. The two take turns, to share any noise.
func BenchmarkLaunch(b *testing.B) {
	for _, c := range []struct {
		name, enforcement string
		argv              []string
	}{
		{"program", "auto", []string{"/bin/true"}},
		{"shell", "auto", []string{"/bin/sh", "-c", "true"}},
		{"program-without-cgroups", "process-tree", []string{"/bin/true"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			const batch = 200
			n := startDefault(b, func(config *Config) { config.Enforcement = c.enforcement })
			var bare, containers time.Duration
			for b.Loop() {
				bare += timeOf(b, batch, func() error { return exec.Command(c.argv[0], c.argv[1:]...).Run() })
				containers += timeOf(b, batch, func() error {
					claims := n.claims()
					if err := n.try(claims, &heddlev1.LaunchSpec{Argv: c.argv}); err != nil {
						return err
					}
					if exit := n.exit(claims.ContainerId); exit.Code != 0 {
						return errors.New(exit.Diagnostics)
					}
					return nil
				})
			}
			b.Log("limits by", n.runtime.Mode)
			b.ReportMetric(float64(b.N*batch)/bare.Seconds(), "bare/s")
			b.ReportMetric(float64(b.N*batch)/containers.Seconds(), "containers/s")
			b.ReportMetric(bare.Seconds()/containers.Seconds(), "ratio")
			b.ReportMetric(0, "ns/op")
		})
	}
}
