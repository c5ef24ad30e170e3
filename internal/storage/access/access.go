// Package access is the part of storage that a submitter needs: what a location is, and how
// this process reaches it, in a form that can travel to a container. It links no HDFS, S3 or
// AWS library. What needs one is asked of Backends, in the programs that have them.
package access

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"heddle/api/heddlev1"
)

// SecretName is the private file, in a container's directory, that holds its submitter's access to storage.
const SecretName = ".heddle-storage"

// Backends is filled in by package storage.
var Backends struct {
	// Describe asks a server about a file.
	Describe func(ctx context.Context, location string) (size int64, modified time.Time, err error)
	// AWSChain returns a source of keys from the AWS SDK's credential chain.
	AWSChain func() (func() (Keys, error), error)
}

// Access is all that one user needs to reach remote storage.
type Access struct {
	S3   *S3   `json:"s3,omitempty"`
	HDFS *HDFS `json:"hdfs,omitempty"`
}

// Secrets returns what to add to LaunchSpec.secrets so that a container reaches
// the locations as this process does. It is empty if they are all local.
func Secrets(locations ...string) (map[string][]byte, error) {
	var needed Access
	for _, text := range locations {
		location, err := Parse(text)
		if err == nil {
			err = needed.Load(location.Scheme)
		}
		if err != nil {
			return nil, err
		}
	}
	secrets := map[string][]byte{}
	if needed == (Access{}) {
		return secrets, nil
	}
	var err error
	secrets[SecretName], err = json.Marshal(needed)
	return secrets, err
}

// InContainer reports whether this process is part of an application.
func InContainer() bool { return os.Getenv(heddlev1.EnvContainerID) != "" }

// Load fills in this process's access for one scheme. It comes from the
// environment and the user's files, or in a container from its submitter.
func (a *Access) Load(scheme string) (err error) {
	if scheme == "file" {
		return nil
	}
	var given Access
	if InContainer() {
		content, err := os.ReadFile(SecretName)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if given, err = Decode(content); err != nil {
			return err
		}
	}
	if scheme == "s3" {
		if a.S3 = cmp.Or(a.S3, given.S3); a.S3 == nil {
			a.S3, err = findS3()
		}
	} else if a.HDFS = cmp.Or(a.HDFS, given.HDFS); a.HDFS == nil {
		a.HDFS, err = findHDFS()
	}
	return err
}

// Decode reads the content of SecretName, which may be empty.
func Decode(content []byte) (a Access, err error) {
	// The parser's own message could quote a key.
	if len(content) > 0 && json.Unmarshal(content, &a) != nil {
		return a, fmt.Errorf("the container's secret %s cannot be understood", SecretName)
	}
	return a, nil
}
