package access

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// Location is a parsed path or URL.
type Location struct {
	// Scheme is file, hdfs or s3.
	Scheme, Authority, Path string
}

func (l Location) String() string { return l.Scheme + "://" + l.Authority + l.Path }

var schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*$`)

// Parse takes a plain path, or a file://, hdfs:// or s3:// URL. Nothing in it is escaped:
// spaces, colons, % and ? are part of the name, as are "//", "." and ".." in an S3 key.
func Parse(location string) (Location, error) {
	if location == "" {
		return Location{}, errors.New("the path is empty")
	}
	scheme, rest, isURL := strings.Cut(location, "://")
	if !isURL || !schemePattern.MatchString(scheme) {
		// Hadoop's tools print local paths as file:/path.
		if strings.HasPrefix(location, "file:/") {
			location = strings.TrimPrefix(location, "file:")
		}
		absolute, err := filepath.Abs(location)
		return Location{Scheme: "file", Path: absolute}, err
	}
	authority, name, _ := strings.Cut(rest, "/")
	l := Location{strings.ToLower(scheme), authority, path.Clean("/" + name)}
	if strings.Contains(authority, "@") || l.isS3() && strings.Contains(authority, ":") {
		// The location is not repeated, since it may hold a password.
		return Location{}, fmt.Errorf("a %s:// URL may not hold a user name or key: put credentials in the environment", l.Scheme)
	}
	switch {
	case l.Scheme == "file" && authority != "" && authority != "localhost":
		return Location{}, fmt.Errorf("%s names the host %q: write a local path with three slashes, as file:///%s", location, authority, rest)
	case l.isS3() && authority == "":
		return Location{}, fmt.Errorf("%s names no bucket: write s3://BUCKET/PATH", location)
	case l.isS3():
		l.Scheme, l.Path = "s3", "/"+name
	case l.Scheme != "file" && l.Scheme != "hdfs":
		return Location{}, fmt.Errorf("%s:// is not supported: use a path, file://, hdfs:// or s3://", l.Scheme)
	}
	return l, nil
}

func (l Location) isS3() bool { return l.Scheme == "s3" || l.Scheme == "s3a" }
