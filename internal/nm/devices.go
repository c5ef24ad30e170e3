package nm

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"heddle/internal/nm/container"
)

// devices says, for each named resource, which of its numbered units are taken.
type devices map[string][]bool

func newDevices(counts map[string]int) devices {
	d := devices{}
	for name, count := range counts {
		d[name] = make([]bool, count)
	}
	return d
}

// take hands out all that is wanted, or nothing.
func (d devices) take(wanted map[string]int64) (map[string][]int, error) {
	chosen := map[string][]int{}
	for name, count := range wanted {
		for index, taken := range d[name] {
			if !taken && int64(len(chosen[name])) < count {
				chosen[name] = append(chosen[name], index)
			}
		}
		if free := len(chosen[name]); int64(free) < count {
			return nil, fmt.Errorf("the container needs %d %s, and this node has %d free", count, name, free)
		}
	}
	d.mark(chosen, true)
	return chosen, nil
}

func (d devices) mark(units map[string][]int, taken bool) {
	for name, indexes := range units {
		for _, index := range indexes {
			// The node may have been restarted with fewer.
			if index >= 0 && index < len(d[name]) {
				d[name][index] = taken
			}
		}
	}
}

// deviceFiles has, for each named resource that is fenced off, the devices of each of its units.
type deviceFiles map[string][][]container.Device

func findDeviceFiles(paths map[string][][]string) (deviceFiles, error) {
	files := deviceFiles{}
	for name, units := range paths {
		files[name] = make([][]container.Device, len(units))
		for index, unit := range units {
			for _, path := range unit {
				device, err := container.DeviceAt(path)
				if err != nil {
					return nil, fmt.Errorf("device_files: %w", err)
				}
				files[name][index] = append(files[name][index], device)
			}
		}
	}
	return files, nil
}

func (f deviceFiles) fenced(name string) bool { return len(f[name]) > 0 }

// hiddenFrom returns the devices that belong to none of the given units. Several units may share one.
func (f deviceFiles) hiddenFrom(own map[string][]int) []container.Device {
	var hidden, allowed []container.Device
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for index, unit := range f[name] {
			if slices.Contains(own[name], index) {
				allowed = append(allowed, unit...)
			} else {
				hidden = append(hidden, unit...)
			}
		}
	}
	return slices.DeleteFunc(hidden, func(device container.Device) bool { return slices.Contains(allowed, device) })
}

// deviceVariables names a container's units of a resource.
func deviceVariables(name string, indexes []int) map[string]string {
	texts := make([]string, len(indexes))
	for i, index := range indexes {
		texts[i] = strconv.Itoa(index)
	}
	variable := "HEDDLE_RESOURCE_" + strings.NewReplacer(".", "_", "/", "_", "-", "_").Replace(strings.ToUpper(name))
	return map[string]string{variable: strings.Join(texts, ",")}
}
