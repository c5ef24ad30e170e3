package nm

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/nm/gpu"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environment is a container's variables. None comes from the NodeManager's own.
type environment struct {
	// defaults may be replaced by the application, and fixed may not.
	defaults, fixed map[string]string
	// bin holds "heddle", and leads PATH.
	bin string
}

func (l *launcher) environmentOf(t *task, logDir string, spec *heddlev1.LaunchSpec) environment {
	e := environment{bin: l.disks.bin()}
	e.defaults = map[string]string{"PATH": defaultPath, "HOME": t.Dir, "LANG": "C.UTF-8"}
	if l.config.JavaHome != "" {
		e.defaults["JAVA_HOME"] = l.config.JavaHome
	}
	if len(l.rm.welcome.Load().GetHadoopConf()) > 0 {
		e.defaults["HADOOP_CONF_DIR"] = l.disks.hadoopConf()
	}
	maps.Copy(e.defaults, l.config.Env)
	e.fixed = map[string]string{
		heddlev1.EnvContainerID: t.Claims.ContainerId,
		heddlev1.EnvAppID:       t.app.id.String(),
		heddlev1.EnvMemory:      strconv.FormatInt(t.Claims.Size.GetMemoryMib(), 10),
		heddlev1.EnvVCores:      strconv.FormatInt(t.Claims.Size.GetVcores(), 10),
		heddlev1.EnvNodeID:      l.info.Id,
		heddlev1.EnvNodeHost:    l.config.Advertise,
		heddlev1.EnvLogDirs:     logDir,
		heddlev1.EnvLocalDirs:   strings.Join(t.app.scratchDirs(), ","),
		heddlev1.EnvRM:          strings.Join(l.rm.addresses(), ","),
		heddlev1.EnvCA:          l.ca,
		heddlev1.EnvCgroups:     strings.Join(t.Process.Cgroups, ":"),
		"NM_PORT":               strconv.Itoa(portOf(l.ports.node)),
		"NM_HTTP_PORT":          strconv.Itoa(portOf(l.ports.http)),
		"USER":                  t.Claims.User,
		"LOGNAME":               t.Claims.User,
		"PWD":                   t.Dir,
	}
	if _, has := spec.Secrets[hadoopTokens]; has {
		e.fixed["HADOOP_TOKEN_FILE_LOCATION"] = filepath.Join(t.Dir, hadoopTokens)
	}
	for name := range l.config.Resources {
		maps.Copy(e.fixed, deviceVariables(name, t.Devices[name]))
	}
	if _, offered := l.config.Resources[gpu.Resource]; offered {
		// An image has no device files but those that it is given.
		fenced := l.deviceFiles.fenced(gpu.Resource) || spec.InImage()
		maps.Copy(e.fixed, l.config.gpus.Variables(t.Devices[gpu.Resource], fenced))
	}
	return e
}

// with returns the environment with an application's variables, taken literally.
func (e environment) with(own map[string]string) map[string]string {
	all := maps.Clone(e.defaults)
	maps.Copy(all, own)
	maps.Copy(all, e.fixed)
	all["PATH"] = e.bin + ":" + all["PATH"]
	return all
}

func environ(variables map[string]string) []string {
	list := make([]string, 0, len(variables))
	for name, value := range variables {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// script returns what bash runs for a shell command. The application's
// variables are set by it, so that they can refer to the node's and to each other.
func (e environment) script(spec *heddlev1.LaunchSpec) string {
	logDir := e.fixed[heddlev1.EnvLogDirs]
	values := make(map[string]string, len(spec.Env))
	for name, value := range spec.Env {
		if _, fixed := e.fixed[name]; !fixed {
			values[name] = expandMarkers(value, "${"+heddlev1.EnvLogDirs+"}")
		}
	}
	var script strings.Builder
	script.WriteString("#!/bin/bash\n")
	for _, name := range inDependencyOrder(values) {
		script.WriteString("export " + name + "=" + doubleQuote(values[name]) + "\n")
	}
	if _, replaced := values["PATH"]; replaced {
		script.WriteString("export PATH='" + strings.ReplaceAll(e.bin, "'", `'\''`) + `':"$PATH"` + "\n")
	}
	script.WriteString(expandMarkers(spec.Shell, logDir) + "\n")
	return script.String()
}

// expandMarkers replaces YARN's <LOG_DIR>, <CPS> and {{NAME}}.
func expandMarkers(text, logDir string) string {
	var expanded strings.Builder
	for {
		before, after, found := strings.Cut(text, "{{")
		expanded.WriteString(before)
		if !found {
			return strings.NewReplacer("<LOG_DIR>", logDir, "<CPS>", ":").Replace(expanded.String())
		}
		if n := nameLength(after); n > 0 && strings.HasPrefix(after[n:], "}}") {
			expanded.WriteString("${" + after[:n] + "}")
			text = after[n+2:]
		} else {
			expanded.WriteString("{{")
			text = after
		}
	}
}

// doubleQuote lets bash expand a value as it would in YARN, while a stray quote or last backslash stays text.
func doubleQuote(value string) string {
	quoted := []byte{'"'}
	escaped := false
	for _, c := range []byte(value) {
		if c == '"' && !escaped {
			quoted = append(quoted, '\\')
		}
		quoted, escaped = append(quoted, c), c == '\\' && !escaped
	}
	if escaped {
		quoted = append(quoted, '\\')
	}
	return string(append(quoted, '"'))
}

// inDependencyOrder puts each variable after those it refers to, as far as cycles allow.
func inDependencyOrder(values map[string]string) []string {
	var order []string
	seen := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		value, has := values[name]
		if !has || seen[name] {
			return
		}
		seen[name] = true
		for _, reference := range strings.Split(value, "$")[1:] {
			reference = strings.TrimLeft(reference, "{#!")
			visit(reference[:nameLength(reference)])
		}
		order = append(order, name)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		visit(name)
	}
	return order
}
