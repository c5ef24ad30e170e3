package nm

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"heddle/api/heddlev1"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environment is a container's variables. None comes from the NodeManager's own.
type environment struct {
	// defaults may be replaced by the application, and fixed may not.
	defaults, fixed map[string]string
	// bin holds "heddle", and leads PATH.
	bin string
}

func (a *Agent) environmentOf(t *task, logDir string, spec *heddlev1.LaunchSpec) environment {
	e := environment{bin: a.disks.bin()}
	e.defaults = map[string]string{"PATH": defaultPath, "HOME": t.Dir, "LANG": "C.UTF-8"}
	if a.config.JavaHome != "" {
		e.defaults["JAVA_HOME"] = a.config.JavaHome
	}
	if len(a.welcome.Load().GetHadoopConf()) > 0 {
		e.defaults["HADOOP_CONF_DIR"] = a.disks.hadoopConf()
	}
	maps.Copy(e.defaults, a.config.Env)
	e.fixed = map[string]string{
		heddlev1.EnvContainerID: t.Claims.ContainerId,
		heddlev1.EnvNodeID:      a.info.Id,
		heddlev1.EnvNodeHost:    a.config.Advertise,
		heddlev1.EnvLogDirs:     logDir,
		heddlev1.EnvLocalDirs:   strings.Join(t.app.scratchDirs(), ","),
		heddlev1.EnvRM:          strings.Join(a.rmAddresses(), ","),
		heddlev1.EnvCA:          a.identity.ca,
		heddlev1.EnvCgroups:     strings.Join(t.Process.Cgroups, ":"),
		"NM_PORT":               strconv.Itoa(portOf(a.port)),
		"NM_HTTP_PORT":          strconv.Itoa(portOf(a.httpPort)),
		"USER":                  t.Claims.User,
		"LOGNAME":               t.Claims.User,
		"PWD":                   t.Dir,
	}
	if _, has := spec.Secrets[hadoopTokens]; has {
		e.fixed["HADOOP_TOKEN_FILE_LOCATION"] = filepath.Join(t.Dir, hadoopTokens)
	}
	for name := range a.config.Resources {
		maps.Copy(e.fixed, deviceVariables(name, t.Devices[name]))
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
