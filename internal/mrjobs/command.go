package mrjobs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
	"heddle/internal/mr/task"
)

const (
	pipeBuffer = 64 << 10
	// stderrTail is how much of a failed command's stderr the user is shown.
	stderrTail = 2 << 10
	stopGrace  = 500 * time.Millisecond
)

// command is a user's shell command, in one of its roles.
type command struct {
	role, text string
	// variables are its own NAME=VALUE pairs.
	variables []string
}

// run feeds the command, passes each line of its output to take, and lets its exit status decide.
func (s *streaming) run(c command, t mapreduce.Task, settings mapreduce.Settings, take func(line []byte), feed func(*bufio.Writer)) error {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	shipped, err := shippedPrograms()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", shipped.script(c.text))
	cmd.Env = slices.Concat(os.Environ(), s.settingVariables(settings), c.variables)
	// The reading end stays open here too, so a command that stops reading breaks no pipe.
	input, feedEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer input.Close()
	helpers.Go(func() {
		defer feedEnd.Close()
		w := bufio.NewWriterSize(feedEnd, pipeBuffer)
		feed(w)
		_ = w.Flush() // fails only once the command has
	})
	// A failed command's own children may keep the pipe open.
	defer feedEnd.Close()
	cmd.Stdin = input
	tail, err := s.converse(ctx, cmd, t, take)
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || !s.ignoreExit) {
		return c.failure(ctx, err, tail)
	}
	return countUnread(input, t)
}

func (c command) failure(ctx context.Context, err error, tail string) error {
	var hint string
	switch signalOf(err) {
	case syscall.SIGTERM:
		// A container that is stopped signals all its processes, and the command may just be the first to go.
		select {
		case <-ctx.Done():
		case <-time.After(stopGrace):
		}
	case syscall.SIGKILL:
		hint = "\nIt was killed, as happens when a container runs out of memory: try a larger --memory"
	default:
		hint = c.scriptProblem()
	}
	if tail != "" {
		tail = "\nthe end of its stderr:\n" + tail
	}
	return fmt.Errorf("the %s `%s` failed: %w%s%s", c.role, c.text, err, tail, hint)
}

// signalOf returns the signal that ended the shell, or that it says ended its command.
func signalOf(err error) syscall.Signal {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return 0
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return status.Signal()
	}
	return syscall.Signal(exit.ExitCode() - 128)
}

// scriptProblem explains why a script that was saved on Windows cannot be started.
func (c command) scriptProblem() string {
	name, _, _ := strings.Cut(strings.TrimSpace(c.text), " ")
	script, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer script.Close()
	first, _ := bufio.NewReader(script).ReadSlice('\n')
	switch {
	case bytes.HasPrefix(first, []byte("\ufeff#!")):
		return "\n" + name + " begins with a byte order mark: save it without one"
	case bytes.HasPrefix(first, []byte("#!")) && bytes.HasSuffix(first, []byte("\r\n")):
		return "\n" + name + " has CRLF line ends: save it with LF"
	}
	return ""
}

// converse runs cmd to its end, and returns the end of its stderr.
func (s *streaming) converse(ctx context.Context, cmd *exec.Cmd, t mapreduce.Task, take func([]byte)) (tail string, err error) {
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	if err := errors.Join(outErr, errErr); err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	abandon := func() {
		_ = cmd.Process.Kill()
		stdout.Close()
		stderr.Close()
	}
	defer context.AfterFunc(ctx, abandon)()
	tails := make(chan string, 1)
	go func() { tails <- s.readStderr(stderr, t) }()
	lines := task.NewScanner(stdout, s.lineLimit)
	for line, ok := lines.Line(); ok; line, ok = lines.Line() {
		take(line)
		t.KeepAlive()
	}
	if lines.Err() != nil {
		abandon()
	}
	tail, err = <-tails, cmd.Wait()
	if lines.Err() != nil {
		err = fmt.Errorf("in its output, %w", lines.Err())
	}
	return tail, err
}

// countUnread counts the lines that a command left in its input.
func countUnread(input io.Reader, t mapreduce.Task) error {
	buffer := make([]byte, 4<<10)
	for {
		n, err := input.Read(buffer)
		if lines := bytes.Count(buffer[:n], []byte{'\n'}); lines > 0 {
			t.Counter("Streaming", "UNREAD_INPUT_RECORDS").Add(int64(lines))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// readStderr obeys reporter: lines, copies the others to the task's log, and returns the last of those.
func (s *streaming) readStderr(stderr io.Reader, t mapreduce.Task) string {
	var tail []byte
	lines := bufio.NewReader(stderr)
	for lineStart := true; ; {
		part, err := lines.ReadSlice('\n')
		t.KeepAlive()
		if order, ok := bytes.CutPrefix(part, []byte(s.reporter)); !ok || !lineStart || !obey(strings.TrimSpace(string(order)), t) {
			_, _ = os.Stderr.Write(part)
			if tail = append(tail, part...); len(tail) > stderrTail {
				tail = tail[len(tail)-stderrTail:]
			}
		}
		if lineStart = err == nil; !lineStart && !errors.Is(err, bufio.ErrBufferFull) {
			return strings.TrimRight(string(tail), "\r\n")
		}
	}
}

// obey reports whether it understood what followed "reporter:".
func obey(order string, t mapreduce.Task) bool {
	if status, ok := strings.CutPrefix(order, "status:"); ok {
		t.SetStatus(strings.TrimSpace(status))
		return true
	}
	counter, ok := strings.CutPrefix(order, "counter:")
	fields := strings.Split(counter, ",")
	if !ok || len(fields) != 3 {
		return false
	}
	amount, err := strconv.ParseInt(strings.TrimSpace(fields[2]), 10, 64)
	if err == nil {
		t.Counter(strings.TrimSpace(fields[0]), fields[1]).Add(amount)
	}
	return err == nil
}

// settingVariables returns every setting, under its current and its old name.
func (s *streaming) settingVariables(settings mapreduce.Settings) (env []string) {
	add := func(key, value string) {
		name := strings.Map(func(r rune) rune {
			if r >= '0' && r <= '9' || r >= 'A' && r <= 'Z' || r >= 'a' && r <= 'z' {
				return r
			}
			return '_'
		}, key)
		if s.maxVariable >= 0 && len(value) > s.maxVariable {
			value = fmt.Sprintf("%.*s", s.maxVariable, value)
		}
		env = append(env, name+"="+value)
	}
	for key, value := range settings {
		add(key, value)
	}
	for old, current := range job.OldKeys() {
		if value, set := settings[current]; set {
			add(old, value)
		}
	}
	return env
}
