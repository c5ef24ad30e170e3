package job

import (
	"path"
	"strings"
)

// While a job runs, its state is in TemporaryDir/APP in its output directory.
const (
	TemporaryDir = "_temporary"
	// DeclarationPrefix starts the name of the file there in which an attempt lists what
	// it is about to create in the output, so that all it leaves can be told from others' files.
	DeclarationPrefix = "files-"
)

// StateDir returns where a job keeps its state.
func StateDir(output, appID string) string { return path.Join(output, TemporaryDir, appID) }

// IsPart reports whether a name in the output is a job's without being declared.
func IsPart(name string) bool {
	return strings.HasPrefix(name, "part-") && !strings.Contains(name, "/")
}
