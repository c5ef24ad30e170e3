package storage

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// Resolve returns the file system that holds location, and the path within it.
// A location is a plain path, or a file://, hdfs:// or s3:// URL. Nothing in it
// is escaped: spaces, colons, % and ? are part of the name, as are "//", "." and ".." in an S3 key.
//
// Credentials come from the environment and the user's files, or in a container from its Secrets.
func Resolve(location string) (FS, string, error) {
	place, err := parse(location)
	if err != nil {
		return nil, "", err
	}
	var own access
	if err := own.load(place.scheme); err != nil {
		return nil, "", err
	}
	return own.open(context.Background(), place)
}

// ResolveFor is Resolve on behalf of a container's user. It takes credentials
// only from the container's secrets, never from this process. It refuses local
// paths, since it could not read them with that user's rights. The result works until ctx ends.
func ResolveFor(ctx context.Context, location, user string, secrets map[string][]byte) (FS, string, error) {
	place, err := parse(location)
	if err != nil {
		return nil, "", err
	}
	var theirs access
	if err := theirs.decode(secrets[SecretName]); err != nil {
		return nil, "", err
	}
	switch {
	case place.scheme == "file":
		return nil, "", fmt.Errorf("%s must be opened by its user's own account", location)
	case place.scheme == "s3" && theirs.S3 == nil:
		theirs.S3, err = findS3Server()
	case place.scheme == "hdfs" && theirs.HDFS == nil:
		theirs.HDFS, err = findHDFSServers(user)
	}
	if err != nil {
		return nil, "", err
	}
	if theirs.S3 != nil {
		theirs.S3.direct = true
	}
	return theirs.open(ctx, place)
}

func (a *access) open(life context.Context, p place) (store FS, path string, err error) {
	switch p.scheme {
	case "s3":
		store, err = openS3(a.S3, p.authority)
	case "hdfs":
		store, err = openHDFS(life, a.HDFS, p.authority)
	default:
		store = local{}
	}
	return store, p.path, err
}

// place is a parsed location.
type place struct {
	scheme, authority, path string
}

var schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*$`)

func parse(location string) (place, error) {
	if location == "" {
		return place{}, errors.New("the path is empty")
	}
	scheme, rest, isURL := strings.Cut(location, "://")
	if !isURL || !schemePattern.MatchString(scheme) {
		// Hadoop's tools print local paths as file:/path.
		if strings.HasPrefix(location, "file:/") {
			location = strings.TrimPrefix(location, "file:")
		}
		absolute, err := filepath.Abs(location)
		return place{scheme: "file", path: absolute}, err
	}
	authority, name, _ := strings.Cut(rest, "/")
	p := place{strings.ToLower(scheme), authority, path.Clean("/" + name)}
	if strings.Contains(authority, "@") || p.isS3() && strings.Contains(authority, ":") {
		// The location is not repeated, since it may hold a password.
		return place{}, fmt.Errorf("a %s:// URL may not hold a user name or key: put credentials in the environment", p.scheme)
	}
	switch {
	case p.scheme == "file" && authority != "" && authority != "localhost":
		return place{}, fmt.Errorf("%s names the host %q: write a local path with three slashes, as file:///%s", location, authority, rest)
	case p.isS3() && authority == "":
		return place{}, fmt.Errorf("%s names no bucket: write s3://BUCKET/PATH", location)
	case p.isS3():
		p.scheme, p.path = "s3", "/"+name
	case p.scheme != "file" && p.scheme != "hdfs":
		return place{}, fmt.Errorf("%s:// is not supported: use a path, file://, hdfs:// or s3://", p.scheme)
	}
	return p, nil
}

func (p place) isS3() bool { return p.scheme == "s3" || p.scheme == "s3a" }
