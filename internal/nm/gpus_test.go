//go:build linux

package nm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/internal/nm/gpu"
)

func TestFoundGPUsAreOfferedUnlessConfiguredOtherwise(t *testing.T) {
	root := t.TempDir()
	const nodes = "sys/class/kfd/kfd/topology/nodes/"
	for name, content := range map[string]string{
		"dev/kfd": "", "dev/dri/renderD128": "", "dev/dri/renderD129": "", nodes + "0/properties": "simd_count 0\n",
		nodes + "1/properties": "simd_count 8\ndrm_render_minor 128\n", nodes + "2/properties": "simd_count 8\ndrm_render_minor 129\n",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	}
	cards := [][]string{{root + "/dev/dri/renderD128"}, {root + "/dev/dri/renderD129"}}
	for _, c := range []struct {
		configured map[string]int
		offered    int64
		fenced     [][]string
	}{
		{nil, 2, cards},
		{map[string]int{"gpu": 1}, 1, cards},
		{map[string]int{"gpu": 8}, 8, nil},
		{map[string]int{"gpu": 0}, 0, nil},
	} {
		config := Config{Resources: c.configured, gpuHost: gpu.Host{Root: root}}
		config.discoverGPUs(logger{zap.NewNop()})
		require.Equal(t, c.offered, config.capacity().Named["gpu"])
		require.Equal(t, c.fenced, config.DeviceFiles["gpu"])
		if c.offered > 0 {
			require.Equal(t, map[string]string{"ROCR_VISIBLE_DEVICES": "0"}, config.gpus.Variables([]int{0}, false))
		}
	}
}
