package nm

import (
	"context"
	"maps"

	"go.uber.org/zap"

	"heddle/internal/nm/gpu"
)

// discoverGPUs adds the host's GPUs to what the configuration offers. What that says itself stands.
func (c *Config) discoverGPUs(log logger) {
	count, counted := c.Resources[gpu.Resource]
	if counted && count == 0 {
		return
	}
	found, err := gpu.Discover(context.Background(), c.gpuHost)
	log.warn("look for GPUs", err)
	if c.gpus = found; len(found.Cards) == 0 {
		return
	}
	log.Info("found GPUs", zap.String("vendor", string(found.Vendor)), zap.Int("count", len(found.Cards)))
	if _, listed := c.DeviceFiles[gpu.Resource]; listed || count > len(found.Cards) {
		c.gpus.Cards = nil // the units are not the cards that were found
		return
	}
	if !counted {
		c.Resources = withEntry(c.Resources, gpu.Resource, len(found.Cards))
	}
	// Cards beyond the count are listed too, and so fenced off from every container.
	files := make([][]string, len(found.Cards))
	for unit, card := range found.Cards {
		files[unit] = []string{card.File}
	}
	c.DeviceFiles = withEntry(c.DeviceFiles, gpu.Resource, files)
}

// withEntry leaves the caller's map as it is.
func withEntry[V any](entries map[string]V, key string, value V) map[string]V {
	more := map[string]V{key: value}
	maps.Copy(more, entries)
	return more
}
