//go:build bench && linux

package node

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testimage"
)

// TestImageStart times whole `heddle run` commands, in turns with and without an image that the node has in its cache.
func TestImageStart(t *testing.T) {
	const rounds = 41
	ref := testimage.StartRegistry(t, "").Push("debian:12", testimage.Debian(t))
	c := start(t, slots)
	timed := func(flags ...string) time.Duration {
		began := time.Now()
		c.OK(slices.Concat([]string{"run"}, flags, []string{"--", "/bin/true"})...)
		return time.Since(began)
	}
	t.Logf("the first start, with its pull: %s", timed("--image", ref).Round(time.Millisecond))
	var plain, inImage []time.Duration
	for range rounds {
		plain, inImage = append(plain, timed()), append(inImage, timed("--image", ref))
	}
	slices.Sort(plain)
	slices.Sort(inImage)
	t.Logf("fastest: %s plain, %s in the image", plain[0], inImage[0])
	t.Logf("median: %s plain, %s in the image, %s more", plain[rounds/2], inImage[rounds/2], inImage[rounds/2]-plain[rounds/2])

	// On a busy machine, this says more than the times do.
	cpu := func(flags ...string) (used []int64) {
		app := c.Detach("run", slices.Concat(flags, []string{"-n", "9", "--vcores", strconv.Itoa(slots), "--", "/bin/true"})...)
		c.AwaitApp(app, (*heddlev1.App).Ended)
		for _, container := range c.Containers(app) {
			if container.Size.Vcores == slots {
				used = append(used, container.Usage.GetCpuMs())
			}
		}
		slices.Sort(used)
		return used
	}
	t.Logf("milliseconds of CPU for each container: %v plain, %v in the image", cpu(), cpu("--image", ref))

	charged := func(flags ...string) string {
		const own = `cd ${HEDDLE_CGROUPS%%:*}; grep -E '^(rss|anon) ' memory.stat`
		return strings.TrimSpace(c.OK(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-c", own})...))
	}
	require.NotEmpty(t, charged())
	t.Logf("bytes charged to a shell's container: %s plain, %s in the image", charged(), charged("--image", ref))
}
