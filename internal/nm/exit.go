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

// exitOf says how a task ended, and why.
func (a *Agent) exitOf(t *task, result container.Result, logDir string) *heddlev1.Exit {
	exit := &heddlev1.Exit{Usage: &heddlev1.Usage{PeakMemoryBytes: result.Usage.PeakBytes, CpuMs: result.Usage.CPU.Milliseconds()}}
	switch stop := a.stopOf(t); {
	case stop != nil && stop.Code != heddlev1.ExitOverMemory:
		exit.Code, exit.Diagnostics = stop.Code, stop.Diagnostics
	case stop != nil || result.Usage.OverMemory:
		exit.Code, exit.Diagnostics = heddlev1.ExitOverMemory, overMemory(t.Process, t.MemoryOption, result.Usage.PeakBytes)
	case !result.Known:
		exit.Code, exit.Diagnostics = heddlev1.ExitAborted, "it was killed while its NodeManager was down, and left no exit status"
	case result.Status != 0:
		exit.Code, exit.Diagnostics = int32(result.Status), describeStatus(result.Status)
		if tail := tailOf(t.app.Account, logDir+"/stderr"); tail != "" {
			exit.Diagnostics += "; its stderr ends:\n" + tail
		}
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
