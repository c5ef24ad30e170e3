package job

import (
	"encoding/gob"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/s2"
)

// Files and variables through which a job reaches its containers.
const (
	PlanFile   = ".heddle-job"
	SecretFile = ".heddle-job-secret"
	// ImageFile has the image of a job that runs in one. It may hold a login, so it is no part of the plan.
	ImageFile = ".heddle-job-image"
	// EnvProgram names the job, among those of its program, that a container serves.
	EnvProgram = "HEDDLE_MAPREDUCE_JOB"
	// EnvMaster is set for tasks: the ApplicationMaster's address, a space, and its fingerprint.
	EnvMaster = "HEDDLE_MAPREDUCE_MASTER"
)

// Setup is what every task knows about its job.
type Setup struct {
	AppID    string
	Settings map[string]string
	// Output is the URL of the output directory.
	Output        string
	Maps, Reduces int
	// Boundaries are the first keys of the partitions after the first, for a total order.
	Boundaries [][]byte
}

// JobID returns the ID that Hadoop would give the job.
func (s *Setup) JobID() string { return "job" + strings.TrimPrefix(s.AppID, "application") }

// Plan is a job as its client hands it to the ApplicationMaster.
type Plan struct {
	Setup
	Splits []Split
	Uber   bool
	// Notes are remarks for the end-of-job summary.
	Notes []string
	// Roots are the file systems that the job uses.
	Roots []string
	// TaskSpec is an encoded LaunchSpec.
	TaskSpec []byte
}

// formatVersion covers a plan, a journal and the messages between a task and its ApplicationMaster.
const formatVersion = 1

// Write stores a plan or a journal.
func Write(w io.Writer, value any) error {
	compressed := s2.NewWriter(w, s2.WriterConcurrency(1), s2.WriterBlockSize(64<<10))
	encoder := gob.NewEncoder(compressed)
	if err := encoder.Encode(formatVersion); err != nil {
		return err
	}
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return compressed.Close()
}

// Read loads what Write stored.
func Read(r io.Reader, value any) error {
	decoder := gob.NewDecoder(s2.NewReader(r, s2.ReaderMaxBlockSize(64<<10)))
	var version int
	if err := decoder.Decode(&version); err != nil {
		return err
	}
	if version != formatVersion {
		return fmt.Errorf("it has format %d, and this program reads format %d", version, formatVersion)
	}
	return decoder.Decode(value)
}
