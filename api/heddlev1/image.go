package heddlev1

import (
	"slices"
	"strings"
)

// FeatureImages is reported by the nodes that can run container images.
const FeatureImages = "images"

// EnvRuntimeType set to "docker" is YARN's way to ask for an image.
const EnvRuntimeType = "YARN_CONTAINER_RUNTIME_TYPE"

// InImage reports whether the container runs in an image, by its own field or by YARN's variables.
func (s *LaunchSpec) InImage() bool {
	return s.GetImage() != nil || strings.EqualFold(strings.TrimSpace(s.GetEnv()[EnvRuntimeType]), "docker")
}

// Features returns what an ask must require of a node, for it to be able to launch s.
func (s *LaunchSpec) Features() []string {
	if s.InImage() {
		return []string{FeatureImages}
	}
	return nil
}

// Fetched returns all the files that a node fetches for s, its image's among them.
func (s *LaunchSpec) Fetched() []*ShippedFile {
	if file := s.GetImage().GetFile(); file != nil {
		return append(slices.Clone(s.Files), file)
	}
	return s.GetFiles()
}
