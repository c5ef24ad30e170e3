package nm

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"

	"heddle/api/heddlev1"
	"heddle/internal/atomicfile"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
)

// appRecord is what a restart must know of an application.
type appRecord struct {
	User    string          `json:"user"`
	Account account.Account `json:"account"`
	// Dirs are its directories, one in each local directory that was usable.
	Dirs        []string          `json:"dirs"`
	ServiceData map[string][]byte `json:"service_data,omitempty"`
	// Evicted says why its files were deleted before its end. It runs nothing more here.
	Evicted string `json:"evicted,omitempty"`
}

// taskRecord is what a restart must know of a container.
type taskRecord struct {
	Claims       *heddlev1.ContainerClaims `json:"claims"`
	Dir          string                    `json:"dir"`
	Devices      map[string][]int          `json:"devices,omitempty"`
	Process      container.Handle          `json:"process"`
	StartedAtMs  int64                     `json:"started_at_ms,omitempty"`
	FinishedAtMs int64                     `json:"finished_at_ms,omitempty"`
	// MemoryOption is the launch spec's.
	MemoryOption string `json:"memory_option,omitempty"`
	// Cached names the entries of the file cache that it uses.
	Cached []string `json:"cached,omitempty"`
	// Stop is the exit to report because it was told to stop.
	Stop *heddlev1.Exit `json:"stop,omitempty"`
	Exit *heddlev1.Exit `json:"exit,omitempty"`
	// Forgotten is set once the ResourceManager needs its exit no more.
	Forgotten bool `json:"forgotten,omitempty"`
}

// journalLine holds one record, which replaces any earlier one of the same application or container.
type journalLine struct {
	App       *appRecord  `json:"app,omitempty"`
	Container *taskRecord `json:"container,omitempty"`
}

// journal is an application's records on this node, as lines of JSON. It is not
// synced: it need only outlast the NodeManager, as containers do not outlast the host.
type journal struct {
	path string
	file *os.File
	// lines counts what has been written since the last rewrite.
	lines int
}

// append starts each line afresh, so that one cut short by a full disk spoils no other.
func (j *journal) append(line journalLine) error {
	content, err := json.Marshal(line)
	if err != nil {
		return err
	}
	if j.file == nil {
		if j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return err
		}
	}
	j.lines++
	_, err = j.file.Write(append([]byte{'\n'}, content...))
	return err
}

// rewrite replaces the journal by lines.
func (j *journal) rewrite(lines []journalLine) error {
	var content bytes.Buffer
	for _, line := range lines {
		if err := json.NewEncoder(&content).Encode(line); err != nil {
			return err
		}
	}
	j.close()
	j.lines = 0
	return atomicfile.Write(j.path, content.Bytes(), 0o600)
}

func (j *journal) close() {
	if j.file != nil {
		j.file.Close()
		j.file = nil
	}
}

// replay is a journal's latest records.
type replay struct {
	app        *appRecord
	containers map[string]*taskRecord
	// damaged counts the lines that could not be read.
	damaged int
}

func readJournal(from io.Reader) (replay, error) {
	result := replay{containers: map[string]*taskRecord{}}
	lines := bufio.NewReader(from)
	for {
		text, err := lines.ReadBytes('\n')
		if len(bytes.TrimSpace(text)) > 0 {
			result.add(text)
		}
		if errors.Is(err, io.EOF) {
			return result, nil
		}
		if err != nil {
			return result, err
		}
	}
}

func (r *replay) add(text []byte) {
	var line journalLine
	switch err := json.Unmarshal(text, &line); {
	case err == nil && line.App != nil:
		r.app = line.App
	case err == nil && line.Container != nil && line.Container.Claims != nil && line.Container.Process.Valid():
		r.containers[line.Container.Claims.ContainerId] = line.Container
	default:
		r.damaged++
	}
}
