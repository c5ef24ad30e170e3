// Package jhist reads the history file that Hadoop's MapReduce master writes, in its JSON form: two
// lines of heading, then one event a line. A job's owner controls the file, so all that is kept is bounded.
package jhist

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "heddle/internal/hadoop/hadooppb"
)

const (
	heading      = "Avro-Json"
	maxLineBytes = 4 << 20
	// Past maxTaskBytes of the file, only events about the whole job are read. A task takes some 8 KiB.
	maxTaskBytes = 128 << 20
)

// Job is what a history file says.
type Job struct {
	Uber          bool
	Maps, Reduces Progress
	// Counters is nil unless the job succeeded.
	Counters    *pb.Counters
	Completions []*pb.Completion
	// Tasks holds the ended tasks of the type that was asked for.
	Tasks []*pb.TaskReport
	// Partial is set if some events about tasks are left out.
	Partial bool

	failures map[attemptKey]string
}

// Progress counts the tasks of one type.
type Progress struct{ Succeeded, Total int }

// Fraction is 0 where there are no tasks.
func (p Progress) Fraction() float32 { return min(1, float32(p.Succeeded)/float32(max(1, p.Total))) }

type attemptKey struct {
	kind          pb.TaskId_Type
	task, attempt int32
}

func keyOf(id *pb.TaskAttemptId) attemptKey {
	return attemptKey{id.GetTask().GetType(), id.GetTask().GetNumber(), id.GetNumber()}
}

// Diagnostics says why an attempt failed or was killed.
func (j *Job) Diagnostics(attempt *pb.TaskAttemptId) []string {
	if text := j.failures[keyOf(attempt)]; text != "" {
		return []string{text}
	}
	return nil
}

// event has the fields of every kind of event that is read.
type event struct {
	Uberized                bool
	TotalMaps, TotalReduces int
	TotalCounters           *counters
	Counters                *counters
	TaskID, AttemptID       string
	SuccessfulAttemptID     struct{ String string }
	StartTime, FinishTime   int64
	Status                  string
	Hostname                string
	Port                    int
	Error                   string
}

type counters struct {
	Groups []struct {
		Name, DisplayName string
		Counts            []struct {
			Name, DisplayName string
			Value             int64
		}
	}
}

type reader struct {
	Job
	id     *pb.JobId
	wanted *pb.TaskId_Type
	tasks  map[int32]*pb.TaskReport
}

// Read reads the history of the job id. It reports on tasks, which takes more memory, only if tasks names their type.
func Read(file io.Reader, id *pb.JobId, tasks *pb.TaskId_Type) (*Job, error) {
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLineBytes)
	if !lines.Scan() || lines.Text() != heading || !lines.Scan() {
		return nil, cmp.Or(lines.Err(), errors.New("the job's history is not in JSON: leave mapreduce.jobhistory.jhist.format as Heddle sets it"))
	}
	r := &reader{Job: Job{failures: map[attemptKey]string{}}, id: id, wanted: tasks, tasks: map[int32]*pb.TaskReport{}}
	for read := 0; lines.Scan(); {
		line := bytes.TrimSpace(lines.Bytes())
		if read += len(line); read > maxTaskBytes && !bytes.HasPrefix(line, []byte(`{"type":"JOB_`)) {
			r.Partial = true
		} else if len(line) > 0 && r.apply(line) != nil {
			r.Partial = true
		}
	}
	for _, number := range slices.Sorted(maps.Keys(r.tasks)) {
		if task := r.tasks[number]; task.State != nil {
			r.Tasks = append(r.Tasks, task)
		}
	}
	return &r.Job, lines.Err()
}

