package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// madeUpHost has the given files, and no programs but those in its bin.
func madeUpHost(t *testing.T, files map[string]string) Host {
	host := Host{Root: t.TempDir()}
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(host.path(name)), 0o755))
		require.NoError(t, os.WriteFile(host.path(name), []byte(content), 0o755))
	}
	t.Setenv("PATH", host.path("bin"))
	return host
}

func prints(text string) string { return "#!/bin/sh\necho '" + text + "'\n" }

// amdFiles has two processors and ten cards, so that names sort differently from numbers.
func amdFiles() map[string]string {
	files := map[string]string{"dev/kfd": ""}
	for node := range 12 {
		properties := "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n"
		if node >= 2 {
			properties = fmt.Sprintf("cpu_cores_count 0\nsimd_count 416\ndrm_render_minor %d\n", 127+node)
			files[fmt.Sprint("dev/dri/renderD", 127+node)] = ""
		}
		files[fmt.Sprint(topology, "/", node, "/properties")] = properties
	}
	return files
}

func TestNVIDIACardsAreNamedByUUID(t *testing.T) {
	files := amdFiles()
	files["dev/nvidia0"], files["dev/nvidia3"], files["dev/nvidiactl"], files["dev/nvidia-uvm"] = "", "", "", ""
	files["bin/nvidia-smi"] = prints(`<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><attached_gpus>3</attached_gpus>
<gpu id="00000000:17:00.0"><uuid>GPU-aa</uuid><minor_number>3</minor_number></gpu>
<gpu id="00000000:31:00.0"><uuid>Unknown Error</uuid><minor_number>N/A</minor_number></gpu>
<gpu id="00000000:B1:00.0"><uuid>GPU-bb</uuid><minor_number>0</minor_number></gpu>
</nvidia_smi_log>`)
	files["bin/ldconfig"] = prints(`4 libs found in cache
	libcuda.so.1 (libc6) => /lib32/libcuda.so.1
	libcuda.so.1 (libc6,x86-64) => /lib64/libcuda.so.1
	libcudart.so.12 (libc6,x86-64) => /opt/libcudart.so.12
	libnvidia-ml.so.1 (libc6,x86-64) => /lib64/libnvidia-ml.so.1`)
	host := madeUpHost(t, files)
	set, err := Discover(t.Context(), host)
	require.NoError(t, err)
	require.Equal(t, Set{
		Vendor: NVIDIA, Cards: []Card{{host.path("dev/nvidia3"), "GPU-aa"}, {host.path("dev/nvidia0"), "GPU-bb"}},
		Shared: []string{host.path("dev/nvidiactl"), host.path("dev/nvidia-uvm")},
		Driver: []string{"/lib64/libcuda.so.1", "/lib64/libnvidia-ml.so.1", host.path("bin/nvidia-smi")},
	}, set)
	require.Equal(t, map[string]string{"CUDA_VISIBLE_DEVICES": "GPU-bb"}, set.Variables([]int{1}, false))
	require.Equal(t, map[string]string{"CUDA_VISIBLE_DEVICES": "0"}, set.Variables([]int{1}, true))
	require.Equal(t, map[string]string{"CUDA_VISIBLE_DEVICES": ""}, set.Variables(nil, false))
}

func TestAMDCardsGetOneVariable(t *testing.T) {
	host := madeUpHost(t, amdFiles())
	set, err := Discover(t.Context(), host)
	require.NoError(t, err)
	require.Len(t, set.Cards, 10)
	require.Equal(t, []string{host.path("dev/dri/renderD130"), host.path("dev/dri/renderD138")}, []string{set.Cards[1].File, set.Cards[9].File})
	require.Equal(t, map[string]string{"ROCR_VISIBLE_DEVICES": "1,9"}, set.Variables([]int{1, 9}, false))
	require.Equal(t, map[string]string{"ROCR_VISIBLE_DEVICES": "0,1"}, set.Variables([]int{1, 9}, true))
}

func TestCardsThatAreOnlyCountedKeepTheirNumbers(t *testing.T) {
	set, err := Discover(t.Context(), madeUpHost(t, nil))
	require.NoError(t, err)
	require.Zero(t, set)
	require.Equal(t, map[string]string{"CUDA_VISIBLE_DEVICES": "2,3"}, set.Variables([]int{2, 3}, false))
}

func TestABrokenDriverIsReported(t *testing.T) {
	_, err := Discover(t.Context(), madeUpHost(t, map[string]string{"bin/nvidia-smi": prints("Driver/library version mismatch") + "exit 18"}))
	require.ErrorContains(t, err, "version mismatch")
}
