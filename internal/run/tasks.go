package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"heddle/api/heddlev1"
)

// reportedFailures is how many failures the diagnostics describe.
const reportedFailures = 3

// killedStatus is what a shell reports for a process ended by SIGKILL.
const killedStatus = 137

// timedOutStatus is what timeout(1) exits with.
const timedOutStatus = 124

type failure struct {
	index int32
	exit  *heddlev1.Exit
}

// tasks tracks which indexes have run. Its memory follows the running containers, not the count.
type tasks struct {
	count int32
	gang  bool
	// stopping is set once a gang has lost a container. It starts again when all have ended, unless that one failed.
	stopping bool
	// next is the lowest index never started, and again holds those to start once more.
	next    int32
	again   []int32
	running map[string]int32

	succeeded, failed int32
	// failures holds those of the lowest indexes.
	failures []failure
}

func newTasks(count int32, gang bool) *tasks {
	return &tasks{count: count, gang: gang, running: map[string]int32{}}
}

func (t *tasks) waiting() int32 { return t.count - t.next + int32(len(t.again)) }

func (t *tasks) done() bool {
	return t.succeeded+t.failed == t.count || t.stopping && len(t.running) == 0
}

// start returns the index for a container to run.
func (t *tasks) start(containerID string) int32 {
	index := t.next
	if len(t.again) > 0 {
		index, t.again = t.again[0], t.again[1:]
	} else {
		t.next++
	}
	t.running[containerID] = index
	return index
}

// end takes an exit, and returns the containers that must stop because of it.
func (t *tasks) end(exit *heddlev1.Exit) (stop []string) {
	index := t.running[exit.ContainerId]
	delete(t.running, exit.ContainerId)
	switch {
	case t.stopping:
	case exit.Code == 0:
		t.succeeded++
	case exit.Blameless() && t.gang:
	case exit.Blameless():
		t.again = append(t.again, index)
	default:
		t.failed++
		t.failures = append(t.failures, failure{index, exit})
		slices.SortFunc(t.failures, func(a, b failure) int { return cmp.Compare(a.index, b.index) })
		t.failures = t.failures[:min(len(t.failures), reportedFailures)]
	}
	if t.gang && exit.Code != 0 && !t.stopping {
		t.stopping, stop = true, slices.Sorted(maps.Keys(t.running))
	}
	if t.stopping && len(t.running) == 0 && t.failed == 0 {
		*t = *newTasks(t.count, true)
	}
	return stop
}

func (t *tasks) progress() *heddlev1.Progress {
	message := fmt.Sprintf("%d/%d done, %d running", t.succeeded+t.failed, t.count, len(t.running))
	if t.failed > 0 {
		message += fmt.Sprintf(", %d failed", t.failed)
	}
	return &heddlev1.Progress{Fraction: float32(t.succeeded+t.failed) / float32(t.count), Message: message}
}

func (t *tasks) result() *heddlev1.FinishRequest {
	result := &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_SUCCEEDED, Progress: t.progress()}
	if t.failed == 0 {
		return result
	}
	result.Status, result.ExitCode = heddlev1.FinalStatus_FAILED, shellStatus(t.failures[0].exit.Code)
	if t.count == 1 {
		result.Diagnostics = describe(t.failures[0].exit)
		return result
	}
	result.Diagnostics = fmt.Sprintf("%d of %d containers failed", t.failed, t.count)
	if t.gang {
		result.Diagnostics += ", so the gang was stopped"
	}
	for _, f := range t.failures {
		result.Diagnostics += fmt.Sprintf("\nindex %d: %s", f.index, describe(f.exit))
	}
	return result
}

// shellStatus turns YARN's negative codes into a status that a process can exit with.
func shellStatus(code int32) int32 {
	switch {
	case code > 0:
		return code
	case code == heddlev1.ExitOverMemory:
		return killedStatus
	case code == heddlev1.ExitOverTimeLimit:
		return timedOutStatus
	}
	return 1
}

func describe(exit *heddlev1.Exit) string {
	if exit.Diagnostics == "" {
		return fmt.Sprintf("%s exited with status %d", exit.ContainerId, exit.Code)
	}
	return exit.ContainerId + ": " + strings.TrimSpace(exit.Diagnostics)
}
