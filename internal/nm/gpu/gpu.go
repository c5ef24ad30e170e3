// Package gpu finds a host's NVIDIA or AMD GPUs, and says what a container needs to use some of them.
//
// NVIDIA's are listed by nvidia-smi, and AMD's by the kernel's KFD topology. A
// node offers one vendor's cards, since to the scheduler one "gpu" is like another.
package gpu

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Resource is the named resource whose units are GPUs.
const Resource = "gpu"

// Vendor is who made a node's GPUs.
type Vendor string

// The vendors.
const (
	NVIDIA Vendor = "NVIDIA"
	AMD    Vendor = "AMD"
)

// Card is one GPU.
type Card struct {
	// File is the device file that only its container needs.
	File string
	// UUID is NVIDIA's name for it, whichever other cards can be seen.
	UUID string
}

// Set is a host's GPUs. The zero value stands for cards that are only counted in the configuration.
type Set struct {
	Vendor Vendor
	// Cards are the units of the resource, in order.
	Cards []Card
	// Shared are the device files that every user of a card needs.
	Shared []string
	// Driver has the host's libraries and tools that must match its kernel module, which no image can bring.
	Driver []string
}

// Host is where to look. The zero value is this host.
type Host struct {
	// Root stands for / in the paths of /dev and /sys.
	Root string
}

func (h Host) path(name string) string { return filepath.Join("/", h.Root, name) }

func (h Host) existing(names ...string) (paths []string) {
	for _, name := range names {
		if _, err := os.Stat(h.path(name)); err == nil {
			paths = append(paths, h.path(name))
		}
	}
	return paths
}

// Discover returns the host's GPUs. NVIDIA's come first: beside them, an AMD one is most often the processor's own graphics.
func Discover(ctx context.Context, host Host) (Set, error) {
	set, err := discoverNVIDIA(ctx, host)
	if len(set.Cards) > 0 {
		return set, nil
	}
	if amd, amdErr := discoverAMD(host); len(amd.Cards) > 0 || amdErr != nil {
		return amd, amdErr
	}
	return Set{}, err
}

// Variables returns what makes programs use exactly the given units; an empty
// list hides every card. A fenced container can open no other card's file, so
// the vendor's runtime numbers its own from 0.
//
// Only one variable is ever set. ROCm honours both vendors', and applies the second to what the first has left.
func (s Set) Variables(units []int, fenced bool) map[string]string {
	names := make([]string, len(units))
	for i, unit := range units {
		switch {
		case fenced:
			names[i] = strconv.Itoa(i)
		case unit < len(s.Cards) && s.Cards[unit].UUID != "":
			// CUDA puts the fastest card first, so its numbers need not be those of nvidia-smi.
			names[i] = s.Cards[unit].UUID
		default:
			names[i] = strconv.Itoa(unit)
		}
	}
	variable := "CUDA_VISIBLE_DEVICES"
	if s.Vendor == AMD {
		variable = "ROCR_VISIBLE_DEVICES"
	}
	return map[string]string{variable: strings.Join(names, ",")}
}
