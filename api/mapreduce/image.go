package mapreduce

import (
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
)

// maxInputMounts bounds the paths that a node checks at each launch.
const maxInputMounts = 32

// withMounts adds the job's local paths to an image, so that a node which would not show them refuses it by name.
// Otherwise the output could be written into the container's own files, and go with them.
func (p *planner) withMounts(image *heddlev1.Image) *heddlev1.Image {
	if image == nil {
		return nil
	}
	image = proto.CloneOf(image)
	var inputs []string
	for _, file := range p.files {
		if name, local := strings.CutPrefix(file.URL, "file://"); local {
			inputs = append(inputs, name)
		}
	}
	for len(inputs) > maxInputMounts {
		inputs = liftDeepest(inputs)
	}
	for _, name := range inputs {
		image.Mounts = append(image.Mounts, &heddlev1.Mount{Source: name})
	}
	if name, local := strings.CutPrefix(p.Output, "file://"); local {
		image.Mounts = append(image.Mounts, &heddlev1.Mount{Source: name, Writable: true})
	}
	return image
}

// liftDeepest replaces the deepest paths by their directories.
func liftDeepest(paths []string) []string {
	deepest := 0
	for _, name := range paths {
		deepest = max(deepest, strings.Count(name, "/"))
	}
	for i, name := range paths {
		if strings.Count(name, "/") == deepest {
			paths[i] = path.Dir(name)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
