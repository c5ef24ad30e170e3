package storage

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"heddle/internal/storage/access"
)

func init() {
	access.Backends.Describe, access.Backends.AWSChain = describe, awsChain
}

// Resolve returns the file system that holds a location, as access.Parse takes it, and the path within it.
// Credentials come from the environment and the user's files, or in a container from its submitter.
// It connects to nothing.
func Resolve(location string) (FS, string, error) {
	place, err := access.Parse(location)
	if err != nil {
		return nil, "", err
	}
	var own access.Access
	if err := own.Load(place.Scheme); err != nil {
		return nil, "", err
	}
	return open(context.Background(), own, place, caller{forJob: access.InContainer(), proxy: true})
}

// ResolveFor is Resolve on behalf of a container's user. It takes credentials
// only from the container's secrets, never from this process. It refuses local
// paths, since it could not read them with that user's rights. The result works until ctx ends.
func ResolveFor(ctx context.Context, location, user string, secrets map[string][]byte) (FS, string, error) {
	place, err := access.Parse(location)
	if err != nil {
		return nil, "", err
	}
	theirs, err := access.Decode(secrets[access.SecretName])
	switch {
	case err != nil:
	case place.Scheme == "file":
		err = fmt.Errorf("%s must be opened by its user's own account", location)
	case place.Scheme == "s3" && theirs.S3 == nil:
		theirs.S3, err = access.AnonymousS3()
	case place.Scheme == "hdfs" && theirs.HDFS == nil:
		theirs.HDFS, err = access.HostHDFS(user)
	}
	if err != nil {
		return nil, "", err
	}
	return open(ctx, theirs, place, caller{forJob: true})
}

// caller says for whom a file system is opened.
type caller struct {
	// forJob means that the submitter has named the server, so silence is an outage and not a slip.
	forJob bool
	// proxy allows this process's HTTP proxy. Another user must not borrow it, or its password.
	proxy bool
}

func open(life context.Context, a access.Access, place access.Location, c caller) (store FS, path string, err error) {
	switch place.Scheme {
	case "s3":
		store, err = openS3(a.S3, place.Authority, c)
	case "hdfs":
		store, err = openHDFS(life, a.HDFS, place.Authority, c)
	default:
		store = local{}
	}
	return store, place.Path, err
}

func describe(ctx context.Context, location string) (size int64, modified time.Time, err error) {
	store, path, err := Resolve(location)
	if err != nil {
		return 0, time.Time{}, err
	}
	defer store.Close()
	entry, err := store.Stat(ctx, path)
	return entry.Size, entry.ModTime, cmp.Or(err, entry.Unreadable)
}
