package nm

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/nm/image"
	"heddle/internal/resource"
)

// Limits on a launch request. Those on strings keep within what Linux lets a program be given.
const (
	maxStringBytes      = 120 << 10 // one argument, one variable
	maxCommandBytes     = 512 << 10 // all arguments, or the shell text
	maxEnvBytes         = 512 << 10
	maxStrings          = 10_000 // arguments, and variables
	maxFiles            = 10_000 // shipped files and secrets
	maxNameBytes        = 1024
	maxSecretBytes      = 1 << 20 // all secrets
	maxServiceDataBytes = 64 << 10
)

// Names that the NodeManager uses in a container's directory.
const (
	tmpDir       = "tmp"
	launchScript = "launch_container.sh"
	hadoopTokens = "container_tokens"
)

// CheckSpec says why no node would launch spec, if none would.
func CheckSpec(spec *heddlev1.LaunchSpec) error {
	for _, check := range []func(*heddlev1.LaunchSpec) error{checkCommand, checkNames, checkSources} {
		if err := check(spec); err != nil {
			return err
		}
	}
	if _, err := image.RequestOf(spec); err != nil {
		return err
	}
	return checkEnv(spec.Env)
}

func tooLarge(what string, bytes, limit int) error {
	return fmt.Errorf("%s has %s, and the limit is %s", what, resource.Size(bytes), resource.Size(limit))
}

func checkCommand(spec *heddlev1.LaunchSpec) error {
	switch {
	case spec.GetShell() == "" && (len(spec.GetArgv()) == 0 || spec.Argv[0] == ""):
		return errors.New("the container has no command")
	case spec.Shell != "" && len(spec.Argv) > 0:
		return errors.New("the container has both arguments and shell text: give one")
	case len(spec.Argv) > maxStrings:
		return fmt.Errorf("the command has %d arguments, and the limit is %d", len(spec.Argv), maxStrings)
	case strings.ContainsRune(spec.Shell, 0):
		return errors.New("the command holds a NUL byte")
	}
	total := len(spec.Shell)
	for i, argument := range spec.Argv {
		if len(argument) > maxStringBytes {
			return tooLarge(fmt.Sprint("argument ", i), len(argument), maxStringBytes)
		}
		if strings.ContainsRune(argument, 0) {
			return fmt.Errorf("argument %d holds a NUL byte", i)
		}
		total += len(argument)
	}
	if total > maxCommandBytes {
		return tooLarge("the command", total, maxCommandBytes)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	if len(env) > maxStrings {
		return fmt.Errorf("the environment has %d variables, and the limit is %d", len(env), maxStrings)
	}
	total := 0
	for name, value := range env {
		size := len(name) + len(value)
		switch total += size; {
		case name == "" || nameLength(name) < len(name):
			return fmt.Errorf("%.100q cannot name an environment variable: use letters, digits and underscores, and no digit first", name)
		case size > maxStringBytes:
			return tooLarge(fmt.Sprintf("the variable %.100s", name), size, maxStringBytes)
		case strings.ContainsRune(value, 0):
			return fmt.Errorf("the variable %.100s holds a NUL byte", name)
		}
	}
	if total > maxEnvBytes {
		return tooLarge("the environment", total, maxEnvBytes)
	}
	return nil
}

// nameLength returns the length of the variable's name that text begins with.
func nameLength(text string) int {
	for i, c := range []byte(text) {
		letter := c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z'
		if !letter && (i == 0 || c < '0' || c > '9') {
			return i
		}
	}
	return len(text)
}

// checkNames keeps every file inside the container's directory, and none inside another, which could be a link.
func checkNames(spec *heddlev1.LaunchSpec) error {
	if count := len(spec.Files) + len(spec.Secrets); count > maxFiles {
		return fmt.Errorf("the container has %d files, and the limit is %d: ship them as an archive", count, maxFiles)
	}
	names := slices.Sorted(maps.Keys(spec.Secrets))
	for _, name := range names {
		if strings.Contains(name, "/") {
			return fmt.Errorf("the secret's name %.100q holds a slash", name)
		}
	}
	for _, file := range spec.Files {
		names = append(names, file.GetName())
	}
	taken := map[string]bool{launchScript: spec.Shell != ""}
	for _, name := range names {
		clean := filepath.Clean(name)
		if len(name) > maxNameBytes || !filepath.IsLocal(name) || clean == "." || strings.ContainsRune(name, 0) {
			return fmt.Errorf("%.100q cannot name a file: it must be a path of at most %d bytes inside the container's directory", name, maxNameBytes)
		}
		if taken[clean] {
			return fmt.Errorf("two of the container's files are named %q", clean)
		}
		taken[clean] = true
	}
	for _, name := range names {
		for parent := filepath.Dir(filepath.Clean(name)); parent != "."; parent = filepath.Dir(parent) {
			if taken[parent] {
				return fmt.Errorf("the file %q would lie inside the file %q", name, parent)
			}
		}
	}
	return nil
}

func checkSources(spec *heddlev1.LaunchSpec) error {
	for _, file := range spec.Files {
		if file.Source == nil {
			return fmt.Errorf("the shipped file %q has no digest, URL or content", file.Name)
		}
	}
	if size := bytesIn(spec.Secrets); size > maxSecretBytes {
		return tooLarge("the set of secrets", size, maxSecretBytes)
	}
	if size := bytesIn(spec.ServiceData); size > maxServiceDataBytes {
		return tooLarge("the service data", size, maxServiceDataBytes)
	}
	return nil
}

func bytesIn(values map[string][]byte) (total int) {
	for name, value := range values {
		total += len(name) + len(value)
	}
	return total
}
