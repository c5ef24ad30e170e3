package nm

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
	"heddle/internal/resource"
)

const (
	maxDiagnosticsBytes = 4 << 10
	stderrTailBytes     = 2 << 10
	// signalBase is what a shell adds to the number of a fatal signal.
	signalBase = 128
)

// exitKilled is that of a forced kill, for limits that YARN has no code for.
const exitKilled = signalBase + int32(syscall.SIGKILL)

// describeEnd says how a task ended, and why. stop is what it was told to report, if anything.
func describeEnd(t *task, stop *heddlev1.Exit, result container.Result, logDir string) *heddlev1.Exit {
	exit := &heddlev1.Exit{Usage: &heddlev1.Usage{PeakMemoryBytes: result.Usage.PeakBytes, CpuMs: result.Usage.CPU.Milliseconds()}}
	switch failure := result.Failure; {
	case stop != nil && !isOverLimit(stop):
		exit.Code, exit.Diagnostics = stop.Code, stop.Diagnostics
	case result.Usage.OverMemory || stop.GetCode() == heddlev1.ExitOverMemory:
		exit.Code, exit.Diagnostics = heddlev1.ExitOverMemory, overMemory(t.Process, t.MemoryOption, result.Usage.PeakBytes)
	case result.Usage.OverProcesses || stop != nil:
		exit.Code, exit.Diagnostics = exitKilled, fmt.Sprintf("the container tried to run more than its limit of %d processes and threads. "+
			"Ask for more vcores, or raise processes_per_vcore on the node", t.Process.MaxProcesses)
	case failure != nil && failure.Exec == syscall.ENOENT:
		exit.Code, exit.Diagnostics = exitNotFound, "cannot run the command: it needs a loader or interpreter that this node does not have"
	case failure != nil && failure.Exec != 0:
		exit.Code, exit.Diagnostics = exitCannotRun, "cannot run the command: "+failure.Text
	case failure != nil:
		exit.Code, exit.Diagnostics = heddlev1.ExitDisksFailed, "the node cannot start the container: "+failure.Text
	case !result.Known && t.adopted:
		exit.Code, exit.Diagnostics = heddlev1.ExitAborted, "it was lost while its NodeManager was down, and left no exit status"
	case !result.Known:
		exit.Code, exit.Diagnostics = heddlev1.ExitAborted, "it was lost: the process heddle-keeper, which runs its node's containers, was killed"
	case result.Status != 0:
		exit.Code, exit.Diagnostics = int32(result.Status), describeStatus(result.Status)
		if tail := tailOf(t.app.Account, logDir+"/stderr"); tail != "" {
			exit.Diagnostics += "; its stderr ends:\n" + tail
		}
	}
	if result.LostBytes > 0 {
		loss := fmt.Sprintf("%s of its output could not be written to its logs (%s)", resource.Size(result.LostBytes), result.LossCause)
		exit.Code, exit.Diagnostics = cmp.Or(exit.Code, heddlev1.ExitOverLogLimit), strings.TrimSuffix(loss+"; "+exit.Diagnostics, "; ")
	}
	return exit
}

func describeStatus(status int) string {
	const lastSignal = 31
	if signal := status - signalBase; signal > 0 && signal <= lastSignal {
		return fmt.Sprintf("the command exited with status %d (signal %d: %s)", status, signal, syscall.Signal(signal))
	}
	return fmt.Sprintf("the command exited with status %d", status)
}

func overMemory(handle container.Handle, option string, peakBytes int64) string {
	const step = 64 * resource.MiB
	limit, peak := resource.Size(handle.MemoryBytes), resource.Size(peakBytes)
	// Under a cgroup the peak cannot pass the limit, so the true need is unknown.
	try := (max(2*limit, peak+peak/4) + step - 1) / step * step
	return fmt.Sprintf("the container ran out of memory: its limit is %s and its peak was %s (enforced by %s). "+
		"Ask for more, such as %s%dm", limit, peak, handle.Mode, cmp.Or(option, "--memory "), try.MiB())
}

// tailOf returns the last lines of a file that the account controls.
func tailOf(owner account.Account, path string) string {
	file, info, err := owner.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	tail := make([]byte, min(info.Size(), stderrTailBytes))
	n, _ := file.ReadAt(tail, info.Size()-int64(len(tail)))
	text := strings.Trim(string(tail[:n]), "\x00\r\n")
	if _, whole, found := strings.Cut(text, "\n"); found && info.Size() > stderrTailBytes {
		return whole
	}
	return text
}

// clip makes text fit to send: protobuf refuses invalid UTF-8.
func clip(text string) string {
	text = strings.ToValidUTF8(text, "?")
	if len(text) > maxDiagnosticsBytes {
		return strings.ToValidUTF8(text[:maxDiagnosticsBytes-len("...")], "") + "..."
	}
	return text
}

// isOverLimit reports whether a stop is for a limit of memory or processes, whose words wait for the last measurement.
func isOverLimit(stop *heddlev1.Exit) bool {
	return stop.Diagnostics == "" && (stop.Code == heddlev1.ExitOverMemory || stop.Code == exitKilled)
}
