package gpu

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// toolTimeout is generous, since nvidia-smi wakes every card.
const toolTimeout = time.Minute

func discoverNVIDIA(ctx context.Context, host Host) (Set, error) {
	tool, err := exec.LookPath("nvidia-smi")
	if err != nil {
		return Set{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	query := exec.CommandContext(ctx, tool, "--query", "--xml-format")
	query.WaitDelay = time.Second
	output, err := query.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		output = append(output, exit.Stderr...)
	}
	if err != nil {
		return Set{}, fmt.Errorf("nvidia-smi: %w: %.300s", err, strings.TrimSpace(string(output)))
	}
	var report struct {
		GPUs []struct {
			UUID  string `xml:"uuid"`
			Minor string `xml:"minor_number"`
		} `xml:"gpu"`
	}
	if err := xml.Unmarshal(output, &report); err != nil {
		return Set{}, fmt.Errorf("read the report of nvidia-smi: %w", err)
	}
	// CUDA makes the UVM files when it first needs them, by a set-user-ID helper that a container cannot use.
	_ = exec.CommandContext(ctx, "nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0").Run()
	set := Set{
		Vendor: NVIDIA, Driver: append(driverLibraries(ctx), tool),
		Shared: host.existing("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"),
	}
	for _, card := range report.GPUs {
		// A card that has fallen off the bus has neither.
		if files := host.existing("/dev/nvidia" + strings.TrimSpace(card.Minor)); len(files) == 1 && strings.HasPrefix(card.UUID, "GPU-") {
			set.Cards = append(set.Cards, Card{File: files[0], UUID: strings.TrimSpace(card.UUID)})
		}
	}
	return set, nil
}

// driverLibraries picks the driver's 64-bit libraries from the dynamic linker's cache.
func driverLibraries(ctx context.Context) (paths []string) {
	tool, _ := exec.LookPath("ldconfig")
	listing, _ := exec.CommandContext(ctx, cmp.Or(tool, "/sbin/ldconfig"), "-p").Output()
	for line := range strings.Lines(string(listing)) {
		// libcuda.so.1 (libc6,x86-64) => /usr/lib/x86_64-linux-gnu/libcuda.so.1
		library, path, _ := strings.Cut(strings.TrimSpace(line), " => ")
		name, abi, _ := strings.Cut(library, " ")
		isDriver := slices.ContainsFunc([]string{"libcuda.so", "libcudadebugger.so", "libnvcuvid.so", "libnvidia-"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		listed := slices.ContainsFunc(paths, func(other string) bool { return filepath.Base(other) == name })
		if isDriver && strings.Contains(abi, "64") && !listed {
			paths = append(paths, path)
		}
	}
	return paths
}
