package nm

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"heddle/internal/english"
	"heddle/internal/retry"
)

// maxScriptOutput is how much of a health script's output is read.
const maxScriptOutput = 64 << 10

// failuresToRest is how many launches in a row must fail, through the node's fault, before it takes itself out.
const failuresToRest = 3

// restPolicy says how long a node that fails launches stays out.
var restPolicy = retry.Policy{First: 2 * time.Second, Max: time.Minute}

// A source is something that can make the node unhealthy.
type source int

const (
	fromDisks source = iota
	fromScript
	fromLaunches
	fromStop
	sources
)

// health decides whether the node takes new containers.
type health struct {
	log    logger
	outbox *outbox

	mu       sync.Mutex
	problems [sources]string
	// failures counts the launches that have failed since one did not, and rests the times out since then.
	failures, rests int
}

func (h *health) set(from source, problem string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.setLocked(from, problem)
}

func (h *health) setLocked(from source, problem string) {
	// Once the node is stopping, nothing else is news.
	if problem = clip(problem); h.problems[from] == problem || h.problems[fromStop] != "" {
		return
	}
	h.problems[from] = problem
	report := h.reportLocked()
	switch h.outbox.health(report); {
	case from == fromStop:
	case report == "":
		h.log.Info("the node is healthy again")
	default:
		h.log.Warn("the node is unhealthy, and gets no new containers", zap.String("report", report))
	}
}

// report is empty while the node is healthy.
func (h *health) report() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reportLocked()
}

func (h *health) reportLocked() string {
	return strings.Join(slices.DeleteFunc(slices.Clone(h.problems[:]), func(problem string) bool { return problem == "" }), "; ")
}

// launchFailed takes the node out for a while, since one that fails at once would win every placement.
// Only a launch can show that the cause is gone, so it then comes back on trial: one more failure takes it out for longer.
func (h *health) launchFailed(cause string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failures++; h.failures < failuresToRest || h.problems[fromLaunches] != "" {
		return
	}
	h.rests++
	rest := restPolicy.Delay(h.rests)
	h.setLocked(fromLaunches, fmt.Sprintf("its last %d containers failed through its own fault, and it tries again within %s: %s",
		h.failures, english.Duration(rest.Truncate(time.Second)+time.Second), cause))
	time.AfterFunc(rest, func() { h.set(fromLaunches, "") })
}

func (h *health) launchWorked() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures, h.rests = 0, 0
}

func (h *health) watchScript(ctx context.Context, config *Config) {
	for config.HealthScript != "" {
		problem := runHealthScript(ctx, config.HealthScript, config.HealthTimeout)
		if ctx.Err() != nil {
			return
		}
		if h.set(fromScript, problem); retry.Sleep(ctx, config.HealthInterval) != nil {
			return
		}
	}
}

// runHealthScript returns what is wrong: a line that begins with ERROR, as in YARN, or else the script's failure.
func runHealthScript(ctx context.Context, script string, timeout time.Duration) string {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var output cappedText
	command := exec.CommandContext(ctx, script)
	command.Stdout, command.Stderr, command.WaitDelay = &output, &output, time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	err := command.Run()
	for line := range strings.Lines(output.text.String()) {
		if strings.HasPrefix(line, "ERROR") {
			return "the health script says: " + strings.TrimSpace(line)
		}
	}
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return ""
	case ctx.Err() != nil:
		return fmt.Sprintf("the health script did not finish within %s", timeout)
	}
	return strings.TrimSuffix(fmt.Sprintf("the health script failed: %v: %s", err, strings.TrimSpace(output.text.String())), ": ")
}

// cappedText keeps the start of what is written to it.
type cappedText struct{ text strings.Builder }

func (c *cappedText) Write(data []byte) (int, error) {
	c.text.Write(data[:min(len(data), maxScriptOutput-c.text.Len())])
	return len(data), nil
}