func (r *reader) apply(line []byte) error {
	var record struct {
		Type string
		// Event has one entry, under the name of a Java class.
		Event map[string]event
	}
	if err := json.Unmarshal(line, &record); err != nil {
		return err
	}
	for _, e := range record.Event {
		switch record.Type {
		case "JOB_INITED":
			r.Uber, r.Maps.Total, r.Reduces.Total = e.Uberized, e.TotalMaps, e.TotalReduces
		case "JOB_FINISHED":
			r.Counters = e.TotalCounters.message()
		case "TASK_STARTED", "TASK_FINISHED", "TASK_FAILED":
			return r.applyTask(record.Type, e)
		case "MAP_ATTEMPT_FINISHED", "REDUCE_ATTEMPT_FINISHED":
			return r.applyAttempt(pb.Completion_SUCCEEDED, e)
		case "MAP_ATTEMPT_FAILED", "REDUCE_ATTEMPT_FAILED":
			return r.applyAttempt(pb.Completion_FAILED, e)
		case "MAP_ATTEMPT_KILLED", "REDUCE_ATTEMPT_KILLED":
			return r.applyAttempt(pb.Completion_KILLED, e)
		}
	}
	return nil
}

func (r *reader) applyTask(kind string, e event) error {
	first, err := r.parseID(e.TaskID + "_0")
	if err != nil {
		return err
	}
	id := first.Task
	if kind == "TASK_FINISHED" && id.GetType() == pb.TaskId_MAP {
		r.Maps.Succeeded++
	} else if kind == "TASK_FINISHED" {
		r.Reduces.Succeeded++
	}
	if r.wanted == nil || *r.wanted != id.GetType() {
		return nil
	}
	task := cmp.Or(r.tasks[id.GetNumber()], &pb.TaskReport{Task: id, Counters: &pb.Counters{}})
	r.tasks[id.GetNumber()] = task
	switch kind {
	case "TASK_STARTED":
		task.StartedAtMs = &e.StartTime
	case "TASK_FINISHED":
		task.State, task.Progress, task.FinishedAtMs = pb.TaskReport_SUCCEEDED.Enum(), new(float32(1)), &e.FinishTime
		task.Counters = cmp.Or(e.Counters.message(), task.Counters)
		task.SuccessfulAttempt, err = r.parseID(e.SuccessfulAttemptID.String)
	default:
		task.State, task.FinishedAtMs, task.Diagnostics = pb.TaskReport_FAILED.Enum(), &e.FinishTime, []string{e.Error}
		if e.Status == "KILLED" {
			task.State = pb.TaskReport_KILLED.Enum()
		}
	}
	return err
}

func (r *reader) applyAttempt(status pb.Completion_Status, e event) error {
	id, err := r.parseID(e.AttemptID)
	if err != nil {
		return err
	}
	r.Completions = append(r.Completions, &pb.Completion{
		Attempt: id, Status: &status, Number: new(int32(len(r.Completions))), NodeUrl: new(fmt.Sprintf("http://%s:%d", e.Hostname, e.Port)),
	})
	if e.Error != "" {
		r.failures[keyOf(id)] = e.Error
	}
	return nil
}

// parseID reads an ID such as attempt_1700000000000_0001_m_000002_0.
func (r *reader) parseID(text string) (*pb.TaskAttemptId, error) {
	if parts := strings.Split(text, "_"); len(parts) == 6 {
		kind := map[string]pb.TaskId_Type{"m": pb.TaskId_MAP, "r": pb.TaskId_REDUCE}[parts[3]]
		task, taskErr := strconv.ParseInt(parts[4], 10, 32)
		attempt, attemptErr := strconv.ParseInt(parts[5], 10, 32)
		if kind != 0 && taskErr == nil && attemptErr == nil {
			return &pb.TaskAttemptId{Task: &pb.TaskId{Job: r.id, Type: &kind, Number: new(int32(task))}, Number: new(int32(attempt))}, nil
		}
	}
	return nil, fmt.Errorf("%.100q is not the ID of an attempt", text)
}

func (c *counters) message() *pb.Counters {
	if c == nil {
		return nil
	}
	all := &pb.Counters{}
	for _, g := range c.Groups {
		group := &pb.Counters_Group{Name: &g.Name, DisplayName: &g.DisplayName}
		for _, count := range g.Counts {
			counter := &pb.Counters_Counter{Name: &count.Name, DisplayName: &count.DisplayName, Value: &count.Value}
			group.Counters = append(group.Counters, &pb.Counters_CounterEntry{Name: counter.Name, Counter: counter})
		}
		all.Groups = append(all.Groups, &pb.Counters_GroupEntry{Name: group.Name, Group: group})
	}
	return all
}
