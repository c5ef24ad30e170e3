// Package run is the application behind `heddle run`: one command in many containers.
package run

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/client"
	"heddle/api/heddlev1"
)

// MasterCommand is the hidden heddle command that runs Master.
const MasterCommand = "run-master"

// Variables that tell a container which one it is.
const (
	EnvIndex = "HEDDLE_INDEX"
	EnvCount = "HEDDLE_COUNT"
)

const (
	masterMemoryMiB = 128
	// The ApplicationMaster reads its job from two private files, each one message.
	askFile    = "run.ask"
	launchFile = "run.launch"
)

// Job is a command to run Count times.
type Job struct {
	Count int32
	Size  *heddlev1.Resource
	// Hosts, if any, are the only ones to run on.
	Hosts []string
	// Gang starts all containers together, and stops all when one fails or is preempted.
	Gang bool
	// TimeLimit, if not 0, is how long each container may run.
	TimeLimit time.Duration
	Launch    *heddlev1.LaunchSpec
}

// AppSpec returns the application that runs the job. Its name is the program's
// alone: every user sees it, and arguments may hold secrets.
func (j Job) AppSpec() (*heddlev1.AppSpec, error) {
	ask := &heddlev1.Ask{Priority: 1, Size: j.Size, Count: j.Count, Hosts: map[string]int32{}, Strict: len(j.Hosts) > 0}
	ask.Features = j.Launch.Features()
	ask.Gang, ask.TimeLimitMs = j.Gang, j.TimeLimit.Milliseconds()
	for _, host := range j.Hosts {
		if name, _, err := net.SplitHostPort(host); err == nil {
			return nil, fmt.Errorf("%s names a node, and placement goes by host: write %s", host, name)
		}
		ask.Hosts[host] = j.Count
	}
	var err error
	if j.Launch.Secrets, err = client.StorageSecrets(j.Launch.Fetched()); err != nil {
		return nil, err
	}
	askData, askErr := proto.Marshal(ask)
	launchData, launchErr := proto.Marshal(j.Launch)
	spec := &heddlev1.AppSpec{
		Name: path.Base(j.Launch.Argv[0]), Type: "RUN",
		Master: &heddlev1.LaunchSpec{
			Argv:    []string{"heddle", MasterCommand},
			Secrets: map[string][]byte{askFile: askData, launchFile: launchData},
		},
		MasterSize:    &heddlev1.Resource{MemoryMib: masterMemoryMiB},
		ExpectedSizes: []*heddlev1.Resource{j.Size},
	}
	if j.Gang {
		spec.ExpectedGangs = []*heddlev1.Ask{{Size: j.Size, Count: j.Count}}
	}
	return spec, errors.Join(askErr, launchErr)
}

func readMessage(name string, message proto.Message) error {
	data, err := os.ReadFile(name)
	if err != nil {
		return fmt.Errorf("this is the ApplicationMaster of `heddle run`, and has no job: %w", err)
	}
	return proto.Unmarshal(data, message)
}
