package nm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"heddle/internal/nm/account"
)

// A shell's exit statuses for a program that it cannot start.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// startError is a failure to start that has an exit code of its own.
type startError struct {
	code int32
	text string
}

func (e *startError) Error() string { return e.text }

func cannotStart(code int32, format string, arguments ...any) error {
	return &startError{code, fmt.Sprintf(format, arguments...)}
}

// checkProgram returns the path at which the account finds program from dir, or says why it cannot start it more clearly than a shell would.
// where says whose files these are.
func checkProgram(as account.Account, dir, searchPath, program, where string) (path string, err error) {
	err = as.Do(func() (err error) {
		path, err = findProgram(dir, searchPath, program, where)
		return err
	})
	if err != nil {
		return "", err
	}
	// Reading it here also keeps a file system that hangs from holding up the keeper.
	file, _, err := as.Open(within(dir, path))
	if err != nil {
		return path, nil // a program may be executable without being readable
	}
	defer file.Close()
	head := make([]byte, 256)
	n, _ := io.ReadFull(file, head)
	if bytes.HasPrefix(head, []byte("\x7fELF")) {
		return path, nil
	}
	return path, as.Do(func() error { return checkInterpreter(dir, program, where, head[:n]) })
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

func findProgram(dir, searchPath, program, where string) (string, error) {
	if strings.Contains(program, "/") {
		info, err := os.Stat(within(dir, program))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return "", cannotStart(exitNotFound, "command not found: %q does not exist %s; ship a program with --file", program, where)
		case err != nil:
			return "", cannotStart(exitCannotRun, "cannot run %q: %v", program, errors.Unwrap(err))
		case !isProgram(info):
			return "", cannotStart(exitCannotRun, "cannot run %q: it is not an executable file", program)
		}
		return program, nil
	}
	for _, place := range filepath.SplitList(searchPath) {
		path := within(dir, filepath.Join(place, program))
		if info, err := os.Stat(path); err == nil && isProgram(info) {
			return path, nil
		}
	}
	if info, err := os.Stat(within(dir, program)); err == nil && isProgram(info) {
		return "", cannotStart(exitNotFound, "command not found: %q is not on PATH; run a shipped program as ./%s", program, program)
	}
	return "", cannotStart(exitNotFound, "command not found: %q is not on the container's PATH, %s", program, searchPath)
}

func isProgram(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Mode()&0o111 != 0 }

// checkInterpreter looks at a script's first line, whose faults the kernel reports as if the script were missing.
func checkInterpreter(dir, program, where string, head []byte) error {
	if bytes.HasPrefix(head, []byte("\ufeff#!")) {
		return cannotStart(exitCannotRun, "cannot run %q: it begins with a byte order mark; save it as UTF-8 without one", program)
	}
	line, _, whole := bytes.Cut(head, []byte("\n"))
	words, isScript := bytes.CutPrefix(line, []byte("#!"))
	interpreter := strings.Fields(string(words))
	if !isScript || !whole || len(interpreter) == 0 {
		return nil
	}
	if bytes.HasSuffix(line, []byte("\r")) {
		return cannotStart(exitCannotRun, "cannot run %q: it has Windows (CRLF) line endings; convert it, as with dos2unix", program)
	}
	if _, err := os.Stat(within(dir, interpreter[0])); errors.Is(err, fs.ErrNotExist) {
		return cannotStart(exitCannotRun, "cannot run %q: its interpreter %q does not exist %s", program, interpreter[0], where)
	}
	return nil
}
