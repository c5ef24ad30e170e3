package mrjobs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"heddle/api/client"
	"heddle/api/heddlev1"
	"heddle/api/mapreduce"
)

// ReachShippedFiles lets a streaming job's commands name a shipped file by the path that it was shipped from.
func ReachShippedFiles(options *mapreduce.Options) {
	for _, source := range options.Files {
		location, name := locate(source)
		for _, key := range []string{KeyMapper, KeyCombiner, KeyReducer} {
			text, path := strings.TrimSpace(options.Settings[key]), filepath.Clean(location)
			program, _, _ := strings.Cut(text, " ")
			switch {
			case filepath.IsLocal(path) && !strings.Contains(location, "://") && strings.Contains(text, path) && !isTaken(options.Files, path):
				options.Files = append(options.Files, location+"#"+path)
			case strings.Contains(program, "/") && !isTaken(options.Files, filepath.Clean(program)) && sameFile(program, location):
				// A container's directory has no place for a path such as ../map.py, so the program goes by its new name.
				options.Settings[key] = quote("./"+name) + text[len(program):]
			}
		}
	}
}

// locate returns where a file is shipped from, and its name in a container.
func locate(source string) (location, name string) {
	location, name = client.SplitName(source)
	return location, filepath.Clean(cmp.Or(name, filepath.Base(location)))
}

// isTaken reports whether a shipped file has that name, or that of a directory above it.
func isTaken(sources []string, path string) bool {
	return slices.ContainsFunc(sources, func(source string) bool {
		_, name := locate(source)
		return strings.HasPrefix(path+"/", name+"/")
	})
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// quote makes text one word for the shell.
func quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

var plainWord = regexp.MustCompile(`^[\w./][\w./+-]*$`)

// programs are the shipped files that a command can run by name.
type programs struct {
	dir string
	// paths says how to start each.
	paths map[string]string
	// first holds the directories that go before the node's PATH, each with a colon after it.
	first string
}

// shippedPrograms looks once, before any command has added files of its own.
var shippedPrograms = sync.OnceValues(func() (*programs, error) {
	if os.Getenv(heddlev1.EnvContainerID) == "" {
		return &programs{dir: "."}, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	return findPrograms(dir)
})

func findPrograms(dir string) (*programs, error) {
	entries, err := os.ReadDir(dir)
	p := &programs{dir: dir, paths: map[string]string{}}
	for _, entry := range entries {
		name := entry.Name()
		path, notProgram := exec.LookPath(filepath.Join(dir, name))
		if notProgram != nil || !plainWord.MatchString(name) {
			continue
		}
		if _, missing := exec.LookPath(name); missing == nil {
			if path, err = p.shadow(name); err != nil {
				return nil, err
			}
		}
		p.paths[name] = path
	}
	return p, err
}

// shadow puts a shipped program before the node's own of that name, for all but itself:
// a script called sort that runs sort means the node's.
func (p *programs) shadow(name string) (string, error) {
	dir := filepath.Join(p.dir, ".heddle-path", name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	const script = "#!/bin/sh\ncase $PATH in *%[1]s*) PATH=${PATH%%%%%[1]s*}${PATH#*%[1]s} ;; esac\nexec %[2]s \"$@\"\n"
	p.first += dir + ":"
	path := filepath.Join(dir, name)
	return path, os.WriteFile(path, fmt.Appendf(nil, script, quote(dir+":"), quote(filepath.Join(p.dir, name))), 0o700)
}

// script returns what the shell runs for a command. The PATH alone would leave the shell's built-in commands in front.
func (p *programs) script(command string) string {
	prelude := fmt.Sprintf(`export PATH=%s"$PATH":%s`, quote(p.first), quote(p.dir))
	for name, path := range p.paths {
		if strings.Contains(command, name) {
			prelude += fmt.Sprintf("; alias %s=%s", name, quote(quote(path)))
		}
	}
	return prelude + "\n" + command
}
