package gpu

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// topology has a numbered directory for each processor and GPU, in the order that ROCm counts them.
const topology = "/sys/class/kfd/kfd/topology/nodes"

func discoverAMD(host Host) (Set, error) {
	set := Set{Vendor: AMD, Shared: host.existing("/dev/kfd")}
	for node := 0; len(set.Shared) > 0; node++ {
		text, err := os.ReadFile(host.path(fmt.Sprint(topology, "/", node, "/properties")))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return set, nil
		case errors.Is(err, fs.ErrPermission):
			continue // a card that is fenced off from this process
		case err != nil:
			return Set{}, fmt.Errorf("list AMD's GPUs: %w", err)
		}
		properties := map[string]string{}
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			properties[name] = value
		}
		if files := host.existing("/dev/dri/renderD" + properties["drm_render_minor"]); len(files) == 1 && properties["simd_count"] != "0" {
			set.Cards = append(set.Cards, Card{File: files[0]})
		}
	}
	return Set{}, nil
}
