package client

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"heddle/api/heddlev1"
)

// AddFile ships a local file or a URL, and adds it to spec. A suffix #NAME renames it, as in Hadoop.
// An archive is unpacked into a directory of its name.
func (c *Client) AddFile(ctx context.Context, spec *heddlev1.LaunchSpec, source string, archive bool) (*heddlev1.ShippedFile, error) {
	source, name := SplitName(source)
	file, err := c.Ship(ctx, source)
	if err != nil {
		return nil, err
	}
	if file.Archive = archive; name != "" {
		file.Name = path.Clean(name)
	}
	if !filepath.IsLocal(file.Name) || file.Name == "." {
		return nil, fmt.Errorf("cannot ship %s as %q: the name must lie within the container's directory", source, file.Name)
	}
	if slices.ContainsFunc(spec.Files, func(other *heddlev1.ShippedFile) bool { return other.Name == file.Name }) {
		return nil, fmt.Errorf("two shipped files are called %s: rename one with %s#NAME", file.Name, source)
	}
	spec.Files = append(spec.Files, file)
	return file, nil
}

// SplitName cuts LOCATION#NAME in two. It leaves a source whole if a file has that very name.
func SplitName(source string) (location, name string) {
	mark := strings.LastIndexByte(source, '#')
	if _, err := os.Stat(source); err == nil || mark < 0 {
		return source, ""
	}
	return source[:mark], source[mark+1:]
}
